"""The life of a waiter, up to its release.

The release is all that comes on its socket: an "R", which may carry a new stdout and stderr, then
NAME=VALUE or NAME for each variable that is now set or unset, each with a NUL, and one more NUL. If the
socket ends without that, the waiter exits.
"""

from __future__ import annotations

import _socket
import os
import select
import sys
import time

from . import profile
from .launch import WAITING, changed, is_of_gang, say, set_environment
from .preloader import Preloader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from .launch import Changes, Launch
    from .patches import Patches
    from .preloader import Preloaded
    from .workers import Workers

# Set when a waiter has started again: how many imports it may do, and why no more.
_LIMIT = "MUSTER_WAITING_LIMIT"
# The seconds that the first rank gets to begin listening. PyTorch waits about 0.7 s after a refusal.
_HEAD_START = 0.15
_OOM_SCORE = "/proc/self/oom_score_adj"


def wait(launch: Launch, workers: Workers, patches: Patches) -> list[Preloaded]:
    """Returns once the process is to run the program, with what it has imported."""
    try:
        return _Waiter(launch, workers, patches).run()
    except BaseException:
        os._exit(1)


def _connects_to_first_rank(variables: dict[str, str]) -> bool:
    """Not so for torchrun's workers, as torchrun has met its peers before it starts them."""
    rank = variables.get("RANK") or variables.get("PET_NODE_RANK") or "0"
    return rank != "0" and "PET_MASTER_PORT" in variables and "TORCHELASTIC_ERROR_FILE" not in variables


def _swap_oom_score(score: str) -> str:
    try:
        with open(_OOM_SCORE, "r+") as file:
            old = file.read()
            file.seek(0)
            file.write(score)
    except OSError:
        return score
    return old


def _show_ranks(by: Changes) -> None:
    """The agent reads a worker's ranks from /proc, which has the variables that the process began with.

    The new ranks take the place of MUSTER_WAITING there, whose value is padded for this.
    """
    with open("/proc/self/stat", "rb") as file:
        start = int(file.read().rpartition(b")")[2].split()[47])
    with open("/proc/self/environ", "rb") as file:
        block = b"\0" + file.read()
    ranks = {
        os.fsencode(name): os.fsencode(value or "") for name, value in by.items() if name.endswith("RANK")
    }
    room = block.index(b"\0" + WAITING.encode() + b"=")
    size = block.index(b"\0", room + 1) - room - 1
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        for name in ranks:
            if b"\0" + name + b"=" in block:
                os.pwrite(memory.fileno(), b"#", start + block.index(b"\0" + name + b"="))
        text = b"".join(name + b"=" + value + b"\0" for name, value in ranks.items())
        os.pwrite(memory.fileno(), text[:size].ljust(size, b"\0"), start + room)


class _Waiter:
    def __init__(self, launch: Launch, workers: Workers, patches: Patches) -> None:
        self._launch = launch
        self._workers = workers
        self._patches = patches
        self._waiting = launch.variables.pop(WAITING)
        count, _, self._why_no_more = launch.variables.pop(_LIMIT, "").partition(" ")
        self._limit = int(count) if count else None
        self._socket = _socket.socket(fileno=int(self._waiting))
        os.set_inheritable(self._socket.fileno(), False)
        self._cpus = os.sched_getaffinity(0)
        self._preloader = Preloader(launch, self._start_again)
        # Where memory runs out, the kernel is to kill a waiter before any job.
        self._oom_score = _swap_oom_score("1000")

    def run(self) -> list[Preloaded]:
        while not self._is_called(1):
            if profile.is_calm(self._launch.profile):
                self._catch_up()
        by = self._receive()
        released = time.monotonic()
        _swap_oom_score(self._oom_score)
        self._launch.variables = changed(self._launch.variables, by)
        if reason := self._why_cold(by):
            self._launch.start_cold(reason)
        self._preloader.finish()
        set_environment(self._launch.variables)
        try:  # noqa: SIM105
            _show_ranks(by)
        except OSError:
            pass
        count = sum(len(each.modules) for each in self._preloader.done)
        say(
            f"warm start, with {count} modules imported ahead"
            + (self._why_no_more and f"; {self._why_no_more}")
        )
        if _connects_to_first_rank(self._launch.variables):
            time.sleep(max(0, released + _HEAD_START - time.monotonic()))
        return self._preloader.done

    def _is_called(self, seconds: float) -> bool:
        return bool(select.select([self._socket], [], [], seconds)[0])

    def _catch_up(self) -> None:
        _swap_oom_score(self._oom_score)
        self._workers.start_waiters()
        _swap_oom_score("1000")
        entries, why_no_more = profile.load(self._launch.profile, ([], ""))
        done = self._preloader.done
        is_on_track = [each.entry for each in done[: len(entries)]] == entries[: len(done)]
        if not is_on_track or self._preloader.has_other_packages():
            self._start_again(None, "")
        if self._limit is None:
            self._why_no_more = why_no_more
        for entry in entries[len(done) : self._limit]:
            if self._is_called(0):
                return
            self._preloader.preload(entry)
            # The recorder would else have to, after the release.
            self._patches.learn(set(sys.modules))

    def _start_again(self, limit: int | None, why_no_more: str) -> NoReturn:
        _swap_oom_score(self._oom_score)
        os.set_inheritable(self._socket.fileno(), True)
        self._launch.start_again(
            {WAITING: self._waiting, _LIMIT: "" if limit is None else f"{limit} {why_no_more}"}
        )

    def _receive(self) -> Changes:
        message, extras, _, _ = self._socket.recvmsg(1, _socket.CMSG_SPACE(8))
        for _, _, data in extras:
            for target, source in enumerate(memoryview(data).cast("i"), 1):
                os.dup2(source, target)
                os.close(source)
        while more := self._socket.recv(1 << 16):
            message += more
        self._socket.close()
        if message != b"R\0" and not message.endswith(b"\0\0"):
            os._exit(0)
        words = [word.partition("=") for word in os.fsdecode(message[1:]).split("\0") if word]
        return {name: value if is_set else None for name, is_set, value in words}

    def _why_cold(self, by: Changes) -> str:
        done = self._preloader.done
        if not done:
            return self._why_no_more or "no installed module had been imported ahead yet"
        for name in sorted(by):
            reader = next((each.entry["name"] for each in done if name in each.reads), "")
            if reader or not is_of_gang(name):
                return f"{name} has changed" + (reader and f", which importing {reader} has read")
        if os.sched_getaffinity(0) != self._cpus:
            return "it has other CPUs now"
        if self._preloader.has_other_packages():
            return "a package has been installed or removed"
        path = self._preloader.changed_file()
        return path and f"{path} has changed"
