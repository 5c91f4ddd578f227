"""Each framework trains on two hosts, with only its runtime's variables."""

import re

import pytest
from harness import PROGRAMS, PYTHON, UnsharedHosts, check_daemon_logs
from testbed import NamedHosts


class Hosts(UnsharedHosts, NamedHosts):
    pass


@pytest.mark.parametrize(
    ("runtime", "program"), [("jax", "jax"), ("xgboost", "xgboost"), ("torch", "accelerate")]
)
def test_it_trains_on_two_hosts(root, tmp_path, runtime, program):
    with Hosts(tmp_path, 2) as bed:
        options = [
            "--nodes=2",
            "--time=2m",
            f"--runtime={runtime}",
            "--env=JAX_PLATFORMS=cpu",
            "--env=HF_HUB_OFFLINE=1",
        ]
        ran = bed.muster("run", *options, "--", PYTHON, PROGRAMS / f"{program}_fit.py")
        assert re.findall("world=.*", ran.stdout) == 2 * ["world=2 slope=3.00"]
        assert [replica["node"] for replica in bed.json("show", 1)["replicas"]] == ["h0", "h1"]
    check_daemon_logs(tmp_path)


@pytest.mark.parametrize("gpus", [1, 2])
def test_deepspeeds_own_launcher_starts_a_worker_on_each_simulated_gpu(muster, gpus):
    # The workers share a pipe and have no buffer, so `print` would mix their words.
    muster.write(
        "train.py", "import os\nos.write(1, 'worker {RANK} {WORLD_SIZE}\\n'.format(**os.environ).encode())"
    )
    # Without CUDA, DeepSpeed takes the number of devices from LOCAL_SIZE, or else has one.
    options = ["--gpus", gpus, *(["-e", f"LOCAL_SIZE={gpus}"] if gpus > 1 else [])]
    ran = muster.run(*options, sh="deepspeed --master_port $MASTER_PORT train.py")
    assert sorted(re.findall(r"worker (\d) (\d)", ran.stdout)) == [(str(at), str(gpus)) for at in range(gpus)]


@pytest.mark.slow
def test_deepspeeds_default_launcher_reaches_the_other_host_through_pdsh(unshared_testbed):
    user = unshared_testbed(2).user
    training = """import deepspeed, torch
deepspeed.init_distributed("gloo")
total = torch.ones(1)
torch.distributed.all_reduce(total)
print("sum", int(total))
torch.distributed.destroy_process_group()
"""
    user.write("train.py", training)
    ran = user.run(
        "--runtime=mpi",
        "-N",
        2,
        sh="deepspeed -H $MUSTER_HOSTFILE --master_addr ${MUSTER_HOSTS%%,*} train.py",
        # Each host first compiles an extension.
        timeout=600,
    )
    assert re.findall(r"sum \d", ran.stdout) == ["sum 2"] * 2
