"""Clusters for benchmarks and tests: a local one, and one whose hosts are network namespaces."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

PATIENCE = 300


def wait_until(condition: Callable[[], object], pause: float = 0.01) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not come true")
        time.sleep(pause)


def memory_mib(pid: int, kind: str = "Rss") -> float:
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split(f"\n{kind}:")[1].split()[0]) / 1024


def find_muster() -> Path:
    return Path(shutil.which("muster") or sys.exit("muster is not on the PATH; use ./dev bench"))


@contextlib.contextmanager
def scratch_dir() -> Iterator[Path]:
    """Not in /tmp, which may be memory: the scheduler's synced writes are part of what is measured."""
    with tempfile.TemporaryDirectory(prefix="bench-", dir=find_muster().parent.parent) as name:
        yield Path(name)


@contextlib.contextmanager
def local_cluster(*options: str, config: str = "", cancels: bool = True) -> Iterator[Path]:
    """Yields a scratch directory. Meanwhile `muster` finds this cluster. A long queue is slow to cancel."""
    with scratch_dir() as scratch:
        os.environ.pop("MUSTER_ADDR", None)
        os.environ.update(MUSTER_DIR=f"{scratch}/cluster", XDG_CONFIG_HOME=f"{scratch}/config")
        (scratch / "config.yaml").write_text(config)
        try:
            subprocess.run(["muster", "up", "--config", scratch / "config.yaml", *options], check=True)
            yield scratch
        finally:
            if not cancels:
                (scratch / "cluster/down").touch()
            subprocess.run(["muster", "down"], check=True, stderr=subprocess.DEVNULL)


def processes_of(directory: Path) -> dict[int, bytes]:
    """The daemons, supervisors and jobs of the cluster or agent in this directory, with their arguments."""
    below = bytes(directory) + b"/"
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            args = (entry / "cmdline").read_bytes()
            is_program = Path(os.fsdecode(args.split(b"\0")[0])).name.startswith("muster-")
            if (is_program and below in args) or b"MUSTER_REPLICA_DIR=" + below in (
                entry / "environ"
            ).read_bytes():
                found[int(entry.name)] = args
    return found


def clear_host(state_dir: Path) -> None:
    """Does to a dead agent's replicas what a power cut would: their processes and cgroups go."""
    for pid in processes_of(state_dir):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, 9)
    for replica in state_dir.glob("replicas/*"):
        for cgroup in cgroups_of(replica.name):
            # It is busy until the last of those has gone.
            for _ in range(1000):
                with contextlib.suppress(OSError):
                    for member in (cgroup / "cgroup.procs").read_text().split():
                        os.kill(int(member), 9)
                    cgroup.rmdir()
                if not cgroup.exists():
                    break
                time.sleep(0.005)


def cgroups_of(replica: str) -> list[Path]:
    """Agents make them below their own, which are this process's."""
    found: list[Path] = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for mount in [controllers] if controllers else ["", "unified"]:
            found += Path("/sys/fs/cgroup", mount, path.lstrip("/")).glob(f"muster-{replica}*")
    return found


def ip(*args: str) -> None:
    subprocess.run(["ip", *" ".join(args).split()], check=True)


