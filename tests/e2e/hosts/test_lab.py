"""A training on hosts that share no files, from a project directory to the pulled model."""

import hashlib
import re
import sysconfig
from pathlib import Path

import pytest
import torch
from harness import DATA, EXAMPLES, FOREVER, eventually
from images import make_image, make_wheel
from lab import VENV


@pytest.mark.parametrize("kind", [pytest.param("processes", marks=pytest.mark.slow), "containers"])
def test_a_project_trains_loses_a_node_resumes_and_gives_its_model(multi_user_cluster, kind):
    lab = multi_user_cluster(3, config="node_timeout: 5s")
    user = lab.member("user1")
    user.write("train.py", (EXAMPLES / "fashion_mnist.py").read_text())
    # PyTorch is too large to install for each test, so this wheel points at the copy that every host has.
    packages = lab.dir / "venv" / Path(sysconfig.get_path("purelib")).relative_to(VENV)
    make_wheel(user.project / "wheels", "torchlink", {"torchlink.pth": f"{packages}\n"})
    user.write("requirements.txt", "--no-index\n--find-links wheels\ntorchlink\n")
    options = ["--nodes", 2, "--requirements", "requirements.txt", "-e", "OMP_NUM_THREADS=1"]
    if kind == "containers":
        make_image(user.project / "python.tar", python=True)
        options += ["--image", "python.tar", "--mount", f"{lab.dir}/venv:{lab.dir}/venv:ro", "--mount", DATA]
    # The first attempt cannot end, however slow the test is to kill it.
    job = user.submit(
        *options, sh=f"python train.py --epochs 1 --limit 30000; [ $MUSTER_ATTEMPT != 0 ] || {FOREVER}"
    )
    eventually(lambda: (shown := user.json("show", job))["checkpoint_tree"] or shown["exit_code"] is not None)
    assert [replica["node"] for replica in user.json("show", job)["replicas"]] == ["h0", "h1"]
    lab.power_off("h0")
    user("wait", job)

    shown = user.json("show", job)
    assert [replica["node"] for replica in shown["replicas"]] == ["h2", "h1"]
    assert shown["attempts"][0]["reason"] == "NODE_LOST"
    log = "\n".join(user.log(job))
    assert len(re.findall(r"resuming after step [1-9]", log)) == 2
    assert float(re.search(r"accuracy=(\S+)", log)[1]) > 0.8
    user("pull", job, "result")
    weights = torch.nn.utils.parameters_to_vector(torch.load(user.project / "result" / "model.pt").values())
    assert f"weights sha256:{hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16]}" in log


def test_a_stale_attempts_checkpoint_is_refused(multi_user_cluster):
    lab = multi_user_cluster(2, config="node_timeout: 2s")
    user = lab.member("user1")
    publish = "echo $MUSTER_ATTEMPT > $MUSTER_CHECKPOINT_DIR/c; muster checkpoint"
    # Told to stop when its node returns, the old attempt's stager still has this to send.
    late = """until [ -e /srv/go ]; do sleep 0.02; done
        cd $MUSTER_CHECKPOINT_DIR; echo stale > new; mv new c; touch /srv/tried"""
    job = user.submit(
        sh=f"{publish}; echo published $MUSTER_ATTEMPT; [ $MUSTER_ATTEMPT = 0 ] && {{ {late}; }}; {FOREVER}"
    )
    user.await_log(job, "published 0")
    lab.cut("h0")
    user.await_log(job, "published 1")
    (lab.srv / "go").touch()
    eventually((lab.srv / "tried").exists)
    lab.mend("h0")
    eventually(
        lambda: any("not that of the newest attempt" in line for line in user.log(job, "--attempt", 0))
    )
    user("pull", job, "--checkpoint", "got")
    assert (user.project / "got" / "c").read_text() == "1\n"
