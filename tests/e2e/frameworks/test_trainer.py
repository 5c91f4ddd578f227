"""The C++ trainer, on real data and under a real cluster."""

import gzip
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from harness import BIN, DATA, IS_SANITIZED, PROGRAMS, kill
from PIL import Image

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="libtorch has no sanitized build")
SHORT = ["--limit", 970, "--global-batch", 48, "--bucket-kib", 64, "--lr", 0.02]


def values(name, text):
    return [float(each) for each in re.findall(rf"\b{name}=([\d.]+)", text)]


def weights(directory):
    return torch.cat([each.flatten().float() for each in torch.load(directory / "model.pt").values()])


def alone(user, *args, **options):
    return user(*args, program="muster-trainer", **options)


def test_alone_it_trains_with_no_options(user):
    assert re.search(r"accuracy=0\.8\d+\n$", alone(user, "--epochs", 1, env={"OMP_NUM_THREADS": "1"}).stdout)


@pytest.mark.slow
def test_three_hosts_reach_88_percent(testbed):
    bed = testbed(3)
    job = bed.muster(
        "submit", "-N", 3, "--", BIN / "muster-trainer", "--epochs", 2, "--lr", 0.1
    ).stdout.strip()
    bed.muster("wait", job)
    log = bed.muster("logs", job).stdout
    assert "60000 images with 3 ranks, over gloo" in log
    assert values("accuracy", log)[-1] >= 0.88
    assert {each["name"]: each["latest"] for each in bed.json("show", job)["metrics"]}["accuracy"] == values(
        "accuracy", log
    )[-1]


def test_ranks_give_the_weights_of_one_with_their_whole_batch(muster):
    alone(muster, *SHORT, "--output-dir", "one")
    one = weights(muster.home / "one")
    for name, options in [("gloo", ["-N", 3]), ("reducers", ["-N", 2, "--procs", 2, "--reducers", 2])]:
        log = muster("run", *options, "--", "muster-trainer", *SHORT, "--output-dir", name).stdout
        assert f"over {name}" in log
        assert values("loss", log)[-1] < 2.3
        assert (weights(muster.home / name) - one).abs().max() < 1e-4


def test_ddp_through_the_hook_gives_the_weights_of_one_rank(muster):
    def train(name, dtype, *options):
        log = muster("run", *options, "--", "python", PROGRAMS / "hooked_ddp.py", name, dtype).stdout
        assert f"hooked {bool(options)}" in log
        return weights(muster.home / name)

    one = train("one", "float32")
    assert (train("two", "float32", "-N", 2, "--reducers", 2) - one).abs().max() < 1e-6
    assert 1e-6 < (train("narrow", "bfloat16", "-N", 2, "--reducers", 1) - one).abs().max() < 1e-3


def test_a_killed_run_resumes_on_other_nodes_and_ends_with_the_same_weights(unshared_cluster):
    user = unshared_cluster(nodes=4)
    command = [
        "--",
        "muster-trainer",
        "--limit",
        16000,
        "--batch-size",
        8,
        "--log-every",
        10,
        "--checkpoint-every",
        10,
    ]
    jobs = [user("submit", "-N", 2, "--max-restarts", 1, *command).stdout.strip()]
    user.await_log(jobs[0], "step=20 ")
    first = user.json("show", jobs[0])["replicas"]
    victim = first[1]["processes"][0]["pid"]
    os.kill(victim, signal.SIGSTOP)
    user("node", "drain", *(each["node"] for each in first))
    kill(victim)
    jobs.append(user("submit", "-N", 2, *command).stdout.strip())
    for job in jobs:
        user("wait", job)
        user("pull", job, f"out{job}")
    assert not {each["node"] for each in first} & {
        each["node"] for each in user.json("show", jobs[0])["replicas"]
    }
    assert 20 <= int(re.search(r"resuming after step (\d+)", user("logs", jobs[0]).stdout)[1]) < 1000
    assert torch.equal(*(weights(user.home / f"out{job}") for job in jobs))


def test_a_signal_saves_and_any_rank_may_bring_that_to_another_number_of_ranks(muster):
    options = ["--limit", 12000, "--global-batch", 24, "--lr", 0.002, "--log-every", 5]
    job = muster(
        "submit", "-N", 2, "--", "muster-trainer", *options, "--checkpoint-dir", "disk2"
    ).stdout.strip()
    muster.await_log(job, "step=10 ")
    muster("cancel", job)
    muster("wait", job, status=None)
    step = re.search(r"saved step (\d+), and stopping", muster("logs", job).stdout)[1]
    command = f"muster-trainer {' '.join(map(str, options))} --output-dir resumed --checkpoint-dir disk$RANK"
    assert f"resuming after step {step}\n" in muster.run("-N", 3, sh=command).stdout
    alone(muster, *options, "--output-dir", "whole", env={"OMP_NUM_THREADS": "1"})
    assert (weights(muster.home / "resumed") - weights(muster.home / "whole")).abs().max() < 2e-3


