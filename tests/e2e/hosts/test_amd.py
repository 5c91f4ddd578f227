"""AMD's GPUs, on topologies in the kernel's format."""

import os
import re

import pytest
from gpu_hosts import AmdHost, need_limit, states
from harness import FOREVER, eventually
from images import make_image


@pytest.fixture
def amd(root, user, host):
    def add(name, *shape, **config):
        files = AmdHost(user.home / f"sys-{name}", *shape)
        host(name, prefix=files.prefix(user), env={"LD_LIBRARY_PATH": ""}, **config)
        return files

    return add


def indices(user, job):
    user("wait", job, "--until", "running")
    return [gpu["index"] for gpu in user.json("gpus") if gpu["job"] == job]


def test_mi210s_are_listed_and_read_and_a_job_stays_in_one_hive(user, amd):
    files = amd("a", "MI210", [1, 2, 1, 2, 1, 2, 1, 2])
    gpus = user.json("gpus")
    assert [gpu["uuid"] for gpu in gpus] == [f"GPU-f00000000000000{card}" for card in range(8)]
    assert {(gpu["model"], gpu["memory_mib"], gpu["vendor"]) for gpu in gpus} == {
        ("AMD Instinct MI210", 65536, "amd")
    }
    assert [gpu["numa_node"] for gpu in gpus] == [0] * 4 + [1] * 4
    assert [indices(user, user.submit("--gpus", "mi210:4", sh=FOREVER)) for _ in range(2)] == [
        [0, 2, 4, 6],
        [1, 3, 5, 7],
    ]
    for file, value in {
        "gpu_busy_percent": 93,
        "mem_info_vram_used": 32 << 30,
        "hwmon/hwmon3/temp1_input": 55000,
        "hwmon/hwmon3/power1_average": 280_000_000,
    }.items():
        files.write(f"drm/renderD128/device/{file}", value)
    eventually(lambda: re.search(r"93% +32.0/64.0 GiB +55 C +280 W", user("gpus").stdout))


@pytest.mark.parametrize(("mode", "parts"), AmdHost.PARTS.items())
def test_each_partition_of_an_mi300_is_a_gpu_and_a_job_stays_on_one_card(user, amd, mode, parts):
    files = amd("a", "MI300X", [1] * 4, mode)
    gpus = user.json("gpus")
    model = "AMD Instinct MI300X" + ("" if mode == "SPX" else f" {mode}")
    assert [(gpu["model"], gpu["memory_mib"]) for gpu in gpus] == [(model, 196608 // parts)] * 4 * parts
    assert len({gpu["uuid"] for gpu in gpus}) == 4 * parts
    files.write(f"kfd/kfd/proc/{os.getpid()}/vram_5000", 1 << 30)
    eventually(lambda: states(user, "a") == ["FOREIGN"] + ["FREE"] * (4 * parts - 1))
    given = indices(user, user.submit("--gpus", parts, "--cpus", 1, sh=FOREVER))
    assert (len(given), len({index // parts for index in given})) == (parts, 1)


@pytest.mark.parametrize(("cgroups", "seen"), [("auto", "0,1 0,1 136 144"), ("off", "1,2 0,1 128 136 144")])
def test_a_job_has_its_own_render_nodes_and_their_numbers(user, amd, cgroups, seen):
    amd("a", "MI210", [1] * 3, cgroups=cgroups)
    if cgroups == "auto":
        need_limit(user, "a", "gpus")
    user.submit("--gpus", 1, sh=FOREVER)
    code = """cat /dev/kfd && echo $ROCR_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES $(for n in 128 136 144; do
        cat /dev/dri/renderD$n 2>&1 | grep -q 'not permitted' || echo $n; done)"""
    assert user.run("--gpus", 2, sh=code).stdout == f"[node-0] {seen}\n"


def test_a_container_has_kfd_and_its_render_node(user, amd):
    amd("a", "MI210", [1] * 2)
    image = make_image(user.home / "image.tar", Env=["PATH=/bin"])
    user.submit("--gpus", 1, sh=FOREVER)
    ran = user.run("--image", image, "--gpus", 1, sh="echo $ROCR_VISIBLE_DEVICES $(ls /dev/kfd /dev/dri/*)")
    assert ran.stdout == "[node-0] 0 /dev/dri/renderD136 /dev/kfd\n"


def test_a_gang_never_mixes_makes(user, host, amd):
    amd("amd1", "MI210", [1])
    host("nv1", 1)
    assert "one make" in user("submit", "--nodes", 2, "--gpus", 1, "--", "true", status=2).stderr
    amd("amd2", "MI210", [1])
    host("nv2", 1)
    blocker = user.submit("--gpus", 1, "--nodelist", "amd2", sh=FOREVER)
    user("wait", blocker, "--until", "running")
    assert {each["node"] for each in user.json("run", "-N", 2, "--gpus", 1, "--", "true")["replicas"]} == {
        "nv1",
        "nv2",
    }
    for key, node in [("amd.com/gpu", "amd1"), ("nvidia.com/gpu", "nv")]:
        container = {"name": "pytorch", "command": ["true"], "resources": {"limits": {key: 1}}}
        replicas = {"Master": {"template": {"spec": {"containers": [container]}}}}
        manifest = user.write("job.yaml", f"kind: PyTorchJob\nspec: {{pytorchReplicaSpecs: {replicas}}}")
        assert user.json("run", manifest)["replicas"][0]["node"].startswith(node)
