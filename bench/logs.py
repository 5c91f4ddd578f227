"""Times one process's output on its way to the scheduler's disk, and other jobs' launches meanwhile."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from figures import Figure, conclude
from rivals import Payload
from testbed import find_muster, local_cluster

MEGABYTES, ROUNDS = 2000, 40
LINE = "step 1000 of 90000: the loss is 0.123456, the rate is 0.001, and a batch takes 12.3 ms"


def launch_ms(payload: Payload) -> float:
    time.sleep(0.03)
    start = payload.reset()
    subprocess.run([find_muster(), "run", "--", payload.script], check=True, capture_output=True, cwd="/")
    return (payload.await_runs(1)[0] - start) / 1e6


def disk_rate(scratch: Path) -> float:
    block = (LINE.encode() * 20_000)[:1_000_000]
    start = time.perf_counter()
    with (scratch / "plain").open("wb", buffering=0) as file:
        for _ in range(MEGABYTES // 4):
            file.write(block)
            os.fdatasync(file.fileno())
    return MEGABYTES // 4 / (time.perf_counter() - start)


def main() -> int:
    with local_cluster("--nodes", "2", config="log_quota: 8G\n") as scratch:
        payload = Payload(scratch)
        quiet = statistics.median(launch_ms(payload) for _ in range(ROUNDS))
        start = time.perf_counter()
        submit = ["muster", "submit", "--", "sh", "-c", f"yes '{LINE}' | head -c {MEGABYTES}MB"]
        job = subprocess.check_output(submit, text=True).strip()
        launches = []
        # A job has ended only when all its output is synced there.
        with subprocess.Popen(["muster", "wait", job]) as waiting:
            while waiting.poll() is None:
                launches.append(launch_ms(payload))
        rate = MEGABYTES / (time.perf_counter() - start)
        stored = sum(
            path.stat().st_blocks * 512 for path in (scratch / "cluster/scheduler/logs" / job).iterdir()
        )
        if waiting.returncode != 0 or stored < MEGABYTES * 1e6:
            sys.exit(f"only {stored} bytes were stored")
        disk = disk_rate(scratch)
    return conclude(
        "logs",
        [
            Figure("MB a second to the scheduler's disk", rate, "synced writes", disk, at_least=0.4),
            Figure("ms to launch meanwhile", statistics.median(launches), "when quiet", quiet, at_most=2),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
