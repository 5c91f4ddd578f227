"""Working inside a job: alloc, exec, shell, run --pty, forward and cp."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

from harness import (
    EXAMPLES,
    FOREVER,
    PATIENCE,
    PYTHON,
    Terminal,
    eventually,
    gate,
    is_alive,
    kill,
    read_until,
)

ECHO = """
import os, socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read()[::-1])
socketserver.ThreadingTCPServer.allow_reuse_address = True
server = socketserver.ThreadingTCPServer(("127.0.0.1", int(os.environ["MUSTER_PORT_ECHO"])), Echo)
print("listening")
server.serve_forever()
"""


def alloc(user, *options):
    return user("alloc", *options).stdout.strip()


def steps(user, job):
    return user.json("show", job)["steps"]


def test_exec_has_the_jobs_variables_its_own_streams_and_its_own_code(muster):
    job = alloc(muster, "--nodes", 2, "--gpus", 1, "-e", "OF_JOB=a")
    code = "echo $OF_JOB $MINE $RANK $MUSTER_GPU_UUIDS $PWD; cat; echo bad >&2; exit 3"
    with muster.write("in", "typed\n").open() as typed:
        ran = muster(
            "exec", job, "--replica", "node-1", "-e", "MINE=b", "--", "sh", "-c", code, stdin=typed, status=3
        )
    assert (ran.stdout, ran.stderr) == (f"a b 1 GPU-simulated-node-1-0 {muster.home}\ntyped\n", "bad\n")
    everywhere = muster("exec", job, "--all", "--", "printenv", "MUSTER_NODE")
    assert sorted(everywhere.stdout.splitlines()) == ["[node-0] node-0", "[node-1] node-1"]
    assert "no program 'absent'" in muster("exec", job, "--", "absent", status=127).stderr
    assert "no replica 'x'" in muster("exec", job, "--replica", "x", "--", "true", status=125).stderr
    muster("exec", job, "--timeout", "100ms", "--", "sleep", 600, status=124)

    assert muster.json("show", job)["state"] == "RUNNING"
    assert [step["exit_code"] for step in steps(muster, job)] == [3, 0, 127, 143]
    muster("cancel", job)
    muster("wait", job, status=143)
    assert muster.log(job, "--step", 1)[1:] == ["[node-1] typed", "[node-1] bad"]
    assert "was cancelled" in muster("exec", job, "--", "true", status=125).stderr


def test_a_step_passes_large_binary_data_both_ways(muster):
    data = os.urandom(5 << 20)
    with muster.write("data", data).open("rb") as source:
        assert muster("exec", alloc(muster), "--", "cat", stdin=source, text=False).stdout == data


def test_a_step_rides_out_restarts_of_the_scheduler_and_the_agent(user):
    cluster = user.json("up")
    job = alloc(user)
    code = 'echo $$ >> starts; while read line; do echo "got $line"; done; exit 5'
    client = user.start("exec", job, "--", "sh", "-c", code, stdin=subprocess.PIPE, bufsize=0)
    user.await_file("starts")
    for number, daemon in enumerate([cluster["scheduler"], cluster["agents"][0]]):
        kill(daemon["pid"])
        client.stdin.write(f"{number}\n".encode())
        user("up")
        assert read_until(client.stdout.fileno(), "\n") == f"got {number}\n"
    client.stdin.close()
    assert (client.stdout.read(), client.wait(PATIENCE)) == (b"", 5)
    assert len(user.read("starts").split()) == 1


def test_a_step_ends_with_its_client_and_what_it_detached_keeps_the_allocation(user):
    user("up", "--config", user.write("s.yaml", "attend_timeout: 2s"))
    job = alloc(user, "--idle-timeout", "5s")
    user("exec", job, "--", "sh", "-c", f"nohup sh -c '{gate('go')}; touch finished' >/dev/null 2>&1 &")
    for how in [signal.SIGHUP, signal.SIGKILL]:
        client = user.start("exec", job, "--", "sh", "-c", f"echo $$; exec {FOREVER}")
        pid = int(read_until(client.stdout.fileno(), "\n"))
        client.send_signal(how)
        eventually(lambda pid=pid: not is_alive(pid))
    # One that has been idle for less time ends first.
    user("wait", alloc(user, "--idle-timeout", "6s"), status=143)
    assert user.json("show", job)["state"] == "RUNNING"
    user.touch("go")
    assert "idle for 5s" in user("wait", job, status=143).stderr
    assert user.json("show", job)["reason"] == "IDLE"
    assert (user.home / "finished").exists()


def test_a_shell_has_a_real_terminal(muster):
    job = alloc(muster, "-e", "PS1=ready> ", "-e", "SHELL=/bin/sh")
    terminal = Terminal(muster, "shell", job)
    terminal.type("", until="ready> ")
    terminal.type("stty size; test -t 0 && echo $TERM-$MUSTER_JOB_ID\r", until=f"30 100\r\nxterm-{job}")
    terminal.resize(40, 132)
    terminal.type(
        "until [ \"$(stty size)\" = '40 132' ]; do sleep 0.02; done; echo re''sized\r", until="resized"
    )
    terminal.type(f"sh -c 'echo sl\"\"eeps; exec {FOREVER}'\r", until="sleeps")
    terminal.type("\x03", until="ready> ")
    terminal.type("echo code $?\r", until="code 130")
    terminal.type("exit 9\r")
    assert terminal.leave() == 9

    lost = Terminal(muster, "shell", job)
    pid = int(re.search(r"pid (\d+)", lost.type("echo pid $$ $((6 * 7))x\r", until=" 42x"))[1])
    os.close(lost.fd)
    eventually(lambda: not is_alive(pid))
    assert muster.json("show", job)["state"] == "RUNNING"


def test_run_with_a_terminal_serves_a_debugger(muster):
    script = muster.write(
        "bug.py", "import os\nsecret = 6 * 7\nif os.environ['RANK'] == '0':\n    breakpoint()\nprint('on')\n"
    )
    terminal = Terminal(muster, "run", "--pty", "--nodes", 2, "--", PYTHON, script)
    terminal.type("", until="(Pdb) ")
    terminal.type("p secret, os.get_terminal_size().columns\r", until="(42, 100)")
    terminal.type("c\r", until="succeeded")
    assert terminal.leave() == 0
    assert "[node-1] on" in muster.log(1)


def forward(user, job, *ports):
    client = user.start("forward", job, *ports)
    text = read_until(client.stdout.fileno(), f"port {ports[-1].split(':')[-1]} of")
    return client, [int(port) for port in re.findall(r"127.0.0.1:(\d+)", text)]


def test_forward_carries_many_connections_and_ends_with_the_job(muster):
    job = muster("submit", "--port", "echo", "--port", "closed", "--", PYTHON, "-c", ECHO).stdout.strip()
    client, (port, closed) = forward(muster, job, "echo", "0:closed")
    muster.await_log(job, "listening")

    def exchange(data, port=port):
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()

    messages = [os.urandom(size) for size in [0, 1, 3 << 20, *range(100, 110)]]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(exchange, messages)) == [message[::-1] for message in messages]
    assert exchange(b"", closed) == b""
    read_until(client.stderr.fileno(), "nothing listens on port")
    with muster.start("forward", "--json", job, "echo") as other:
        (listed,) = json.loads(read_until(other.stdout.fileno(), "]"))
        assert (listed["name"], exchange(b"ab", listed["local_port"])) == ("echo", b"ba")
        assert exchange(b"ab", listed["port"]) == b"ba"
        other.terminate()
    assert "it has echo, closed" in muster("forward", job, "web", status=2).stderr
    muster("cancel", job)
    assert client.wait(PATIENCE) == 0


def test_cp_copies_files_and_trees_in_and_out(unshared_cluster):
    user = unshared_cluster()
    job = alloc(user, "--nodes", 2)
    big = os.urandom(3 << 20)
    user.write("-tree it's/sub/big", big).chmod(0o750)
    user.write("note", "text")
    user("cp", "--replica", "node-1", "--", "-tree it's", f"{job}:")
    user("cp", "note", f"{job}:renamed")
    assert user("exec", job, "--all", "--", "ls").stdout.count("\n") == 2
    user("cp", "--replica", "node-1", f"{job}:-tree it's/", "back")
    user("cp", f"{job}:renamed", "new/")
    assert (user.home / "back/sub/big").read_bytes() == big
    assert (user.home / "back/sub/big").stat().st_mode & 0o100
    assert user.read("new/renamed") == "text"
    before = sorted(user.home.iterdir())
    assert "there is no ./absent" in user("cp", f"{job}:absent", "note", status=1).stderr
    assert "is not copied" in user("cp", "note", f"{job}:/proc/no/such", status=1).stderr
    assert "one of them in a job" in user("cp", "note", "other", status=2).stderr
    assert (sorted(user.home.iterdir()), user.read("note")) == (before, "text")


def test_the_example_serves_jupyter_and_tensorboard(muster):
    job = muster("submit", EXAMPLES / "notebook.sh").stdout.strip()
    _, (jupyter, tensorboard) = forward(muster, job, "0:jupyter", "0:tensorboard")
    muster.await_log(job, "is running at")
    muster.await_log(job, "TensorBoard 2")
    token = re.search(r"token=(\w+)", muster.log(job)[0])[1]

    def get(port, path):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()

    muster.touch("mine.ipynb")
    assert get(jupyter, "/api/contents")[0] == 403
    assert "mine.ipynb" in [
        entry["name"] for entry in json.loads(get(jupyter, f"/api/contents?token={token}")[1])["content"]
    ]
    assert json.loads(get(tensorboard, "/data/logdir")[1])["logdir"] == muster.json("show", job)["output_dir"]
