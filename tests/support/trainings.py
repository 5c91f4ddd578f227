"""Runs one of four unmodified trainings in a lab, interrupts it, and judges each restart and the result."""

import dataclasses
import enum
import hashlib
import json
import math
import random
import shutil
import signal
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from harness import PROGRAMS
from ranks import RANKS, Ranks
from testbed import wait_until

HOSTS = 3
LAB_CONFIG = "node_timeout: 4s\nmax_drained_percent: 0\nmax_relocations: 1000\n"
SHARED_CONFIG = "shared_paths: [/srv]\n"
# Muster saves when no file has changed for this many seconds.
QUIET = 2.0
# The seconds between two checkpoints.
PAUSE = 4.0
# A training with fewer steps left could end before its next interruption.
SPARE_STEPS = 15
ENDED = ("SUCCEEDED", "FAILED", "CANCELLED")


@dataclasses.dataclass(frozen=True)
class Program:
    name: str
    # The file that has the final weights.
    weights: str
    # A pattern for the file that a checkpoint gets last.
    last_file: str


TRAININGS = {
    program.name: program
    for program in [
        Program("transformers", "out/model.safetensors", "out/checkpoint-*/trainer_state.json"),
        Program("lightning", "checkpoints/last.ckpt", "checkpoints/last.ckpt"),
        Program("sharded", "final.pt", "checkpoints/step-*/.metadata"),
        Program("loop", "model.pt", "model.pt"),
    ]
}


class Way(enum.Enum):
    KILL = "killed rank"
    REQUEUE = "requeue"
    PREEMPTION = "preemption"
    # Only a waiting job can be given a limit, so this way must follow a requeue.
    TIME_LIMIT = "time limit"
    LOST_NODE = "lost node"


class Outcome(enum.Enum):
    NEWEST = "from newest"
    PREVIOUS = "from previous"
    WENT_BACK = "went back"
    WRONG = "wrong"


@dataclasses.dataclass
class Interruption:
    way: Way
    aims_at_write: bool
    hit_write: bool = False
    # The newest checkpoint that was finished at that moment, and the oldest that the restart may use.
    newest: int = 0
    oldest_allowed: int = 0
    # Whether the attempt had yet to add a checkpoint, so that Muster may take its files for torn.
    may_go_back: bool = False
    resumed_from: int | None = None
    outcome: Outcome = Outcome.WRONG


class MissError(Exception):
    """Muster did something that its design does not allow."""


def hash_weights(path: Path) -> str:
    if path.suffix == ".safetensors":
        tensors = safetensors.torch.load_file(path)
    else:
        tensors = torch.load(path)["state_dict"]
    return hashlib.sha256(b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors))).hexdigest()


