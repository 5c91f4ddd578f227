"""Drives the real programs as a user would."""

import contextlib
import fcntl
import json
import os
import re
import select
import shutil
import signal
import socket
import stat
import subprocess
import sys
import termios
import textwrap
import time
from pathlib import Path

import nbformat
from testbed import HostsWithoutSharedPath, processes_of

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("MUSTER_BUILD_DIR", ROOT / "build")).resolve() / "bin"
IS_SANITIZED = "MUSTER_BUILD_DIR" in os.environ
DATA = "/usr/share/datasets/fashion-mnist"
EXAMPLES = ROOT / "examples"
PROGRAMS = Path(__file__).with_name("programs")
PYTHON = sys.executable
# Only a hang gets near it.
PATIENCE = int(os.environ.get("MUSTER_TEST_PATIENCE", "180"))
FOREVER = "sleep 600"


def eventually(condition, patience=PATIENCE):
    """Waits for `condition()` to give something true, and returns that."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def gate(name):
    """Shell code that waits until the test makes this file. A workspace would hide it: see `User.outside`."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


@contextlib.contextmanager
def reserved_address():
    """For a server that sets SO_REUSEADDR. A port that is merely found free may go to another test."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def is_connected(pid):
    """Whether it has reached a local cluster: only then does a command wait out an outage."""
    sockets = subprocess.check_output(["ss", "--unix", "--processes", "state", "established"], text=True)
    return f"pid={pid}," in sockets


def kill(pid):
    """Returns when the last of its threads is gone, and with that its locks and sockets."""
    handle = os.pidfd_open(pid)
    signal.pidfd_send_signal(handle, signal.SIGKILL)
    assert select.select([handle], [], [], PATIENCE)[0]
    os.close(handle)


def check_daemon_logs(directory):
    for path in directory.glob("*.log"):
        assert not re.search("Sanitizer|runtime error|broken invariant", text := path.read_text()), text


def read_until(fd, text):
    """Reads from a pipe or terminal until `text` has come."""
    seen = b""
    while text.encode() not in seen:
        assert select.select([fd], [], [], PATIENCE)[0], f"no {text!r} in {seen!r}"
        more = os.read(fd, 65536)
        assert more, f"no {text!r} in {seen!r}"
        seen += more
    return seen.decode()


class User:
    """Somebody with a shell in `home`, and with `muster` on the PATH."""

    def __init__(self, home, programs=BIN, **popen_options):
        self.home = home
        self.dir = home / "cluster"
        self.programs = programs
        self.popen_options = popen_options
        self.children = []
        self.prefix = []
        self.env = {
            "HOME": str(home),
            "PATH": f"{programs}:{Path(PYTHON).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "MUSTER_DIR": str(self.dir),
            "LANG": "C.UTF-8",
            "TERM": "xterm",
            # No framework is to look for a cloud.
            "NO_GCE_CHECK": "true",
            "JAX_PLATFORMS": "cpu",
            "HF_HUB_OFFLINE": "1",
        }

    def start(self, *args, env=None, program="muster", **options):
        """A variable that is None in `env` is unset."""
        environment = {name: value for name, value in (self.env | (env or {})).items() if value is not None}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*self.prefix, self.programs / program, *map(str, args)]
        child = subprocess.Popen(
            command, cwd=self.home, env=environment, **(streams | self.popen_options | options)
        )
        self.children.append(child)
        return child

    def __call__(self, *args, status=0, text=True, timeout=PATIENCE, **options):
        child = self.start(*args, text=text, **options)
        stdout, stderr = child.communicate(timeout=timeout)
        assert status in (None, child.returncode), f"{args} gave {child.returncode}:\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(args, child.returncode, stdout, stderr)

    def python(self, code, program=PYTHON, **options):
        """Runs a script in the working directory, and returns its output."""
        script = self.write("driver.py", textwrap.dedent(code))
        return self(script, program=program, **options).stdout

    def notebook(self, cells, **options):
        """Runs a notebook, or cells of code, in a real kernel. Returns each cell's outputs."""
        book = (
            nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
            if isinstance(cells, list)
            else nbformat.read(cells, 4)
        )
        nbformat.write(book, self.home / "run.ipynb")
        jupyter = Path(PYTHON).with_name("jupyter")
        self("execute", "--allow-errors", "--inplace", "run.ipynb", program=jupyter, **options)
        return [
            cell.outputs
            for cell in nbformat.read(self.home / "run.ipynb", 4).cells
            if cell.cell_type == "code"
        ]

    def slurm(self, name, *args, **options):
        return self(*args, program=f"slurm/{name}", **options)

    def sbatch(self, *options, sh, **more):
        """Returns its id. With --wait, that is after its end."""
        script = self.write("job.sbatch", f"#!/bin/bash\n{sh}\n")
        return self.slurm("sbatch", "--parsable", *options, script, **more).stdout.strip()

    def enter_project(self):
        """Goes to a new directory below the home, of which no snapshot would be taken."""
        self.home = self.home / "project"
        self.home.mkdir()

    def up_unshared(self, *options):
        """Starts a local cluster that takes no path for shared, and goes to a project."""
        cluster = self.json("up", "--unshared", *options)
        self.enter_project()
        return cluster

    def outside(self, name):
        """A path beside the project, and so in no workspace: the test and all replicas see the same file."""
        return self.dir.parent / name

    def read(self, name):
        return (self.home / name).read_text()

    def await_file(self, name):
        eventually((self.home / name).exists)

    def json(self, command, *args, **options):
        return json.loads(self(command, "--json", *args, **options).stdout)

    def query(self, *args, **options):
        """As `json`, for a command of several words."""
        return json.loads(self(*args, "--json", **options).stdout)

    def submit(self, *options, sh):
        return self("submit", *options, "--", "sh", "-c", sh).stdout.strip()

    def run(self, *options, sh, **more):
        return self("run", *options, "--", "sh", "-c", sh, **more)

    def log(self, job, *options):
        return self("logs", job, *options).stdout.splitlines()

    def await_log(self, job, text, count=1):
        eventually(lambda: sum(text in line for line in self.log(job)) >= count)

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def touch(self, name):
        self.write(name, "")

    def token(self, *options):
        return self("admin", "token", "create", *options).stdout.strip()

    def leave(self):
        for child in self.children:
            child.kill()
            child.wait()
        self("down")
        assert processes_of(self.dir) == {}
        check_daemon_logs(self.dir)
        shutil.rmtree(self.dir, ignore_errors=True)


