"""Real PyTorch gangs, on hosts whose names their peers cannot use."""

import functools
import http.server
import os
import re
import subprocess
import threading

import pytest
from harness import EXAMPLES, FOREVER

DATA = "/usr/share/datasets/fashion-mnist"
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
    url = user.json("up", "--cpus", 1, *options)["scheduler"]["url"]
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
    user.write("train.py", ALL_REDUCE)
    output = user("run", "--nodes", 2, *command.split(), "train.py").stdout
    assert output.count(f"sum {sum(range(ranks + 1))} via 127.0.0.2") == ranks


def ip(*args):
    subprocess.run(["ip", *" ".join(args).split()], check=True)


@pytest.fixture
def network():
    """Three hosts and a switch, each a network namespace. Yields the command that enters each."""
    if os.geteuid() != 0:
        pytest.skip("making network namespaces needs root")
    switch, *hosts = names = [f"muster-{os.getpid()}-{name}" for name in ("switch", "a", "b", "c")]
    try:
        for name in names:
            ip("netns add", name)
            ip("-n", name, "link set lo up")
        ip("-n", switch, "link add bridge0 up type bridge")
        ip("-n", switch, "address add 10.77.0.1/24 dev bridge0")
        # A container bridge comes first on the first host, and the peers cannot reach it.
        ip("-n", hosts[0], "link add docker0 up type bridge")
        ip("-n", hosts[0], "address add 172.17.0.1/16 dev docker0")
        for number, (host, interface) in enumerate(zip(hosts, ("eno1", "eth0", "ens5"), strict=True), 2):
            ip(
                "-n",
                switch,
                f"link add port{number} up master bridge0 type veth peer name {interface} netns {host}",
            )
            ip("-n", host, f"address add 10.77.0.{number}/24 dev {interface}")
            ip("-n", host, f"link set {interface} up")
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


@pytest.fixture
def hosts(network, user, join):
    """A scheduler on the switch, and an agent on each host, which has a name that resolves nowhere."""
    user.write("scheduler.yaml", "listen: 10.77.0.1:7460")
    up = [*network[0], "muster", "up", "--cpus", "1", "--config", "scheduler.yaml"]
    subprocess.run(up, cwd=user.home, env=user.env, check=True)
    user.submit(sh=FOREVER)
    for name, enter in zip("abc", network[1:], strict=True):
        rename = [
            "unshare",
            "--uts",
            "sh",
            "-c",
            f'echo {name}.invalid > /proc/sys/kernel/hostname; exec "$@"',
            "-",
        ]
        assert join(name, "10.77.0.1", prefix=enter + rename).word == "ready"
    return user


@pytest.mark.parametrize("launcher", ["python", "torchrun"])
def test_training_across_namespaces_ends_with_equal_weights(hosts, launcher):
    script = [EXAMPLES / "fashion_mnist.py", "--limit", 3000, "--batch-size", 20, "--data", DATA]
    result = hosts("run", "--nodes", 3, "--", launcher, *script)
    digests = re.findall(r"weights (\S+)", result.stdout)
    assert len(digests) == 3
    assert len(set(digests)) == 1
    assert float(re.search(r"accuracy=(\S+)", result.stdout)[1]) > 0.6
    job = hosts.json("show", 2)
    assert [replica["address"] for replica in job["replicas"]] == ["10.77.0.2", "10.77.0.3", "10.77.0.4"]
    assert os.listdir(job["output_dir"]) == ["model.pt"]


def test_each_rank_is_told_its_own_interface_unless_the_job_names_one(hosts):
    script = "! getent hosts $(uname -n) && echo $(uname -n) $GLOO_SOCKET_IFNAME $NCCL_SOCKET_IFNAME"
    assert sorted(hosts.run("--nodes", 3, sh=script).stdout.splitlines()) == [
        "[node-0] a.invalid eno1 =eno1",
        "[node-1] b.invalid eth0 =eth0",
        "[node-2] c.invalid ens5 =ens5",
    ]
    chosen = hosts.run("-e", "NCCL_SOCKET_IFNAME=ib", sh=script, env={"GLOO_SOCKET_IFNAME": "bond0"})
    assert chosen.stdout == "[node-0] a.invalid bond0 ib\n"


def test_the_example_downloads_data_that_it_lacks(muster):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=DATA)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = ["--limit", 64, "--data", "data", "--mirror", f"http://127.0.0.1:{server.server_port}"]
        assert "accuracy=" in muster("run", EXAMPLES / "fashion_mnist.py", *options).stdout
        server.shutdown()
    assert sorted(os.listdir(muster.home / "data")) == sorted(os.listdir(DATA))