class Run:
    """One training from its first step to its last, through any number of attempts and jobs.

    A checkpoint must survive once it has been finished for QUIET + `margin` seconds. With an infinite
    margin no verdict depends on timing. Methods raise MissError at the first miss.
    """

    def __init__(
        self,
        lab: Any,
        program: Program,
        steps: int,
        *,
        shared: bool = False,
        torchrun: bool = False,
        margin: float = math.inf,
        seed: float = 0,
    ) -> None:
        self.lab, self.program, self.steps = lab, program, steps
        self.shared, self.torchrun, self.margin = shared, torchrun, margin
        self.chance = random.Random(seed)
        self.user = lab.member("user1")
        self.jobs: list[str] = []
        self.interruptions: list[Interruption] = []
        # The attempt of the newest job that is training, or is expected to train next.
        self.attempt = 0
        self.start_step = 0
        self.startup_seconds = 0.0
        self.write_seconds: list[float] = []
        self.failed_attempts = 0
        self.times_gone_back = 0
        self._make_project()

    def start(self, pause: float = PAUSE) -> None:
        self._set_pause(pause)
        self._submit()
        self._await_training()

    def await_saved_checkpoint(self) -> None:
        wait_until(lambda: any(self._pull(check=False).glob(self.program.last_file)), pause=0.5)

    def interrupt(self, plan: list[Interruption]) -> None:
        """Carries out the plan, or as much as fits before the last step. Later steps have no pause."""
        for interruption, following in zip(plan, [*plan[1:], None], strict=True):
            # A time limit that has been set will come in any case.
            if self.start_step > self.steps - SPARE_STEPS and interruption.way is not Way.TIME_LIMIT:
                return
            self._freeze_for(interruption)
            self.interruptions.append(interruption)
            if following is None:
                self._set_pause(0)
            self._strike(interruption.way, limit_next=bool(following and following.way is Way.TIME_LIMIT))
            if self._await_training():
                self._judge_restart()

    def finish(self) -> str:
        """Waits for the end, and returns a hash of the weights that `muster pull` brings."""
        self.user("wait", self.job, status=None, timeout=600)
        shown = self._show()
        if shown["state"] != "SUCCEEDED" or shown["attempt"] != self.attempt:
            raise MissError(f"it ended {shown['state']} in attempt {shown['attempt']}: {shown['message']}")
        pulled = self._pull()
        if not (pulled / self.program.weights).is_file():
            raise MissError(f"pull did not bring {self.program.weights}")
        if self.program.name == "lightning":
            self._check_best_model(pulled)
        return hash_weights(pulled / self.program.weights)

    def keep_details(self, directory: Path) -> None:
        shutil.copytree(self.notes, directory, ignore=shutil.ignore_patterns("pulled", "project"))
        (directory / "interruptions.txt").write_text("".join(f"{each}\n" for each in self.interruptions))
        for job in self.jobs:
            shown = self.user.json("show", job)
            (directory / f"show-{job}.json").write_text(json.dumps(shown, indent=2))
            for attempt in range(shown["attempt"] + 1):
                log = self.user("logs", job, "--timestamps", "--attempt", attempt, status=None)
                (directory / f"log-{job}-{attempt}").write_text(log.stdout + log.stderr)
        for path in self.lab.dir.glob("*.log"):
            shutil.copy(path, directory)

    def remove(self) -> None:
        for job in self.jobs:
            self.user("cancel", job, status=None)
            self.user("wait", job, status=None)
            self.user("rm", job, status=None)
        shutil.rmtree(self.notes)

    @property
    def job(self) -> str:
        return self.jobs[-1]

    @property
    def ranks(self) -> Ranks:
        return Ranks(self.notes / f"journal-{self.job}-{self.attempt}", self.program.last_file)

    def _show(self) -> Any:
        return self.user.json("show", self.job)

    def _make_project(self) -> None:
        # Every host sees /srv, so the journals go there. The training's own files do only if `shared`.
        self.notes = Path(tempfile.mkdtemp(prefix="run-", dir=self.lab.srv))
        self.notes_on_hosts = f"/srv/{self.notes.name}"
        if self.shared:
            self.project, self.user.cwd = self.notes / "project", f"{self.notes_on_hosts}/project"
        else:
            self.project = self.user.project / self.notes.name
            self.user.cwd += f"/{self.notes.name}"
        self.project.mkdir()
        for name in ["resumable.py", f"resumable_{self.program.name}.py"]:
            shutil.copy(PROGRAMS / name, self.project)
        # As in most projects, git ignores the very files that must come back.
        (self.project / ".gitignore").write_text("out/\ncheckpoints/\nlogs/\n*.pt\n")
        owner = self.user.project.stat().st_uid
        for path in [self.notes, self.project, *self.project.iterdir()]:
            shutil.chown(path, owner, owner)

    def _set_pause(self, seconds: float) -> None:
        """It takes effect in the next attempt."""
        (self.notes / "pause").write_text(str(seconds))

    def _submit(self, *options: object) -> None:
        launcher = "-m torch.distributed.run" if self.torchrun else ""
        # Imports keep every core of a small machine busy, and must not starve Muster's daemons.
        command = f"""exec nice {self.lab.dir}/venv/bin/python {launcher} resumable_{self.program.name}.py \
            --steps {self.steps} --pause $(cat {self.notes_on_hosts}/pause) \
            >> {self.notes_on_hosts}/journal-$MUSTER_JOB_ID-$MUSTER_ATTEMPT"""
        options += ("--nodes=2", "--preemptible", "--max-restarts=100", "--grace=10s")
        options += ("--env=HF_HUB_OFFLINE=1", "--env=HF_HUB_DISABLE_TELEMETRY=1")
        self.jobs.append(self.user.submit("--name", self.program.name, *options, sh=command))
        self.attempt = 0

    def _await_training(self) -> bool:
        """Waits until both ranks have loaded their checkpoint. False if the time limit came first."""
        began, expected = time.time(), self.attempt
        shown: dict[str, Any] = {}

        def is_decided() -> bool:
            shown.update(self._show())
            self.attempt = max(expected, shown["attempt"])
            return self.ranks.have_started() or shown["state"] in ENDED or self.attempt > expected + 1

        wait_until(is_decided, pause=0.3)
        self.failed_attempts += self.attempt - expected
        if self.failed_attempts > 1:
            raise MissError(f"{self.failed_attempts} attempts in a row failed")
        if not self.ranks.have_started():
            if shown["reason"] == "TIME_LIMIT":
                return False
            raise MissError(f"it ended {shown['state']} before it trained: {shown['message']}")
        steps = {line.step for line in self.ranks.lines("starts")}
        if len(steps) > 1:
            raise MissError(f"the ranks resumed from different steps: {sorted(steps)}")
        self.start_step = steps.pop()
        if self.attempt == expected:
            self.startup_seconds = time.time() - began
        return True

    def _freeze_for(self, interruption: Interruption) -> None:
        """Freezes the ranks at a random moment, and notes what a restart from that moment must have."""
        ranks = self.ranks
        if interruption.way is Way.TIME_LIMIT:
            # The limit cannot be moved, so a write is hit by freezing the last one before it.
            latest = self._time_limit_at() - 0.2
            earliest = latest - PAUSE - 0.5 if interruption.aims_at_write else latest
        else:
            earliest = time.time() + self.chance.uniform(
                0, (1.7 if interruption.aims_at_write else 2.2) * PAUSE
            )
            latest = earliest + 3.5 * PAUSE
        time.sleep(max(0, earliest - time.time()))
        if interruption.aims_at_write:
            self.write_seconds += ranks.write_durations()
            ranks.freeze_in_write(self.chance.uniform(0, min(self.write_seconds, default=0)), latest)
        else:
            ranks.freeze()
        moment = min(time.time(), latest)
        saved = ranks.newest_checkpoint(before=moment - QUIET - self.margin)
        interruption.hit_write = ranks.are_writing()
        interruption.newest = max(self.start_step, ranks.newest_checkpoint(before=moment))
        interruption.oldest_allowed = max(self.start_step, saved)
        interruption.may_go_back = not saved
        if self.interruptions and (earlier := self.interruptions[-1]).resumed_from is None:
            # The limit came during the imports, so the files are still those of the earlier interruption.
            interruption.newest, interruption.oldest_allowed = earlier.newest, earlier.oldest_allowed
            interruption.may_go_back = earlier.may_go_back

    def _time_limit_at(self) -> float:
        shown = self._show()
        started = datetime.fromisoformat(shown["attempts"][-1]["steps"][0]["started_at"])
        return started.timestamp() + float(shown["spec"]["time_limit_s"])

    def _strike(self, way: Way, limit_next: bool) -> None:
        """Interrupts the frozen ranks, and returns when the next attempt is on its way."""
        victim = self.chance.choice(RANKS)
        if way is Way.LOST_NODE:
            host = self._show()["replicas"][victim]["node"]
            self.lab.power_off(host)
            self.ranks.send(signal.SIGCONT, (1 - victim,))
            self._await_next_attempt("NODE_LOST")
            self.lab.start(host)
        elif way is Way.KILL:
            self.ranks.send(signal.SIGKILL, (victim,))
            self.ranks.thaw_when_terminated()
            self._await_next_attempt("SIGNAL", "EXIT_CODE")
        elif way is Way.PREEMPTION:
            self.user("submit", "--nodes", HOSTS, "--cpus", 8, "--no-sync", "--chdir", "/", "--", "true")
            self.ranks.thaw_when_terminated()
            self._await_next_attempt("PREEMPTED")
        elif way is Way.REQUEUE:
            self._requeue(limit_next)
        else:
            self.ranks.thaw_when_terminated()
            self._await_attempt_end("TIME_LIMIT")
            self.user("wait", self.job, status=None)
            # On a shared disk the new job finds the files where they are.
            self._submit(*(["--resume-from", self.job] if not self.shared and self._has_save() else []))

    def _has_save(self) -> bool:
        """A job without one cannot be resumed. The next restart is judged all the same."""
        probe = self.user("submit", "--hold", "--resume-from", self.job, "--", "true", status=None)
        if probe.returncode == 0:
            self.user("rm", probe.stdout.strip())
        return "has published no checkpoint" not in probe.stderr

    def _requeue(self, limit_next: bool) -> None:
        self.user("requeue", *(["--hold"] if limit_next else []), self.job)
        self.ranks.thaw_when_terminated()
        self._await_next_attempt("REQUEUED")
        if limit_next:
            seconds = math.ceil(self.startup_seconds + self.chance.uniform(1, 3) * PAUSE)
            self.user("update", "--time", f"{seconds}s", self.job)
            self.user("release", self.job)

    def _await_attempt_end(self, *reasons: str) -> None:
        wait_until(lambda: self._show()["attempts"][self.attempt]["phase"] == "ENDED", pause=0.2)
        ended = self._show()["attempts"][self.attempt]
        if ended["reason"] not in reasons:
            raise MissError(f"an attempt ended with {ended['reason']}, not {reasons[0]}: {ended['message']}")

    def _await_next_attempt(self, *reasons: str) -> None:
        self._await_attempt_end(*reasons)
        self.attempt += 1

    def _judge_restart(self) -> None:
        events = [event for job in self.jobs for event in self.user.json("show", job)["events"]]
        total = sum("going back" in event["message"] for event in events)
        gone_back, self.times_gone_back = total - self.times_gone_back, total
        failed, self.failed_attempts = self.failed_attempts, 0
        unjudged = [each for each in self.interruptions if each.resumed_from is None]
        for interruption in unjudged:
            interruption.resumed_from = self.start_step
        last = unjudged[-1]
        # An attempt that is interrupted before its first checkpoint looks like one that met a torn one.
        allowed = last.oldest_allowed - bool(gone_back and not failed and last.may_go_back)
        if self.start_step < allowed:
            raise MissError(
                f"a {last.way.value} set it back to step {self.start_step}, but {allowed} was safe"
            )
        if failed > gone_back:
            raise MissError(f"after a {last.way.value}, an attempt failed and no event says 'going back'")
        if gone_back > 1:
            raise MissError(f"after a {last.way.value}, Muster went back {gone_back} times")
        for interruption in unjudged:
            if gone_back:
                interruption.outcome = Outcome.WENT_BACK
            else:
                interruption.outcome = Outcome.NEWEST if self.start_step >= last.newest else Outcome.PREVIOUS

    def _pull(self, check: bool = True) -> Path:
        if self.shared:
            return self.project
        shutil.rmtree(self.notes / "pulled", ignore_errors=True)
        result = self.user("pull", self.job, f"{self.notes_on_hosts}/pulled", status=None)
        if check and result.returncode != 0:
            raise MissError(f"pull failed: {result.stderr.strip()}")
        return self.notes / "pulled"

    def _check_best_model(self, pulled: Path) -> None:
        if not (pulled / "best.txt").is_file():
            raise MissError("pull did not bring best.txt")
        best = Path((pulled / "best.txt").read_text())
        if not best.is_relative_to(self.user.cwd) or not (pulled / best.relative_to(self.user.cwd)).is_file():
            raise MissError(f"pull did not bring Lightning's best model, {best}")


def undisturbed_weights(lab: Any, program: Program, steps: int, shared: bool = False) -> str:
    run = Run(lab, program, steps, shared=shared)
    run.start(pause=0)
    weights = run.finish()
    run.remove()
    return weights
