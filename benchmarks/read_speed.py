"""Images a second through `spot read`, as a ratio to the peer's, measured in turn on one folder.

    python benchmarks/read_speed.py IMAGES --peer "PEER_ENV/bin/python path/to/peer.py"

The peer's script leaves start-up out of its rate. The product's rate is given both without and with start-up.
"""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def time_spot(images: str, model: str) -> dict[str, float]:
    began = time.perf_counter()
    command = [Path(sys.executable).with_name("spot"), "read", images, "--json", "--device", "cpu", "--model", model]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    whole = len(done.stdout.splitlines()) / (time.perf_counter() - began)
    return {"spot": float(re.findall(r"([\d.]+) images a second", done.stderr)[-1]), "spot_with_start_up": whole}


def time_peer(images: str, peer: str, options: list[str]) -> float:
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as out:
        printed = subprocess.check_output([*shlex.split(peer), images, out.name, *options], text=True)
    return json.loads(printed.splitlines()[-1])["images_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images")
    parser.add_argument("--peer", required=True, help="the command that runs the peer's script")
    parser.add_argument("--model", default="glass-fast")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    rounds = [
        {**time_spot(args.images, args.model), "peer": time_peer(args.images, args.peer, ["--no-angle-classifier"])}
        for _ in range(args.rounds)
    ]
    rates = {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}
    for name, rate in rates.items():
        print(f"{name:20} {rate:6.1f} images/s  {rate / rates['peer']:.2f}x")


if __name__ == "__main__":
    main()
