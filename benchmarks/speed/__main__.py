"""Speed through every interface, beside the peer, with the shipped weights and default settings.

    python -m benchmarks.speed DATA --peer "PEER_ENV/bin/python peer.py" [--only read serve ...] [--device cuda]

DATA holds `icdar2015`, `icdar2003`, `ccpd`, `forms`, `chinese_forms`, `hard_cases` and `no_text`.
Decoding is included everywhere. The `s3` row needs `weed`.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import reading, services, training
from benchmarks.speed.sets import Bench

ROWS = {
    "read": reading.beside_the_peer,
    "stages": reading.stages,
    "start": reading.start_up,
    "models": reading.other_models,
    "score": services.scoring,
    "s3": services.scoring_from_s3,
    "serve": services.serving,
    "memory": services.memory,
    "train": training.feeding,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--peer", help="the command that runs the peer's script")
parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
parser.add_argument("--device", default="cpu")
parser.add_argument("--compiled", action="store_true", help="time Spotter.load(compiled=True)")
parser.add_argument(
    "--images", type=int, default=10_000, help="in the scoring rows; the memory row has five times as many"
)
parser.add_argument("--most", type=int, default=500, help="about how many photographs of each set are read")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    bench = Bench(
        options.data.absolute(),
        Path(folder),
        options.peer,
        options.device,
        options.compiled,
        options.images,
        options.most,
    )
    for row in options.only:
        ROWS[row](bench)
