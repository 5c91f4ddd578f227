"""A cluster with standby schedulers, whose hosts are network namespaces and share no path. It needs root."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from testbed import Testbed, clear_host, ip, wait_until


class StandbyHosts(Testbed):
    """The members are s0, s1 and s2, and the nodes h0, h1, ... Commands run on the switch, in `project`.

    Nodes and commands are told only of s0. A member's daemons are NAME and NAME-etcd.
    """

    def __init__(
        self, directory: Path, programs: Path, nodes: int, config: str = "", has_witness: bool = False
    ) -> None:
        super().__init__(directory, programs, nodes, config)
        self.members = ["s0", "s1", "s2"]
        self.schedulers = self.members[: 2 if has_witness else 3]
        self.nodes = self.hosts
        self.hosts = self.members + self.nodes
        self.project = directory / "project"
        self.env = {"PATH": f"{programs}:{os.environ['PATH']}", "HOME": str(directory)}
        self.on_switch = ["nsenter", f"--net=/run/netns/{self.namespace('scheduler')}"]

    def __enter__(self) -> "StandbyHosts":
        try:
            self._wire()
            self.project.mkdir()
            for name in self.members:
                self._write_config(name, f"socket: {self.dir}/{name}.sock\n{self.config}")
            self.start("s0")
            self.env["MUSTER_TOKEN"] = self.muster("admin", "token", "create", on="s0").stdout.strip()
            self.env["MUSTER_ADDR"] = self.address("s0")
            (self.dir / "token").write_text(self.muster("admin", "token", "create", "--join").stdout)
            for host in self.nodes:
                joining = f"name: {host}\nscheduler: {self.address('s0')}\ntoken_file: {self.dir}/token\n"
                self._write_config(host, joining + self.agent_config(host))
                self.start(host)
            self.add_standbys("s0")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.daemons):
            self.kill(name)
        for node in self.nodes:
            clear_host(self.dir / node)
        super().__exit__()

    def address(self, host: str) -> str:
        return f"10.77.0.{self.hosts.index(host) + 10}"

    def daemon_of(self, name: str) -> tuple[str, list[str]]:
        host, _, kind = name.partition("-")
        return host, ["muster-agent"] if host in self.nodes else ["muster-scheduler"] + ["--etcd"] * bool(
            kind
        )

    def muster(
        self, *args: object, check: bool = True, on: str = "", stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """With `on`, it runs on that member, through its socket."""
        enter = ["nsenter", f"--net=/run/netns/{self.namespace(on)}"] if on else self.on_switch
        env = self.env | ({"MUSTER_ADDR": f"{self.dir}/{on}.sock"} if on else {})
        command = [*enter, str(self.programs / "muster"), *map(str, args)]
        result = subprocess.run(
            command, env=env, cwd=self.project, input=stdin, capture_output=True, text=True, timeout=600
        )
        if check and result.returncode != 0:
            raise RuntimeError(f"{args} gave {result.returncode}:\n{result.stdout}\n{result.stderr}")
        return result

    @contextlib.contextmanager
    def thread_on_switch(self) -> Iterator[None]:
        """Meanwhile this thread's connections, and those of the threads that it starts, are made there."""
        with open("/proc/thread-self/ns/net") as own, open(self.on_switch[1].partition("=")[2]) as switch:
            assert ctypes.CDLL(None).setns(switch.fileno(), 0) == 0
            try:
                yield
            finally:
                ctypes.CDLL(None).setns(own.fileno(), 0)

    def status(self) -> dict[str, Any]:
        """By name, as the leader sees the members."""
        listed = json.loads(self.muster("admin", "standby", "list", "--json").stdout)
        return {member["name"]: member for member in listed}

    def leader(self) -> str:
        return next(name for name, member in self.status().items() if member["role"] == "LEADER")

    def await_sync(self) -> None:
        self.muster("admin", "standby", "list", "--wait", "5m")

    def await_status(self, name: str, **wanted: object) -> None:
        wait_until(lambda: wanted.items() <= self.status()[name].items(), pause=0.05)

    def add_standbys(self, leader: str) -> None:
        """As the manual has it for hosts without systemd."""
        named = [
            f"{'--witness=' * (name not in self.schedulers)}{name}={self.address(name)}"
            for name in sorted(self.members, key=lambda name: name != leader)
        ]
        for line in self.muster("admin", "standby", "invite", *named).stdout.splitlines():
            name = json.loads(line)["membership"]["own_name"]
            self.kill_daemons_of(name)
            self.muster(
                "admin", "standby", "join", "--config", self.dir / f"{name}.yaml", on=name, stdin=line
            )
            self.start_daemons_of(name)
        self.await_sync()

    def kill_daemons_of(self, member: str) -> None:
        for name in {member, f"{member}-etcd"} & self.daemons.keys():
            self.kill(name)

    def start_daemons_of(self, member: str) -> None:
        for name in [f"{member}-etcd"] + [member] * (member in self.schedulers):
            self.start(name)

    def pull_plug(self, member: str) -> None:
        """Its connections are not closed: their packets vanish."""
        self.cut(member)
        self.kill_daemons_of(member)

    def plug_in(self, member: str) -> None:
        self.mend(member)
        self.start_daemons_of(member)

    def wipe(self, member: str, part: str = "") -> None:
        shutil.rmtree(self.dir / member / part, ignore_errors=True)

    @contextlib.contextmanager
    def paused(self, *names: str) -> Iterator[None]:
        for name in names:
            self.daemons[name].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for name in names:
                self.daemons[name].send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def losing(self, *routes: tuple[str, str]) -> Iterator[None]:
        """For each pair, what the first host sends to the second vanishes."""

        def change(verb: str, sender: str, receiver: str, rest: str = "") -> None:
            device = f"dev eth{self.hosts.index(sender)}"
            ip("-n", self.namespace(sender), "neighbour", verb, self.address(receiver), device, rest)

        for sender, receiver in routes:
            change("replace", sender, receiver, "lladdr 02:00:00:77:ff:ff nud permanent")
        try:
            yield
        finally:
            for sender, receiver in routes:
                change("replace", sender, receiver, "nud none")
