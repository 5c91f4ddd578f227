"""For code that runs in a job."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from typing import SupportsFloat

from muster import _runner
from muster.errors import MusterError


def checkpoint() -> None:
    """Saves this replica's files at once, and returns when the scheduler has them all.

    On a shared path it only notes the time, for preemption. Outside a job it does nothing.
    """
    if not os.environ.get("MUSTER_REPLICA_DIR"):
        return
    ran = subprocess.run(["muster", "checkpoint"], capture_output=True, text=True)
    if ran.returncode != 0:
        raise MusterError(ran.stderr.strip().removeprefix("error: "))


def report(metrics: Mapping[str, SupportsFloat] | None = None, /, **more: SupportsFloat) -> None:
    """Reports metrics, by printing a line of JSON or adding it to the job's metrics file."""
    _runner.report({name: float(value) for name, value in {**(metrics or {}), **more}.items()})
