"""Real PyTorch gangs, on hosts whose names their peers cannot use."""

import functools
import http.server
import os
import re
import threading
from pathlib import Path

import pytest
from harness import DATA, EXAMPLES, FOREVER, PYTHON

ALL_REDUCE = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print(f"sum {int(total)} via {os.environ['MASTER_ADDR']}")
dist.destroy_process_group()
"""


def occupy_local_node(user, *options):
    """Starts a cluster whose own node is taken, so that jobs go to the agents that join."""
    url = user.json("up", "--unshared", "--cpus", 1, *options)["scheduler"]["url"]
    user.submit(sh=FOREVER)
    return url


@pytest.mark.parametrize(
    ("command", "ranks"),
    [("-- python", 2), ("-- torchrun", 2), ("--procs 2 -- python", 4), ("--gpus 2 -- torchrun", 4)],
)
def test_ranks_meet_at_the_advertised_address(user, join, command, ranks):
    url = occupy_local_node(user)
    for number in (2, 3):
        agent = join(
            f"n{number}.invalid", url, address=f"127.0.0.{number}", cpus=2, gpus=2, simulate_gpus=True
        )
        assert agent.word == "ready"
    user.enter_project()
    user.write("train.py", ALL_REDUCE)
    output = user("run", "--nodes", 2, *command.split(), "train.py").stdout
    assert output.count(f"sum {sum(range(ranks + 1))} via 127.0.0.2") == ranks


@pytest.mark.parametrize("launcher", [pytest.param("python", marks=pytest.mark.slow), "torchrun"])
def test_training_across_namespaces_ends_with_equal_weights(unshared_testbed, launcher):
    bed = unshared_testbed(3)
    script = [EXAMPLES / "fashion_mnist.py", "--limit", 3000, "--batch-size", 20, "--data", DATA]
    output = bed.muster("run", "--nodes", 3, "--", Path(PYTHON).parent / launcher, *script).stdout
    digests = re.findall(r"weights (\S+)", output)
    assert len(digests) == 3
    assert len(set(digests)) == 1
    assert float(re.search(r"accuracy=(\S+)", output)[1]) > 0.6
    job = bed.json("show", 1)
    assert [replica["address"] for replica in job["replicas"]] == ["10.77.0.10", "10.77.0.11", "10.77.0.12"]
    bed.muster("pull", 1)
    assert os.listdir(bed.user.home / "output-1") == ["model.pt"]


def test_each_rank_is_told_its_own_interface_unless_the_job_names_one(unshared_testbed):
    bed = unshared_testbed(2)
    script = [
        "--",
        "sh",
        "-c",
        "! getent hosts $(uname -n) && echo $(uname -n) $GLOO_SOCKET_IFNAME $NCCL_SOCKET_IFNAME",
    ]
    assert sorted(bed.muster("run", "--nodes", 2, *script).stdout.splitlines()) == [
        "[node-0] h0.invalid eth0 =eth0",
        "[node-1] h1.invalid eth1 =eth1",
    ]
    bed.env["GLOO_SOCKET_IFNAME"] = "bond0"
    assert (
        bed.muster("run", "-e", "NCCL_SOCKET_IFNAME=ib", *script).stdout == "[node-0] h0.invalid bond0 ib\n"
    )


def test_the_example_downloads_data_that_it_lacks(unshared):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=DATA)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = ["--limit", 64, "--data", "data", "--mirror", f"http://127.0.0.1:{server.server_port}"]
        assert "accuracy=" in unshared("run", "--pull", EXAMPLES / "fashion_mnist.py", *options).stdout
        server.shutdown()
    assert sorted(os.listdir(unshared.home / "data")) == sorted(os.listdir(DATA))
