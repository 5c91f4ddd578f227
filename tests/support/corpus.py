"""Other people's scripts, manifests and notebooks, which are not part of this repository."""

import json
import os
from pathlib import Path

import pytest


def find(name):
    path = Path(os.environ.get("MUSTER_TEST_DATA", "/nonexistent"), name)
    if not path.exists():
        pytest.skip(f"MUSTER_TEST_DATA names no folder with {name}")
    return path


def read_headers():
    entries = map(json.loads, find("corpus/sbatch/headers.jsonl").read_text().splitlines())
    return {f"{entry['repo']}/{entry['path']}": entry["directives"] for entry in entries}