class Testbed:
    """A scheduler on a switch, and agents on hosts h0, h1, ... whose names resolve nowhere. It needs root.

    Each host calls its interface by another name, and has a container bridge that its peers cannot reach.
    """

    __test__ = False
    prefix = "h"

    def __init__(self, directory: Path, programs: Path, hosts: int, config: str = "") -> None:
        self.dir = directory
        self.programs = programs
        self.hosts = [f"{self.prefix}{number}" for number in range(hosts)]
        self.config = config
        self.env = {"PATH": os.environ["PATH"], "MUSTER_DIR": str(directory)}
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "Testbed":
        try:
            self._wire()
            self._write_config("scheduler", f"listen: 10.77.0.1\n{self.scheduler_config()}{self.config}")
            self.start("scheduler")
            (self.dir / "token").write_text(self.muster("admin", "token", "create", "--join").stdout)
            for host in self.hosts:
                joining = f"name: {host}\nscheduler: 10.77.0.1\ntoken_file: {self.dir}/token\n"
                self._write_config(host, joining + self.agent_config(host))
                self.start(host)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.daemons):
            self.power_off(name)
        for name in ["scheduler", *self.hosts]:
            subprocess.run(["ip", "netns", "delete", self.namespace(name)], check=False)

    def scheduler_config(self) -> str:
        return f"socket: {self.dir}/scheduler.sock\nshared_paths: [/]\n"

    def agent_config(self, host: str) -> str:
        return "cpus: 8\nallow_root: true\n"

    def boot_script(self, name: str) -> str:
        """Shell code that runs in the host's namespaces before its daemon."""
        return f"echo {name}.invalid > /proc/sys/kernel/hostname"

    def muster(self, *args: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        command = [str(self.programs / "muster"), *map(str, args)]
        result = subprocess.run(
            command, env=self.env, cwd=self.dir, capture_output=True, text=True, timeout=600
        )
        if check and result.returncode != 0:
            raise RuntimeError(f"{args} gave {result.returncode}:\n{result.stdout}\n{result.stderr}")
        return result

    def json(self, command: str, *args: object) -> Any:
        return json.loads(self.muster(command, "--json", *args).stdout)

    def daemon_of(self, name: str) -> tuple[str, list[str]]:
        """Its host, and its program with any options."""
        return name, ["muster-scheduler" if name == "scheduler" else "muster-agent"]

    def start(self, name: str, wait: bool = True) -> None:
        """Starts "scheduler", or a host's agent."""
        reading, writing = os.pipe()
        host, (program, *options) = self.daemon_of(name)
        boot = f'{self.boot_script(host)}; exec "$@"'
        # `ip netns exec` would hide the cgroups.
        network = f"--net=/run/netns/{self.namespace(host)}"
        enter = ["nsenter", network, "unshare", "--uts", "--mount", "sh", "-ec", boot, "-"]
        options += ["--config", f"{self.dir}/{host}.yaml", "--ready-fd", str(writing)]
        with (self.dir / f"{name}.log").open("a") as log, os.fdopen(reading) as ready:
            self.daemons[name] = subprocess.Popen(
                [*enter, self.programs / program, *options], pass_fds=[writing], stderr=log
            )
            os.close(writing)
            if wait and (word := ready.read()) != "ready":
                raise RuntimeError(f"{name} did not start: {word}")

    def kill(self, name: str) -> None:
        daemon = self.daemons.pop(name)
        daemon.kill()
        daemon.wait()

    def power_off(self, host: str) -> None:
        """Kills its agent, and then the supervisors and jobs that this leaves."""
        self.kill(host)
        clear_host(self.dir / host)

    def cut(self, host: str) -> None:
        """Its packets vanish, and neither end is told."""
        ip("-n", self.namespace("scheduler"), f"link set to-{host} nomaster")

    def mend(self, host: str) -> None:
        ip("-n", self.namespace("scheduler"), f"link set to-{host} master bridge0")

    def namespace(self, name: str) -> str:
        return f"muster-{os.getpid()}-{name}"

    def _write_config(self, name: str, text: str) -> None:
        (self.dir / f"{name}.yaml").write_text(f"state_dir: {self.dir}/{name}\n{text}\n")

    def _wire(self) -> None:
        for name in ["scheduler", *self.hosts]:
            ip("netns add", self.namespace(name))
            ip("-n", self.namespace(name), "link set lo up")
        switch = self.namespace("scheduler")
        # With an address of its own, the bridge does not take that of a port, which may be cut.
        ip("-n", switch, "link add bridge0 up address 02:00:00:77:00:01 type bridge")
        ip("-n", switch, "address add 10.77.0.1/24 dev bridge0")
        for number, name in enumerate(self.hosts):
            host = self.namespace(name)
            ip("-n", host, "link add docker0 up type bridge")
            ip("-n", host, "address add 172.17.0.1/16 dev docker0")
            ip(
                "-n",
                switch,
                f"link add to-{name} up master bridge0 type veth peer name eth{number} netns {host}",
            )
            ip("-n", host, f"address add 10.77.0.{number + 10}/24 dev eth{number}")
            ip("-n", host, f"link set eth{number} up")


class HostsWithoutSharedPath(Testbed):
    def scheduler_config(self) -> str:
        return f"socket: {self.dir}/scheduler.sock\n"


class NamedHosts(Testbed):
    """Its hosts' names resolve to their addresses."""

    def boot_script(self, name: str) -> str:
        lines = [f"10.77.0.{10 + number} {host}\n" for number, host in enumerate(self.hosts)]
        (self.dir / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
        return f"mount --bind {self.dir}/hosts /etc/hosts; echo {name} > /proc/sys/kernel/hostname"
