"""Joins the two GPU runs into one model folder, with its graphs.

python benchmarks/shipped/assemble.py MAIN_MODEL CJK_MODEL OUT
"""

import sys
from dataclasses import replace

from spotting.inference.export import export_graphs
from spotting.models.folder import ModelFolder
from spotting.models.network import load_network, save_network

main, cjk = map(ModelFolder.find, sys.argv[1:3])
network = load_network(main)
network.cjk_reader = load_network(cjk).cjk_reader
folder = save_network(network, replace(main.config, cjk_charset=cjk.config.cjk_charset))
export_graphs(folder)
folder.copy_to(sys.argv[3])
