"""A cluster on this machine, for trying things out."""

from __future__ import annotations

import atexit
import os
import shutil
import subprocess
import tempfile

from muster._api import Api
from muster._endpoint import local_endpoint
from muster.client import Client
from muster.errors import MusterError

VARIABLES = ["MUSTER_DIR", "MUSTER_ADDR"]


class LocalCluster(Client):
    """A client of its own cluster. Until it is closed, other clients of this process find that too."""

    def __init__(self, options: list[str]) -> None:
        program = shutil.which("muster")
        if program is None:
            raise MusterError(
                "a local cluster needs Muster's programs", "put the directory that has `muster` on the PATH"
            )
        self._program = program
        self.dir = tempfile.mkdtemp(prefix="muster-")
        self._api = Api(local_endpoint(self.dir))
        self._before = {name: os.environ.pop(name, None) for name in VARIABLES}
        self._owner = os.getpid()
        os.environ["MUSTER_DIR"] = self.dir
        atexit.register(self.close)
        try:
            self._run("up", *options)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stops it and its jobs, and deletes all that it stored. The end of Python does so too."""
        if os.getpid() != self._owner or not os.path.exists(self.dir):
            return
        if os.environ.get("MUSTER_DIR") == self.dir:
            del os.environ["MUSTER_DIR"]
            os.environ.update({name: value for name, value in self._before.items() if value is not None})
        self._run("down")
        shutil.rmtree(self.dir, ignore_errors=True)

    def __enter__(self) -> LocalCluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, *args: str) -> None:
        # The user's current context stays as it is.
        environment = {**os.environ, "MUSTER_DIR": self.dir, "XDG_CONFIG_HOME": self.dir}
        ran = subprocess.run([self._program, *args], env=environment, capture_output=True, text=True)
        if ran.returncode != 0:
            raise MusterError(f"`muster {args[0]}`: {ran.stderr.strip()}")


def local_cluster(
    nodes: int = 1,
    *,
    cpus: int | None = None,
    mem: str | int | None = None,
    gpus: int | None = None,
    config: str | os.PathLike[str] | None = None,
    unshared: bool = False,
) -> LocalCluster:
    """Starts a real scheduler and agents in a temporary directory. The options are those of `muster up`."""
    options = {"nodes": nodes, "cpus": cpus, "mem": mem, "gpus": gpus, "config": config}
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    return LocalCluster([*flags, "--unshared"] if unshared else flags)
