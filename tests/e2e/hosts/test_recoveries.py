"""What `show` says of a job's recoveries, and what a restart finds again."""

import math
import re
from datetime import datetime

import pytest
from harness import FOREVER, PYTHON, eventually

# It takes 1 s to write a checkpoint under another name, and 2 s from its start to its first step.
TRAINING = f"""
    trap 'sleep 0.5; exit 1' TERM
    sleep 2
    echo step=$MUSTER_ATTEMPT loss=0.5
    cd $MUSTER_CHECKPOINT_DIR
    [ $RANK$MUSTER_ATTEMPT = 00 ] && (head -c 20M /dev/urandom; sleep 1; echo) > draft && mv draft weights
    {FOREVER} & wait"""


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def test_a_recovery_is_split_into_parts_that_add_up_and_the_advice_follows_from_the_job(unshared_testbed):
    bed = unshared_testbed(3)
    user = bed.user
    job = user.submit("--nodes", 2, sh=TRAINING)
    eventually(lambda: (shown := user.json("show", job))["replicas"] and shown["replicas"][0]["save_ms"])
    eventually(lambda: user.json("show", job)["files"]["saved_at"])
    assert user.json("show", job)["save_advice"] is None
    bed.cut("h1")
    shown = eventually(
        lambda: (
            (shown := user.json("show", job))["recoveries"]
            and shown["recoveries"][0]["first_step_s"]
            and shown
        )
    )
    [parts] = shown["recoveries"]
    assert parts.pop("attempt") == 1
    assert parts["noticing_s"] == pytest.approx(2)
    assert parts["stopping_s"] >= 0.5
    assert parts["loading_s"] > 0
    assert parts["first_step_s"] >= 2
    [loss] = user.json("metrics", job, "loss")
    whole = seconds(loss["points"][-1]["time"]) - seconds(shown["attempts"][0]["failed_at"])
    assert sum(parts.values()) == pytest.approx(whole, abs=0.01)

    advice = shown["save_advice"]
    assert advice["save_s"] >= 1
    # One fault among three nodes, for a job on two.
    assert advice["fault_every_s"] >= 3 / 2 * whole
    assert advice["interval_s"] == pytest.approx(math.sqrt(2 * advice["save_s"] * advice["fault_every_s"]))
    text = user("show", job).stdout
    assert re.search(r"advice +save about every \d+\w+: a checkpoint takes", text)
    assert re.search(r"NOTICING .* FIRST STEP\nto attempt 1 +2.00s ", text)


def test_a_requeue_is_no_recovery(muster):
    job = muster.submit(sh=f"echo up; {FOREVER}")
    muster.await_log(job, "up")
    muster("requeue", job)
    eventually(lambda: (shown := muster.json("show", job))["attempt"] == 1 and shown["state"] == "RUNNING")
    assert muster.json("show", job)["recoveries"] == []


def test_restarts_after_progress_are_not_delayed(muster):
    script = "sleep 0.05; touch $MUSTER_CHECKPOINT_DIR/state; [ $MUSTER_ATTEMPT = 4 ]"
    job = muster.json("run", "--max-restarts", 4, "--", "sh", "-c", script)
    restarts = [event["message"] for event in job["events"] if event["kind"] == "RESTARTING"]
    assert [message.split(" because")[0] for message in restarts] == ["restarting"] * 4


@pytest.mark.slow
def test_a_restart_compiles_nothing_again(unshared):
    unshared.write(
        "train.py",
        """import os, torch
from torch._dynamo.utils import counters
torch.compile(lambda x: x.sin() + 1)(torch.ones(8))
print("hits", counters["inductor"]["fxgraph_cache_hit"])
os._exit(os.environ["MUSTER_ATTEMPT"] == "0")""",
    )
    unshared("run", "--max-restarts", 1, "--", PYTHON, "train.py", timeout=600)
    assert "hits 0" in unshared.log(1, "--raw", "--attempt", 0)
    assert "hits 1" in unshared.log(1, "--raw", "--attempt", 1)


def test_the_users_own_cache_directories_stand(muster):
    show = "echo ${TORCHINDUCTOR_CACHE_DIR#$MUSTER_CACHE_DIR} ${TRITON_CACHE_DIR#$MUSTER_CACHE_DIR}"
    assert muster.run(sh=show).stdout.split()[1:] == ["/torchinductor", "/triton"]
    own = {"TORCHINDUCTOR_CACHE_DIR": "mine", "TRITON_HOME": "/elsewhere"}
    assert muster.run(sh=show, env=own).stdout.split()[1:] == ["mine"]
