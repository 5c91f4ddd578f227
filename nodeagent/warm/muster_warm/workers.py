"""Gives torchrun's workers profiles and waiters of their own.

A waiting torchrun starts those waiters as its children. It releases one where it would start a worker.
"""

from __future__ import annotations

import _socket
import atexit
import os
import sys

from . import profile
from .launch import WAITING, changed, changes, say, with_hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .launch import Launch

# torchrun gives each worker its own value, and no other program sets it.
_MARK = "TORCHELASTIC_ERROR_FILE"
_KNOWN_OPTIONS = {"args", "env", "stdout", "stderr", "start_new_session"}
# As in the supervisor: room for the ranks that the waiter gets at its release.
_PADDING = 256


def _exit_if_failed() -> None:
    """Spares a torchrun that has failed the half second in which Python would take PyTorch apart.

    None of the user's code has run in it, and this is the last of its exit handlers.
    """
    is_torchrun = os.path.basename(sys.argv[0]) == "torchrun" or sys.argv[0].endswith(
        "/torch/distributed/run.py"
    )
    if is_torchrun and isinstance(getattr(sys, "last_value", None), Exception):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


class _Waiter:
    def __init__(self, command: list[str], variables: dict[str, str], is_leader: bool, path: str) -> None:
        self.launch = (command, is_leader)
        self._variables = variables
        self._socket, theirs = _socket.socketpair()
        self.process = sys.modules["subprocess"].Popen(
            command,
            env={**with_hook(variables, path), WAITING: str(theirs.fileno()).ljust(_PADDING)},
            pass_fds=[theirs.fileno()],
            start_new_session=is_leader,
        )
        theirs.close()

    def release(self, variables: dict[str, str], streams: list[int]) -> bool:
        words = [
            name if value is None else f"{name}={value}"
            for name, value in changes(self._variables, variables).items()
        ]
        descriptors = b"".join(each.to_bytes(4, sys.byteorder) for each in streams)
        try:
            self._socket.sendmsg([b"R"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
            self._socket.sendall(os.fsencode("".join(word + "\0" for word in [*words, ""])))
        except OSError:
            return False
        return True

    def close(self) -> None:
        self._socket.close()


class Workers:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        # By LOCAL_RANK.
        self._waiters: dict[str, _Waiter] = {}
        self._is_installed = False
        self._has_waited = WAITING in os.environ
        atexit.register(_exit_if_failed)

    def start_waiters(self) -> None:
        """Call it in a waiter."""
        directory, own = os.path.split(self._launch.profile)
        for name in os.listdir(directory):
            rank = name[len(own) + 1 : -len(".launch")]
            if name != f"{own}.{rank}.launch" or not rank.isdigit() or rank in self._waiters:
                continue
            # It comes with torchrun's imports.
            if "subprocess" not in sys.modules:
                return
            command, by, is_leader = profile.load(f"{directory}/{name}", ())
            variables = changed(self._launch.variables, self._launch.local_changes(by))
            command = [self._launch.local(word) for word in command]
            self._waiters[rank] = _Waiter(command, variables, is_leader, f"{self._launch.profile}.{rank}")

    def install(self) -> None:
        """Call it before the program runs, and again once `subprocess` has been imported."""
        if self._is_installed or "subprocess" not in sys.modules:
            return
        self._is_installed = True
        popen = sys.modules["subprocess"].Popen
        start = popen.__init__

        def start_or_release(process: object, *arguments: object, **options: object) -> None:
            if not arguments and self._is_worker(options):
                if self._release(process, options):
                    return
                options["env"] = self._record(options)
            start(process, *arguments, **options)

        start_or_release.__wrapped__ = start  # type: ignore[attr-defined]
        popen.__init__ = start_or_release

    def _is_worker(self, options: dict[str, Any]) -> bool:
        variables = options.get("env") or {}
        return (
            options.keys() <= _KNOWN_OPTIONS
            and variables.get(_MARK) not in (None, os.environ.get(_MARK))
            and variables.get("LOCAL_RANK", "").isdigit()
            and os.path.basename(options["args"][0]).startswith("python")
        )

    def _record(self, options: dict[str, Any]) -> dict[str, str]:
        """Returns the variables for a worker that starts cold."""
        path = f"{self._launch.profile}.{options['env']['LOCAL_RANK']}"
        command = [self._launch.portable(word) for word in options["args"]]
        by = self._launch.portable_changes(changes(self._launch.variables, options["env"]))
        profile.store(f"{path}.launch", (command, by, bool(options.get("start_new_session"))))
        return with_hook(options["env"], path)

    def _release(self, process: object, options: dict[str, Any]) -> bool:
        rank = options["env"]["LOCAL_RANK"]
        waiter = self._waiters.pop(rank, None)
        if waiter is None:
            if self._has_waited:
                say(f"cold start of worker {rank}, as no interpreter was waiting for it")
            return False
        streams = [options.get(name) or number for name, number in (("stdout", 1), ("stderr", 2))]
        is_same = waiter.launch == (list(options["args"]), bool(options.get("start_new_session")))
        if not is_same or os.getcwd() != self._launch.directory:
            reason = "its command has changed"
        elif any(isinstance(each, int) and each < 0 for each in streams):
            reason = "its output goes to a pipe"
        elif not waiter.release(
            options["env"], [each if isinstance(each, int) else each.fileno() for each in streams]
        ):
            reason = "its waiting interpreter has died"
        else:
            reason = ""
            vars(process).update(vars(waiter.process))
            vars(waiter.process).clear()
        waiter.close()
        if reason:
            say(f"cold start of worker {rank}, as {reason}")
        return not reason