def test_resnet_learns_from_folders_of_pictures_and_torchvision_loads_it(muster):
    images, labels = (
        np.frombuffer(
            gzip.decompress(Path(f"{DATA}/t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=offset
        )
        for name, offset in [("images-idx3", 16), ("labels-idx1", 8)]
    )
    for number, (image, label) in enumerate(zip(images.reshape(-1, 28, 28)[:700], labels, strict=False)):
        path = (
            muster.home
            / f"set/{'train' if number < 600 else 'val'}/{label}/{number}.{['png', 'JPG'][number % 2]}"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((40, 36)).save(path)
    options = ["--model", "resnet18", "--data", "set", "--image-size", 32, "--batch-size", 15, "--lr", 0.01]
    log = muster(
        "run",
        "-N",
        2,
        "--",
        "muster-trainer",
        *options,
        "--epochs",
        2,
        "--log-every",
        5,
        "--output-dir",
        "out",
    ).stdout
    assert values("loss", log)[-1] < 0.6 * values("loss", log)[0]
    torchvision.models.resnet18(num_classes=10).load_state_dict(torch.load(muster.home / "out/model.pt"))


def test_bad_input_is_explained(user):
    user.write("cut/train-images-idx3-ubyte", b"\0\0\x08\x03" + b"\0\0\0\x1c" * 3)
    user.write("saved/checkpoint.pt", "not one")
    for split in ["train", "val"]:
        user.write(f"set/{split}/cat/broken.png", "no picture")
    for args, env, status, message in [
        (["--lr", "nan"], {}, 2, "'nan' is not from 0 to 100"),
        (["--data", "nowhere"], {}, 1, "nowhere has neither IDX files nor"),
        (["--data", "cut"], {}, 1, "is cut short"),
        (["--data", "set"], {}, 1, "broken.png"),
        (["--data", "synthetic", "--checkpoint-dir", "saved"], {}, 1, "move it away"),
        ([], {"PET_NNODES": "2"}, 1, "--procs gpu"),
        (["bench"], {}, 1, "only one rank"),
    ]:
        assert message in alone(user, *args, env=env, status=status).stderr


@pytest.mark.parametrize("kind", ["fp32", "bf16", "fp16"])
def test_bench_checks_its_sums_and_lists_every_pair(muster, kind):
    log = muster(
        "run",
        "-N",
        3,
        "--reducers",
        1,
        "--",
        "muster-trainer",
        "bench",
        "--max-mib",
        1,
        "--rounds",
        2,
        "--type",
        kind,
    ).stdout
    assert re.findall(r"(\w+) +1048576 ", log) == ["gloo", "reducers"]
    assert len(re.findall(r"node-\d node-\d +[\d.]+ +[\d.]+", log)) == 3


def test_bench_pairs_each_local_rank_with_its_like(muster):
    log = muster.run("-N", 2, "--procs", 2, sh="muster-trainer bench --max-mib 1 --rounds 1").stdout
    assert sorted(re.findall(r"node-\d:(\d) node-\d:(\d)", log)) == [("0", "0"), ("1", "1")]


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA works here")
def test_it_does_not_fall_back_on_the_cpu_if_its_job_has_gpus(user):
    failed = alone(user, "--data", "synthetic", env={"MUSTER_GPU_UUIDS": "GPU-1"}, status=1)
    assert "No CUDA GPUs are available" in failed.stderr


def test_the_nccl_backend_is_linked():
    symbols = subprocess.run(
        ["nm", "-DC", BIN / "muster-trainer"], capture_output=True, text=True, check=True
    ).stdout
    assert "c10d::ProcessGroupNCCL::ProcessGroupNCCL" in symbols


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_gpus_train_over_nccl(user):
    user("up", "--nodes", 1)
    log = user(
        "run",
        "--gpus",
        torch.cuda.device_count(),
        "--procs",
        "gpu",
        "--",
        "muster-trainer",
        "--data",
        "synthetic",
    ).stdout
    assert "over nccl" in log
    assert values("accuracy", log)[-1] > 0.9
