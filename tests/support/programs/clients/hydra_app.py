"""Writes the reciprocal of `n`, or stays if that is below 0."""

import time
from pathlib import Path

import hydra


@hydra.main(version_base=None)
def main(config):
    if config.n < 0:
        Path("begun").touch()
        time.sleep(600)
    Path(f"result{config.n}").write_text(str(1 / config.n))


if __name__ == "__main__":
    main()
