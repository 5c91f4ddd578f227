"""Many nodes and many jobs, for the local cluster in MUSTER_DIR."""

import contextlib
import http.client
import json
import socket
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from testbed import find_muster


@contextlib.contextmanager
def stand_ins(count: int) -> Iterator[subprocess.Popen[bytes]]:
    url = json.loads(subprocess.check_output(["muster", "up", "--json"]))["scheduler"]["url"]
    token = subprocess.check_output(["muster", "admin", "token", "create", "--join"])
    program = find_muster().parents[1] / "bench" / "muster-stand-ins"
    with subprocess.Popen([program, url, str(count)], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as nodes:
        try:
            assert nodes.stdin
            assert nodes.stdout
            nodes.stdin.write(token)
            nodes.stdin.close()
            if nodes.stdout.readline() != b"ready\n":
                raise RuntimeError("the stand-in nodes did not connect")
            yield nodes
        finally:
            nodes.kill()


def submit_many(scratch: Path, count: int, spec: dict[str, object], clients: int = 20) -> None:
    body = json.dumps({"spec": spec})

    def submit(share: int) -> None:
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(scratch / "cluster" / "scheduler.sock"))
        for _ in range(share):
            connection.request("POST", "/api/v1/SubmitJob", body)
            response = connection.getresponse()
            if (answer := response.read()) and response.status != 200:
                raise RuntimeError(answer.decode())

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(submit, [len(range(client, count, clients)) for client in range(clients)]))
