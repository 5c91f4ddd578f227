"""Parts of a GPU."""

import os
import re

import pytest
from gpu_hosts import need_limit, states
from harness import FOREVER, Gpus, eventually


def places(user, jobs):
    return [user.json("show", job)["replicas"][0]["gpus"][0] for job in jobs]


def test_parts_are_packed_so_that_whole_gpus_stay_free(user, host):
    for name in "ab":
        host(name, 2, gpu_sharing=True)
    host("whole", 1)
    jobs = [user.submit("--gpus", part, sh=FOREVER) for part in [0.5, 0.75, 0.25, "a100:.25", 0.25]]
    user("wait", *jobs, "--until", "running")
    first, second = places(user, jobs[:2])
    assert places(user, jobs) == [first, second, second, first, first]
    assert first[:5] == second[:5] != "GPU-w"
    assert re.search(r"1 \(0.5\), 4 \(0.25\), 5 \(0.25\)", user("gpus").stdout)
    assert re.search(r" 2/2 NVIDIA", user("nodes").stdout)
    user.run("--gpus", 2, sh="true")
    whole = user.submit("--nodes", 2, "--gpus", 2, sh="true")
    user("cancel", *jobs[1:])
    eventually(lambda: len(user.json("queue")) == 2)
    assert user.json("show", whole)["state"] == "PENDING"
    user("cancel", jobs[0])
    user("wait", whole)


def test_frameworks_are_told_their_share(user, host):
    host("a", 1, gpu_sharing=True)
    names = "MUSTER_GPU_SHARE MUSTER_GPU_MEMORY_MIB PYTORCH_ALLOC_CONF XLA_PYTHON_CLIENT_MEM_FRACTION"
    code = "echo " + " ".join(f"${{{name}-no}}" for name in [*names.split(), "TF_FORCE_GPU_ALLOW_GROWTH"])
    told = "0.25 20480 per_process_memory_fraction:0.25 0.25 true"
    assert user.run("--gpus", 0.25, sh=code).stdout == f"[node-0] {told}\n"
    assert user.slurm("srun", "--gres=shard:2", "sh", "-c", code).stdout == f"{told}\n"
    assert user.run("--gpus", 1, sh=code).stdout == "[node-0] no no no no no\n"
    assert "gpu:1,shard:8" in user.slurm("sinfo", "-N", "-o", "%G").stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--gpus", "1.5"], "neither a whole number"),
        (["--gpus", "0.001"], "0.01"),
        (["--gpus", "0,5"], "0.25"),
        (["--gpus", "0.5", "--exclusive"], "shares no GPU"),
        (["--gpus", "0.5", "--nodelist", "whole"], "gpu_sharing"),
        (["--gpus", "0.5", "--nodelist", "exclusive"], "gpu_sharing"),
    ],
)
def test_a_part_that_cannot_be_had_is_refused(user, host, options, words):
    host("whole", 1)
    host("exclusive", gpus=Gpus(user.home / "exclusive", 1, exclusive=1), gpu_sharing=True)
    assert words in user("submit", *options, "--", "true", status=2).stderr


def test_slurms_commands_show_parts_and_a_step_has_no_more_shards_than_its_job(user, host):
    host("a", 1, gpu_sharing=True)
    job = user.submit("--gpus", 0.25, sh=FOREVER)
    assert user.slurm("squeue", "-h", "-j", job, "-o", "%b").stdout == "gres:gpu:0.25\n"
    job = user.sbatch("--wait", "--gres=shard:4", sh="! srun --gres=shard:6 true && srun --gres=shard:2 true")
    assert "its job has 4" in user.read(f"slurm-{job}.out")
    assert "gres/gpu" not in user.slurm("sacct", "-j", job, "-P", "-o", "AllocTRES").stdout


def test_a_part_too_small_for_a_cpu_of_its_own_runs_on_one(user, host):
    host("a", 1, gpu_sharing=True, cpus=len(os.sched_getaffinity(0)))
    need_limit(user, "a", "cpus")
    ran = user.run("--gpus", 0.01, sh="grep Cpus_allowed_list /proc/self/status")
    assert re.search(r":\s+\d+$", ran.stdout)


def test_quotas_and_usage_count_parts(user, host):
    host("a", 2, gpu_sharing=True)
    user.write("s.yaml", "projects: {default: {max_gpus: 0.75}}")
    user("admin", "reload")
    jobs = [user.submit("--gpus", 0.25, sh=FOREVER) for _ in range(4)]
    user("wait", *jobs[:3], "--until", "running")
    assert user.json("show", jobs[3])["reason"] == "QUOTA"
    user("cancel", *reversed(jobs))
    user("wait", *jobs, status=None)
    goodput = [user.json("show", job)["goodput"] for job in jobs[:3]]
    assert [each["running_gpu_s"] for each in goodput] == pytest.approx([g["running_s"] / 4 for g in goodput])
    (usage,) = user.json("usage")
    total = sum(each["running_gpu_s"] for each in goodput)
    assert 3600 * usage["running_gpu_hours"] == pytest.approx(total, abs=0.01)


def test_a_job_far_over_its_share_is_stopped_once_another_needs_the_memory(user, host):
    gpus = host("a", 1, gpu_sharing=True)
    greedy = user.submit("--gpus", 0.25, sh=f"echo $$; {FOREVER}")
    gpus.set(0, pids=f"{eventually(lambda: user.log(greedy, '--raw'))[0]}:50000")
    eventually(lambda: user.json("gpus")[0]["tenants"][0]["memory_used_mib"] == 50000)
    small = user.submit("--gpus", 0.25, sh=FOREVER)
    eventually(lambda: [each["memory_used_mib"] for each in user.json("gpus")[0]["tenants"]] == [50000, 0])
    assert user.json("show", greedy)["state"] == "RUNNING"
    large = user.submit("--gpus", 0.5, sh=FOREVER)
    user("wait", greedy, status=None)
    gpus.set(0, pids="")
    shown = user.json("show", greedy)
    assert (shown["state"], shown["reason"], shown["failure"]["fault"]) == (
        "FAILED",
        "OVER_GPU_SHARE",
        "MEMORY",
    )
    assert "where its share of 0.25 is 20 GiB" in shown["message"]
    user("wait", small, large, "--until", "running")
    assert [user.json("show", job)["attempt"] for job in (small, large)] == [0, 0]


def test_a_fault_reaches_all_of_a_gpus_jobs_and_shares_outlast_restarts(user, host):
    gpus = host("a", 2, gpu_sharing=True)
    jobs = [user.submit("--gpus", 0.5, sh=FOREVER) for _ in range(2)]
    user("wait", *jobs, "--until", "running")
    gpus.agent.stop()
    host("a", gpus=gpus, gpu_sharing=True)
    assert states(user, "a") == ["ALLOCATED", "FREE"]
    gpus.set(0, xid=79)
    eventually(lambda: [each["job"] for each in user.json("gpus")[1]["tenants"]] == jobs)
