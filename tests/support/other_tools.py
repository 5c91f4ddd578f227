"""Other people's tools, each in a virtual environment of its own, which is kept in the build directory."""

import fcntl
import subprocess
from pathlib import Path

from harness import PYTHON, ROOT


def tool_bin(name):
    """The `bin` of an environment that has tools/requirements/clients/NAME.txt."""
    requirements = ROOT / "tools/requirements/clients" / f"{name}.txt"
    prefix = ROOT / "build/clients" / name
    prefix.parent.mkdir(exist_ok=True)
    uv = Path(PYTHON).with_name("uv")
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamp = prefix / "installed"
        if not stamp.exists() or stamp.read_text() != requirements.read_text():
            subprocess.run([uv, "venv", "-q", "--clear", "--python", PYTHON, prefix], check=True)
            subprocess.run([uv, "pip", "install", "-q", "--python", prefix, "-r", requirements], check=True)
            stamp.write_text(requirements.read_text())
    return prefix / "bin"


def silence_ray(user):
    """Ray asks the clouds' metadata servers where it runs, unless this file tells it."""
    Path(user.env["HOME"], "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    user.env |= {"RAY_USAGE_STATS_ENABLED": "0"}
