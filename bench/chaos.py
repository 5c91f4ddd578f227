"""Runs the chaos test of tests/support/chaos_run.py at full size. It needs root."""

import argparse
import os
import random
import sys

from chaos_run import run_in
from testbed import find_muster, scratch_dir


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--cuts", type=int, default=50)
    parser.add_argument(
        "--seed", type=int, default=random.randrange(1, 10**6), help="of the faults, not their timing"
    )
    args = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("making network namespaces needs root")
    print(f"seed {args.seed}")
    with scratch_dir() as directory:
        return 0 if run_in(directory, find_muster().parent, args) else 1


if __name__ == "__main__":
    sys.exit(main())
