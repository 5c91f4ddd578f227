"""Follows and freezes the two ranks of one attempt of a programs/resumable_*.py training."""

import contextlib
import dataclasses
import os
import re
import signal
import stat
import time
from pathlib import Path

from testbed import wait_until

RANKS = (0, 1)
LINE = re.compile(r"rank (\d) (starts|begins|finished) \D+(\d+) \(pid (\d+), time ([\d.]+)\)")
# The kernel stamps files with a clock that lags by up to a timer tick.
FILE_CLOCK_LAG = 0.02


@dataclasses.dataclass(frozen=True)
class Line:
    rank: int
    event: str
    step: int
    pid: int
    time: float


def has_changed_since(directory: Path, pattern: str, moment: float) -> bool:
    try:
        return any(path.lstat().st_ctime >= moment - FILE_CLOCK_LAG for path in directory.glob(pattern))
    except (FileNotFoundError, ProcessLookupError):
        return False


def has_file_open_for_writing(pid: int) -> bool:
    """Counts only files below its working directory."""
    process = Path(f"/proc/{pid}")
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        directory = (process / "cwd").readlink()
        for link in (process / "fd").iterdir():
            # The mode of such a link is the mode in which the file was opened.
            if link.readlink().is_relative_to(directory) and link.lstat().st_mode & stat.S_IWUSR:
                return True
    return False


def process_status(pid: int) -> dict[str, str]:
    """Empty if the process is gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


class Ranks:
    """Both ranks append their stdout to `journal`. Unlike a log, it is prompt and outlives a lost node."""

    def __init__(self, journal: Path, last_file: str) -> None:
        """`last_file` is a pattern for the file that rank 0 writes last in a checkpoint."""
        self.journal = journal
        self.last_file = last_file

    def lines(self, event: str) -> list[Line]:
        text = self.journal.read_text() if self.journal.exists() else ""
        return [
            Line(int(rank), event, int(step), int(pid), float(moment))
            for rank, found, step, pid, moment in LINE.findall(text)
            if found == event
        ]

    def have_started(self) -> bool:
        return len(self.lines("starts")) == len(RANKS)

    def newest_checkpoint(self, before: float) -> int:
        """The highest step whose checkpoint both ranks had finished by then, or 0."""
        steps = [line.step for line in self.lines("finished") if line.time <= before]
        return max((step for step in steps if steps.count(step) == len(RANKS)), default=0)

    def write_durations(self) -> list[float]:
        begun = {line.step: line.time for line in self.lines("begins") if line.rank == 0}
        return [line.time - begun[line.step] for line in self.lines("finished") if line.rank == 0]

    def unfinished(self) -> list[Line]:
        """The lines that began a checkpoint which their rank has not finished."""
        begun = self.lines("begins")
        finished = {(line.rank, line.step) for line in self.lines("finished")}
        return [line for line in begun if (line.rank, line.step) not in finished]

    def are_writing(self) -> bool:
        """Whether the files show a checkpoint that is begun and incomplete. Freeze the ranks first."""
        for line in self.unfinished():
            if has_file_open_for_writing(line.pid):
                return True
            # Rank 0 may also be between two files, with the last one still to come.
            directory = Path(f"/proc/{line.pid}/cwd")
            if (
                line.rank == 0
                and has_changed_since(directory, f"{Path(self.last_file).parts[0]}/**/*", line.time)
                and not has_changed_since(directory, self.last_file, line.time)
            ):
                return True
        return False

    def send(self, number: int, ranks: tuple[int, ...] = RANKS) -> None:
        for line in self.lines("starts"):
            if line.rank in ranks and self._is_rank(line.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(line.pid, number)

    def freeze(self) -> None:
        """Returns when both have stopped, which a rank does only after its current write or close."""
        self.send(signal.SIGSTOP)
        pids = [line.pid for line in self.lines("starts")]
        # A time limit's TERM can come with a CONT, which undoes the STOP.
        give_up_at = time.time() + 2
        wait_until(lambda: all(map(self._is_still, pids)) or time.time() > give_up_at, pause=0.001)

    def thaw(self) -> None:
        self.send(signal.SIGCONT)

    def freeze_in_write(self, delay: float, give_up_at: float) -> None:
        """Freezes them `delay` seconds into a checkpoint, or as soon after as it has changed a file.

        After a checkpoint that ends too soon it tries the next. At `give_up_at` it freezes them anywhere.
        """
        while time.time() < give_up_at:
            if unfinished := self.unfinished():
                time.sleep(max(0, unfinished[0].time + delay - time.time()))
                self.freeze()
                if self.are_writing():
                    return
                self.thaw()
                delay = 0
            time.sleep(0.001)
        self.freeze()

    def thaw_when_terminated(self) -> None:
        """Keeps a frozen write from ending before the TERM that is meant to interrupt it has come."""

        def still_waits(pid: int) -> bool:
            status = process_status(pid)
            is_stopped = status.get("State", "").startswith("T")
            return is_stopped and not int(status["ShdPnd"], 16) & 1 << (signal.SIGTERM - 1)

        pids = [line.pid for line in self.lines("starts")]
        wait_until(lambda: not any(map(still_waits, pids)))
        self.thaw()

    def _is_rank(self, pid: int) -> bool:
        """The pid of a rank that has ended may belong to another process by now."""
        try:
            return self.journal.samefile(f"/proc/{pid}/fd/1")
        except OSError:
            return False

    def _is_still(self, pid: int) -> bool:
        status = process_status(pid)
        return not self._is_rank(pid) or status.get("State", "T").startswith("T")
