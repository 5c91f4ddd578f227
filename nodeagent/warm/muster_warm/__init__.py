"""Warm starts: a job's next Python process waits with the installed modules of the last one imported.

Each process of the job records its imports in a profile (recorder). The supervisor starts the same command a
second time, as a waiter, which imports what the profile lists and then waits (waiter, preloader). Once it is
released it runs the program, and checks that the program reaches each import as before (follower). torchrun
starts and releases the waiters of its own workers (workers).

This package runs before the user's program, in any Python from 3.8 on. It imports nothing that Python has not
loaded by then, or that is written in Python: that would hide a user's module of the same name.
"""

from __future__ import annotations

import os
import sys

from . import follower, recorder, waiter, workers
from .launch import HOOK_DIR, WAITING, Launch
from .patches import Patches


def start() -> None:
    """Returns when the program is to run. In a waiter, MUSTER_WAITING stays set until then."""
    launch = Launch()
    sys.path[:] = [path for path in sys.path if path != HOOK_DIR]
    launch.hide_hook()
    _run_hidden_sitecustomize()
    if not launch.profile:
        return
    launch.variables = dict(os.environ)
    children, patches = workers.Workers(launch), Patches()
    preloaded = waiter.wait(launch, children, patches) if WAITING in os.environ else []
    follower.Follower(launch, preloaded).install()
    recorder.Recorder(launch, preloaded, children, patches).install()


def _run_hidden_sitecustomize() -> None:
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except Exception as error:
        if getattr(error, "name", None) != "sitecustomize":
            sys.stderr.write(f"Error in sitecustomize: {error!r}\n")
    sys.modules.setdefault("sitecustomize", own)
