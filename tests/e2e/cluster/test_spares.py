"""Spares: nodes that a job holds ready, which preemptible jobs use meanwhile."""

from datetime import datetime

import pytest
from harness import FOREVER, eventually

# It saves whenever the file $SAVE appears.
TRAINING = f"""
    echo attempt $MUSTER_ATTEMPT on $MUSTER_NODE has $(cat state 2>/dev/null) $(cat set-up 2>/dev/null)
    while [ $MUSTER_NODE_RANK = 0 ] && sleep 0.05; do
        [ -e $SAVE ] && mv $SAVE state && muster checkpoint && echo saved $(cat state)
    done; {FOREVER}"""


def start(user, *options):
    options = ["-N", 2, "--gpus", 4, "--spares", 1, "-e", f"SAVE={user.outside('save')}", *options]
    job = user.submit(*options, sh=TRAINING)
    user.await_log(job, "attempt 0", 2)
    eventually(lambda: spares(user, job)[0]["prepared"])
    return job


def spares(user, job):
    return user.json("show", job)["spares"]


def nodes(user, job):
    return [replica["node"] for replica in user.json("show", job)["replicas"]]


def save(user, job, text):
    user.outside("draft").write_text(text)
    user.outside("draft").rename(user.outside("save"))
    eventually(lambda: any(f"saved {text}" in line for line in user.log(job, "--attempt", 0)))


@pytest.fixture
def three(user):
    user.up_unshared("--nodes", 3, "--cpus", 8, "--gpus", 4)
    return user


def test_a_spare_follows_the_saves_and_replaces_a_lost_host(unshared_testbed):
    bed = unshared_testbed(3)
    user = bed.user
    job = start(user, "--gpus", 0, "--setup", "echo rank$MUSTER_NODE_RANK > set-up")
    save(user, job, "first")
    eventually(lambda: [path.read_text() for path in bed.dir.glob("h2/replicas/*/user/stock/*")] == ["first"])
    bed.cut("h0")
    user.await_log(job, "attempt 1", 2)
    assert "[node-0] attempt 1 on h2 has first rank0" in user.log(job)
    assert [replica["in_place"] for replica in user.json("show", job)["replicas"]] == [True, True]
    assert spares(user, job) == []
    bed.mend("h0")
    eventually(lambda: [(spare["node"], spare["prepared"]) for spare in spares(user, job)] == [("h0", True)])
    bed.kill("scheduler")
    bed.start("scheduler")
    eventually(lambda: [(spare["node"], spare["prepared"]) for spare in spares(user, job)] == [("h0", True)])
    user("cancel", job)
    eventually(lambda: not list(bed.dir.glob("h*/replicas/*")))


def test_only_a_preemptible_job_gets_a_spare_and_it_gives_way(three):
    job = start(three)
    firm = three.submit("--gpus", 2, sh=FOREVER)
    borrower = three.submit("--gpus", 2, "--preemptible", sh=FOREVER)
    three("wait", "--until", "running", borrower)
    assert three.json("show", firm)["state"] == "PENDING"
    assert spares(three, job)[0]["borrowers"] == [borrower]
    assert f"node-2, prepared, lent to job {borrower}" in three("show", job).stdout
    three("node", "drain", "--evict", "node-1")
    three.await_log(job, "attempt 1 on node-2")
    assert three.json("show", borrower)["attempts"][0]["reason"] == "PREEMPTED"


def test_a_borrower_stays_when_the_owner_ends(three):
    job = start(three)
    borrower = three.submit("--gpus", 2, "--preemptible", sh=FOREVER)
    three("wait", "--until", "running", borrower)
    three("cancel", job)
    others = [three.submit("--gpus", 2, sh=FOREVER) for _ in range(5)]
    three("wait", "--until", "running", *others)
    gpus = [gpu for each in [borrower, *others] for gpu in three.json("show", each)["replicas"][0]["gpus"]]
    assert len(set(gpus)) == 12
    assert three.json("show", borrower)["attempt"] == 0


def test_a_drain_moves_the_job_at_its_next_save(three):
    job = start(three)
    three("node", "drain", "node-1")
    assert three.json("show", job)["state"] == "RUNNING"
    three.outside("draft").write_text("latest")
    three.outside("draft").rename(three.outside("save"))
    three.await_log(job, "attempt 1 on node-2 has latest")
    first = three.json("show", job)["attempts"][0]
    assert (first["reason"], first["message"]) == (
        "EVICTED",
        "it has saved, and moves off node-1, which is drained",
    )


def test_a_drained_spare_is_given_up(three):
    job = start(three)
    three("node", "drain", "--wait", "node-2")
    eventually(lambda: spares(three, job) == [])
    assert three.json("show", job)["attempt"] == 0


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (["-N", 3, "--spares", 1], "with its 1 spare"),
        (["-N", "1:2", "--spares", 1], "an elastic job"),
        (["--spares", 1, "--on-node-lost", "fail"], "no use for spares"),
        (["--spares", 1, "--nodelist", "node-0"], "no node for a spare"),
        (["--spares", 65], "64"),
    ],
)
def test_spares_that_cannot_be_had_or_used_are_refused(three, options, text):
    result = three("submit", *options, "--", "true", status=None)
    assert result.returncode != 0
    assert text in result.stderr


def test_the_owner_pays_for_what_it_has_not_lent_and_its_quota_counts_all(user):
    user.up_unshared(
        "--nodes", 4, "--gpus", 4, "--config", user.write("s.yaml", "projects: {a: {max_gpus: 12}, b: {}}")
    )
    job = start(user, "--project", "a")
    over = user.submit("--project", "a", "--gpus", 1, sh=FOREVER)
    eventually(lambda: user.json("show", over)["reason"] == "QUOTA")
    user("cancel", over)
    user.submit("--gpus", 4, sh=FOREVER)
    borrower = user.submit("--project", "b", "--gpus", 3, "--preemptible", sh="sleep 2")
    user("wait", borrower)
    user("cancel", job)
    user("wait", job, status=None)

    def held(each):
        attempt = user.json("show", each)["attempts"][0]
        return (
            datetime.fromisoformat(attempt["ended_at"]) - datetime.fromisoformat(attempt["placed_at"])
        ).total_seconds()

    def charged(project):
        return 3600 * user.json("usage", "--project", project)[0]["gpu_hours"]

    assert charged("b") == pytest.approx(3 * held(borrower), abs=0.05)
    assert charged("a") == pytest.approx(12 * held(job) - 3 * held(borrower), abs=0.1)
