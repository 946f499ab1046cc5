"""Joins parts that were trained apart into one glass-fast model, with its graphs.

python benchmarks/shipped/assemble.py DETECTOR_MODEL READER_MODEL CJK_MODEL OUT
"""

import sys
from dataclasses import replace

from spotting.inference.export import export_graphs
from spotting.models.folder import ModelFolder
from spotting.models.network import load_network, save_network

detector, reader, cjk = map(ModelFolder.find, sys.argv[1:4])
network = load_network(reader)
network.detector, network.cjk_reader = load_network(detector).detector, load_network(cjk).cjk_reader
folder = save_network(network, replace(reader.config, cjk_charset=cjk.config.cjk_charset))
export_graphs(folder)
folder.copy_to(sys.argv[4])
