"""Fills the queue with jobs that wait for a full cluster, beside Slurm. It needs root."""

import statistics
import subprocess
import sys
import time

from figures import Figure, conclude
from load import scheduler_pid, submit_many
from rivals import CPUS, rivals, run_all, time_ms
from testbed import find_muster, memory_mib, wait_until

JOBS, MANY_JOBS, ROUNDS = 10_000, 100_000, 21
SLURM_CLIENTS = 8


def main() -> int:
    with rivals(1) as both:
        muster, script = find_muster(), both.payload.script
        sbatch = ["/usr/bin/sbatch", "-o/dev/null"]
        run_all(
            [[muster, "submit", "-c", CPUS, "--", "sleep", 3600], [*sbatch, "-c", CPUS, "--wrap=sleep 3600"]],
            1,
        )
        wait_until(lambda: both.slurm.run("squeue", "-ht", "running").stdout)
        start = time.perf_counter()
        run_all([[*sbatch, script]] * JOBS, SLURM_CLIENTS)
        slurm_rate = JOBS / (time.perf_counter() - start)
        spec = {"roles": [{"command": [str(script)], "chdir": str(both.scratch)}], "dir": str(both.scratch)}
        rate = submit_many(JOBS, spec).rate
        for listing in [[str(muster), "queue"], ["/usr/bin/squeue"]]:
            if subprocess.check_output(listing).count(b"\n") != JOBS + 2:
                sys.exit(f"{listing} does not list all jobs")
        rounds = [(time_ms([muster, "queue"]), time_ms(["/usr/bin/squeue"])) for _ in range(ROUNDS)]
        queue, squeue = map(statistics.median, zip(*rounds, strict=True))
        memory, slurm_memory = memory_mib(scheduler_pid()), memory_mib(both.slurm.daemons["slurmctld"].pid)
        json_rate = submit_many(MANY_JOBS - JOBS - 1, spec, as_json=True).rate
        more_memory = memory_mib(scheduler_pid())
    least = min(5000 / slurm_rate, 20)
    return conclude(
        "backlog",
        [
            Figure(f"submissions a second, up to {JOBS:,}", rate, "sbatch", slurm_rate, at_least=least),
            Figure(f"the same in JSON, up to {MANY_JOBS:,}", json_rate, "sbatch", slurm_rate, at_least=40),
            Figure(f"ms to list {JOBS:,} waiting jobs", queue, "squeue", squeue, at_most=1 / 3),
            Figure(f"MiB of memory with {JOBS:,} waiting", memory, "slurmctld", slurm_memory, at_most=1),
            Figure(
                f"MiB with {MANY_JOBS:,}", more_memory, f"slurmctld with {JOBS:,}", slurm_memory, at_most=10
            ),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
