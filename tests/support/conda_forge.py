"""Programs from conda-forge, which are kept in the build directory."""

import shutil
import subprocess

import pytest
from harness import ROOT


def conda_package(spec, name=None):
    """Returns its prefix, or skips the test. `name` tells several versions of one package apart."""
    prefix = ROOT / "build" / "conda" / (name or spec.partition("=")[0])
    if not (prefix / "conda-meta" / "history").exists():
        if not shutil.which("micromamba"):
            pytest.skip(f"{spec} comes from conda-forge, and there is no micromamba")
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", spec], check=True)
    return prefix