class UnsharedHosts(HostsWithoutSharedPath):
    """No path counts as shared, and commands are those of a `user` in a project."""

    def __init__(self, directory, hosts, config=""):
        super().__init__(directory, BIN, hosts, config)
        self.user = User(directory)
        self.user.enter_project()
        self.env = self.user.env = self.user.env | {"MUSTER_DIR": str(directory)}

    def muster(self, *args, check=True):
        return self.user(*args, status=0 if check else None)


class Terminal:
    """A program on a real terminal, as its user sees and drives it."""

    def __init__(self, user, *args, rows=30, columns=100, **options):
        self.fd, self.inner = os.openpty()
        self.resize(rows, columns)
        self.modes = termios.tcgetattr(self.inner)
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.inner)
        self.process = user.start(
            *args,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **streams,
            **options,
        )

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.fd, (rows, columns))

    def type(self, keys, until=""):
        os.write(self.fd, keys.encode())
        return read_until(self.fd, until)

    def leave(self):
        """Returns the exit status. The terminal must be as it was."""
        status = self.process.wait(PATIENCE)
        assert termios.tcgetattr(self.inner) == self.modes
        return status


class Agent:
    """One that joins by hand, as on a real host."""

    def __init__(self, user, name, scheduler, prefix=(), token=None, env=None, site_env=None, **config):
        self.state_dir = user.home / f"agent-{name}"
        token_file = user.write(f"{name}.token", (token or user.token("--join")) + "\n")
        config = {
            "name": name,
            "scheduler": scheduler,
            "state_dir": self.state_dir,
            "token_file": token_file,
            "allow_root": True,
        } | config
        text = "".join(f"{key}: '{value}'\n" for key, value in config.items())
        path = user.write(f"{name}.yaml", text + (f"env: {json.dumps(site_env)}\n" if site_env else ""))
        reading, writing = os.pipe()
        command = [*prefix, BIN / "muster-agent", "--config", path, "--ready-fd", str(writing)]
        self.process = subprocess.Popen(
            command, pass_fds=[writing], env=user.env | {"AGENTS_OWN": "1"} | (env or {})
        )
        os.close(writing)
        with os.fdopen(reading) as pipe:
            self.word = pipe.read() if select.select([pipe], [], [], PATIENCE)[0] else "silent"

    def stop(self):
        self.process.kill()
        self.process.wait()


class Gpus:
    """The cards of one host, as tests/nvml/stand_in.cc shows them to an agent that has `env`."""

    def __init__(self, directory, count, **keys):
        self.dir = directory
        self.env = {"LD_LIBRARY_PATH": str(BIN.parent / "tests" / "nvml"), "STAND_IN_GPUS": str(directory)}
        directory.mkdir()
        for card in range(count):
            (directory / str(card)).mkdir()
            self.set(card, **({"name": "NVIDIA A100-SXM4-80GB"} | keys))
            # Only an agent that is root denies jobs these files, and CUDA's numbers then depend on that.
            if os.geteuid() == 0:
                os.mknod(directory / str(card) / "device", stat.S_IFCHR | 0o666, os.makedev(195, 100 + card))

    def set(self, card, **keys):
        for key, value in keys.items():
            draft = self.dir / "draft"
            draft.write_text(str(value))
            draft.rename(self.dir / str(card) / key)

    def uuid(self, card):
        return f"GPU-{self.dir.name}-{card}"
