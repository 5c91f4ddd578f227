"""Times the consoles with 500 nodes and 10,000 jobs, and with a log of a million lines.

A time runs from a key or a change of address until the page is on the screen, and so includes the
scheduler's answer.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from harness import Terminal, User
from load import StandIns, submit_many
from screens import chromium, open_page
from testbed import local_cluster

NODES, JOBS, ROUNDS = 500, 10_000, 15
TARGET_MS = 200
# It resolves with the first frame that has the element.
VISIT = """([hash, selector, text]) => new Promise((resolve) => {
  const start = performance.now();
  location.hash = hash;
  const look = () => [...document.querySelectorAll(selector)].some((each) => each.textContent.includes(text))
    ? setTimeout(() => resolve(performance.now() - start)) : requestAnimationFrame(look);
  requestAnimationFrame(look);
})"""


def medians(visits: dict[str, Callable[[], float]]) -> dict[str, float]:
    rounds = [[visit() for visit in visits.values()] for _ in range(ROUNDS)]
    return dict(zip(visits, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def time_top(user: Any, job: str) -> dict[str, float]:  # noqa: ANN401
    top = Terminal(user, "top", "--view", "experiments", rows=50, columns=160)
    top.type("", until="no experiments")

    def timed(action: Callable[[], object]) -> Callable[[], float]:
        def visit() -> float:
            top.type("4", until="no experiments")
            start = time.perf_counter()
            action()
            return 1000 * (time.perf_counter() - start)

        return visit

    top.type("1", until="REASON")
    times = medians(
        {
            "overview": timed(lambda: top.type("1", until="REASON")),
            "jobs": timed(lambda: top.type("2", until="REASON")),
            "nodes": timed(lambda: top.type("3", until="USERS")),
        }
    )
    top.type("q")
    start = time.perf_counter()
    assert "1000000" in user("top", "--once", job).stdout
    return times | {"long log": 1000 * (time.perf_counter() - start)}


def time_web(user: Any, job: str) -> dict[str, float]:  # noqa: ANN401
    with chromium() as browser:
        page = open_page(browser, user("web").stdout.strip())
        page.wait_for_selector(".tile")

        def visit(*where: str) -> Callable[[], float]:
            def timed() -> float:
                page.evaluate(VISIT, ["#/experiments", "main .empty", "no experiments"])
                return float(page.evaluate(VISIT, where))

            return timed

        return medians(
            {
                "overview": visit("#/", ".tile", ""),
                "jobs": visit("#/jobs", "tbody", ""),
                "nodes": visit("#/nodes", "tbody", ""),
                "long log": visit(f"#/jobs/{job}", "#log", "1000000"),
            }
        )


def main() -> int:
    with local_cluster() as scratch:
        user = User(scratch)
        user("wait", job := user.submit(sh="seq 1000000"))
        with StandIns(NODES):
            submit_many(JOBS, {"roles": [{"command": ["sleep"], "gpus": 2}], "time_limit_s": 3600})
            while user.json("top")["running_jobs"] < 4 * NODES:
                time.sleep(0.5)
            times = {"muster top": time_top(user, job), "web console": time_web(user, job)}
            user("cancel", "--all")
    print(f"Median of {ROUNDS}, in ms, with {NODES} nodes and {JOBS} jobs; the target is {TARGET_MS}")
    for console, pages in times.items():
        print(f"{console:13}" + "".join(f"{name} {taken:<6.0f}" for name, taken in pages.items()))
    return 0 if max(max(pages.values()) for pages in times.values()) < TARGET_MS else 1


if __name__ == "__main__":
    sys.exit(main())
