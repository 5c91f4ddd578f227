"""Times 100 submissions while one job runs `yes` for 30 s, beside 100 on the idle cluster."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from testbed import local_cluster

SECONDS = 30
JOBS = 100


def muster(*args: str) -> str:
    return subprocess.run(["muster", *args], check=True, capture_output=True, text=True).stdout


def median_submit_ms() -> float:
    times = []
    for _ in range(JOBS):
        time.sleep(SECONDS / JOBS)
        start = time.perf_counter()
        muster("submit", "--", "true")
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def peak_mib(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def main() -> int:
    with local_cluster("--nodes", "2") as scratch:
        cluster = json.loads(muster("up", "--json"))
        idle = median_submit_ms()
        job = muster("submit", "--", "yes").strip()
        busy = median_submit_ms()
        undisturbed = json.loads(muster("show", "--json", job))["attempt"] == 0
        log = (
            sum(path.stat().st_blocks for path in (scratch / "cluster/scheduler/logs" / job).iterdir()) >> 11
        )
        memory = peak_mib(cluster["scheduler"]["pid"])
    met = busy <= 2 * idle and undisturbed
    print(f"Median submit, in ms: idle {idle:.1f}, beside `yes` {busy:.1f}")
    print(f"its log takes {log} MiB; the scheduler's memory peaked at {memory} MiB")
    print(f"ratio {busy / idle:.2f}, target 2: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
