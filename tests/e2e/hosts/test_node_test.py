"""`muster node test`, and a rehearsal of the checks for real GPUs."""

import re
import signal
import subprocess

import pytest
from gpu_hosts import python_with_cuda
from harness import BIN, FOREVER, PATIENCE, PYTHON, ROOT, Gpus, eventually


def test_simulated_gpus_and_every_link_are_measured(user):
    user.up_unshared("--nodes", 3, "--cpus", 4, "--gpus", 2)
    test = user.query("node", "test", status=None)
    found = [(each["test"], each["node"], each["from_node"]) for each in test["measurements"]]
    nodes = [f"node-{number}" for number in range(3)]
    assert sorted(found, key=str) == sorted(
        [("gpu", node, None) for node in nodes] * 2
        + [("copy", node, node) for node in nodes] * 2
        + [("link", node, other) for node in nodes for other in nodes if other != node],
        key=str,
    )
    assert all(each["speed"] > 0 and each["error"] is None for each in test["measurements"])


def test_what_cannot_be_tested_is_a_problem_and_an_interrupt_leaves_no_job(muster):
    muster("node", "drain", "node-1")
    told = muster("node", "test", "node-[0-1]", "--python", "/usr/bin/absent", status=1).stdout
    assert "node-1: it is not tested, as it is drained" in told
    assert re.search("node-0: the test of the node did not finish.*\n.*--python", told)
    assert "no node 'absent'" in muster("node", "test", "absent", status=1).stderr
    muster.submit("--nodelist", "node-2", "--gpus", 1, sh=FOREVER)
    waiting = muster.start("node", "test", "node-2")
    eventually(lambda: len(muster.json("queue")) == 2)
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait(PATIENCE) != 0
    assert len(muster.json("queue")) == 1


def test_silence_a_refusal_and_a_node_that_leaves_service_are_problems(user):
    config = user.write("s.yaml", "queues: {default: {nodes: node-0}, all: {max_time: 5m}}")
    user("up", "--nodes", 2, "--gpus", 1, "--config", config)
    told = user("node", "test", "--python", "/bin/true", status=1).stdout
    assert "node-0: job 1 has reported 0 of its 1 measurement" in told
    assert "node-1: a job of the test was refused" in told
    user.submit("--queue", "all", "--nodelist", "node-1", "--gpus", 1, sh=FOREVER)
    waiting = user.start("node", "test", "node-1", "--queue", "all", "--time", "5m", text=True)
    eventually(lambda: len(user.json("queue")) == 2)
    user("node", "drain", "node-1")
    assert "node-1: the test of the node could not start" in waiting.communicate(timeout=PATIENCE)[0]


@pytest.mark.slow
def test_a_gpu_that_is_wrong_or_slow_is_named_and_each_rail_is_measured(user):
    gpus = Gpus(user.home / "gpus", 6)
    gpus.set(1, flips=1)
    gpus.set(4, slow=1)
    user.env |= gpus.env
    user("up", "--nodes", 3, "--cpus", 4)
    test = user.query("node", "test", "--python", python_with_cuda(user), status=1)
    messages = [each["message"] for each in test["findings"]]
    assert "GPU 1 of node-0 failed: it multiplies matrices wrongly" in messages
    assert any(re.fullmatch("GPU 0 of node-2 is slow: .* TFLOPS is usual", text) for text in messages), (
        messages
    )
    links = [each for each in test["measurements"] if each["test"] == "link"]
    assert [each["error"] for each in links] == [None] * 4, messages
    assert sorted(each["from_gpu"][-1] + each["gpu"][-1] for each in links) == ["24", "35", "42", "53"]


@pytest.mark.slow
def test_a_slow_node_and_a_cut_link_are_named(unshared_testbed):
    bed = unshared_testbed(4)

    def within(host, command):
        subprocess.run(["ip", "netns", "exec", bed.namespace(host), *command.split()], check=True)

    addresses = {node["name"]: node["address"] for node in bed.json("nodes")}
    within("h3", "tc qdisc add dev eth3 root tbf rate 20mbit burst 32kbit latency 100ms")
    within("h1", f"ip route add blackhole {addresses['h2']}")
    messages = [each["message"] for each in bed.user.query("node", "test", status=1, timeout=600)["findings"]]
    assert any(text.startswith("each link of h3 to another node is slow") for text in messages), messages
    assert any(text.startswith("the link between h1 and h2 failed") for text in messages), messages


@pytest.mark.slow
def test_the_checks_for_real_gpus_pass_on_the_stand_ins(user):
    gpus = Gpus(user.home / "gpus", 2, busy=0)
    listing = "".join(f"echo '{gpus.uuid(card)}, NVIDIA A100-SXM4-80GB, 81920, 999.1'\n" for card in range(2))
    user.write("bin/nvidia-smi", f"#!/bin/sh\n{listing}").chmod(0o755)
    options = ["--muster", BIN / "muster", "--python", python_with_cuda(user), "--patience", PATIENCE]
    env = gpus.env | {"PATH": f"{user.home}/bin:{user.env['PATH']}"}
    report = user(ROOT / "tests/gpu/check_gpus.py", *options, program=PYTHON, env=env, timeout=900).stdout
    assert len(re.findall("^(ok|skipped) ", report, re.MULTILINE)) == 15, report
    assert "PyTorch was capped" in report
