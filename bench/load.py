"""Many nodes and many jobs, for the local cluster in MUSTER_DIR."""

import contextlib
import dataclasses
import http.client
import json
import os
import random
import selectors
import signal
import socket
import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from testbed import find_muster, wait_until

# About that of a login shell: 1 KiB.
ENVIRONMENT = {f"VARIABLE_{number}": "/usr/local/share/" + "x" * 20 for number in range(20)}


def _scheduler() -> Any:  # noqa: ANN401
    return json.loads(subprocess.check_output(["muster", "up", "--json"], stderr=subprocess.DEVNULL))[
        "scheduler"
    ]


def scheduler_pid() -> int:
    return int(_scheduler()["pid"])


def _connect() -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ["MUSTER_DIR"] + "/scheduler.sock")
    return connection


def call(method: str, **request: object) -> Any:  # noqa: ANN401
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = _connect()
        connection.request("POST", f"/api/v1/{method}", json.dumps(request))
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(response.read().decode())
        return json.load(response)


def is_idle() -> bool:
    return not call("ListJobs", page_size=1)["jobs"]


def restart_scheduler() -> float:
    """Kills it, and gives the seconds from starting it again to its first answer."""

    def answers() -> bool:
        with contextlib.suppress(OSError, http.client.HTTPException):
            return bool(call("GetCluster"))
        return False

    pid = scheduler_pid()
    program, *args = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
    process = os.pidfd_open(pid)
    signal.pidfd_send_signal(process, signal.SIGKILL)
    with selectors.DefaultSelector() as ending:
        ending.register(process, selectors.EVENT_READ)
        ending.select()
    os.close(process)
    start = time.perf_counter()
    with Path(os.environ["MUSTER_DIR"], "scheduler.log").open("a") as log:
        subprocess.run(["setsid", "--fork", program, *args[args.index("--config") :]], stderr=log, check=True)
    wait_until(answers, pause=0.001)
    return time.perf_counter() - start


class StandIns:
    """Nodes of 8 GPUs and 64 CPUs that speak the protocol and run nothing."""

    def __init__(self, count: int, address: str = "") -> None:
        token = subprocess.check_output(["muster", "admin", "token", "create", "--join"])
        command = [
            find_muster().parents[1] / "bench" / "muster-stand-ins",
            address or _scheduler()["url"],
            str(count),
        ]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin
        with self.process.stdin:
            self.process.stdin.write(token)

    def __enter__(self) -> "StandIns":
        try:
            self.await_connected()
            self.await_connected()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def await_connected(self) -> int:
        """Until each has its first connection, and the next time all that it will have. Gives that number."""
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise RuntimeError("the stand-in nodes did not connect")
        return int(line)


@dataclasses.dataclass(frozen=True)
class Submissions:
    rate: float
    seconds: list[float]


def _text_format(fields: Mapping[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        items = [{"key": k, "value": v} for k, v in value.items()] if name == "environment" else value
        for item in items if isinstance(items, list) else [items]:
            text = "{" + " ".join(_text_format(item)) + "}" if isinstance(item, dict) else json.dumps(item)
            yield f"{name}: {text}"


def _encode(request: Mapping[str, Any], as_json: bool) -> tuple[str, bytes]:
    if as_json:
        return "application/json", json.dumps(request).encode()
    protoc = ["protoc", "--encode=muster.pb.SubmitJobRequest", "proto/api.proto"]
    text = " ".join(_text_format(request)).encode()
    return "application/x-protobuf", subprocess.check_output(
        protoc, input=text, cwd=Path(__file__).parents[1]
    )


def submit_many(
    count: int,
    spec: Mapping[str, object],
    clients: int = 64,
    pause: float = 0,
    as_json: bool = False,
    token: str = "",
) -> Submissions:
    """As the command does, or the SDK in JSON: with a request key and the environment.

    Each client awaits its answers. It shares the scheduler's cores, so it speaks no more HTTP than it must.
    """
    key = uuid.uuid4().hex
    kind, body = _encode({"request_key": key, "spec": spec, "payload": {"environment": ENVIRONMENT}}, as_json)
    head = f"POST /api/v1/SubmitJob HTTP/1.1\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n"
    head += f"Authorization: Bearer {token}\r\n\r\n" if token else "\r\n"
    message = (head.encode() + body).replace(b"%", b"%%").replace(key[:18].encode(), b"%018d")
    sent_at: dict[socket.socket, float] = {}
    seconds: list[float] = []

    def send(connection: socket.socket) -> None:
        if pause:
            time.sleep(pause)
        number = random.randrange(10**18)
        sent_at[connection] = time.perf_counter()
        connection.sendall(message % number)

    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as waiting:
        start = time.perf_counter()
        for _ in range(min(clients, count)):
            connection = stack.enter_context(_connect())
            waiting.register(connection, selectors.EVENT_READ, connection)
            send(connection)
        while sent_at:
            for ready, _ in waiting.select():
                _receive(ready.data)
                seconds.append(time.perf_counter() - sent_at.pop(ready.data))
                if len(seconds) + len(sent_at) < count:
                    send(ready.data)
        return Submissions(count / (time.perf_counter() - start), seconds)


def _receive(connection: socket.socket) -> None:
    head, _, body = connection.recv(1 << 16).partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError((head + body).decode())
    missing = int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0]) - len(body)
    if missing:
        connection.recv(missing, socket.MSG_WAITALL)
