"""The #SBATCH lines of public scripts, which are not part of this repository."""

import json
import os
from pathlib import Path

import pytest


def read_headers():
    path = Path(os.environ.get("MUSTER_TEST_DATA", "/nonexistent"), "corpus/sbatch/headers.jsonl")
    if not path.exists():
        pytest.skip("MUSTER_TEST_DATA names no folder with corpus/sbatch/headers.jsonl")
    entries = map(json.loads, path.read_text().splitlines())
    return {f"{entry['repo']}/{entry['path']}": entry["directives"] for entry in entries}
