"""Libraries that know Slurm, unmodified."""

import re
import subprocess

import pytest
from harness import BIN, PATIENCE, PROGRAMS, PYTHON, eventually


def test_submitit_runs_a_gang_an_array_and_a_requeue(muster):
    # submitit passes functions and results through its folder, which has to be on a shared path.
    env = muster.env | {"PATH": f"{BIN}/slurm:{muster.env['PATH']}"}
    ran = subprocess.run(
        [PYTHON, PROGRAMS / "submitit_driver.py"],
        cwd=muster.home,
        env=env,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert ran.stdout.splitlines() == [
        f"gang {[(rank, rank // 2, 4, '127.0.0.1') for rank in range(4)]}",
        "array 32 9 True 2_1",
        "requeued (2, '1')",
        "states ['COMPLETED', 'FAILED', 'CANCELLED']",
    ], ran.stderr


@pytest.mark.slow
def test_lightning_trains_on_two_hosts_and_requeues_itself(unshared_testbed):
    bed = unshared_testbed(2)
    # Through these links the ranks tell the test that they train.
    for rank in range(4):
        (bed.user.home / f"training{rank}").symlink_to(bed.user.outside(f"training{rank}"))
    script = bed.user.home / "job.sh"
    script.write_text(
        f"#!/bin/sh\n#SBATCH -N 2 --ntasks-per-node=2\nsrun {PYTHON} {PROGRAMS}/lightning_fit.py\n"
    )
    job = bed.muster("submit", script).stdout.strip()
    eventually(lambda: len(list(bed.dir.glob("training?"))) == 4 or bed.json("show", job)["ended_at"])
    subprocess.run([BIN / "slurm/scancel", "--signal=USR1", job], env=bed.env, check=True)
    waited = bed.muster("wait", job, check=False)
    bed.muster("pull", job, ".")
    output = bed.user.read(f"slurm-{job}.out")
    assert sorted(re.findall("rank . of 4 .*", output)) == [
        f"rank {rank} of 4 resumed=True slope=3.00" for rank in range(4)
    ], output
    assert (waited.returncode, bed.json("show", job)["attempt"]) == (0, 1)
