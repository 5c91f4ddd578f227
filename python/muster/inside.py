"""For code that runs in a job."""

import os
import subprocess

from muster.errors import MusterError


def checkpoint() -> None:
    """Publishes this replica's MUSTER_CHECKPOINT_DIR, and returns when the scheduler has it all.

    On a shared path, and outside a job, there is nothing to do.
    """
    replica = os.environ.get("MUSTER_REPLICA_DIR")
    if not replica or not os.environ["MUSTER_CHECKPOINT_DIR"].startswith(replica + "/"):
        return
    ran = subprocess.run(["muster", "checkpoint"], capture_output=True, text=True)
    if ran.returncode != 0:
        raise MusterError(ran.stderr.strip().removeprefix("error: "))
