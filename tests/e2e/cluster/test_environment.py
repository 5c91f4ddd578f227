"""What a job's processes are told, and what they are not."""

import socket

import pytest
from harness import FOREVER, PYTHON, gate


def variables(lines):
    return dict(line.split("=", 1) for line in lines)


def test_every_process_learns_its_place(muster):
    muster(
        "run",
        "-J",
        "x",
        "--nodes",
        2,
        "--gpus",
        2,
        "--procs",
        "gpu",
        "-e",
        "A=b c",
        "--",
        "env",
        env={"MINE": "1"},
    )
    env = variables(muster.log(1, "--raw", "--rank", 3))
    expected = """
        MUSTER_JOB_ID=1 MUSTER_JOB_NAME=x MUSTER_ATTEMPT=0 MUSTER_ROLE=node MUSTER_REPLICA=1 MINE=1
        MUSTER_NODE=node-1 MUSTER_NODE_RANK=1 MUSTER_NUM_NODES=2 MUSTER_GPUS=2 PYTHONUNBUFFERED=1
        MUSTER_HOSTS=127.0.0.1,127.0.0.2 RANK=3 LOCAL_RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 NODE_RANK=1
        PET_NNODES=2 PET_NPROC_PER_NODE=2"""
    assert env.items() >= variables([*expected.split(), "A=b c"]).items()
    assert len(env["CUDA_VISIBLE_DEVICES"].split(",")) == 2
    dirs = "ls ${MUSTER_CHECKPOINT_DIR?} ${MUSTER_OUTPUT_DIR?} ${MUSTER_CACHE_DIR?} && cat $MUSTER_HOSTFILE"
    assert muster.run("--procs", 2, sh=dirs).stdout.count("127.0.0.1 slots=2") == 2


def test_plain_and_export_none_pass_nothing_more(muster):
    muster(
        "run",
        "--runtime",
        "plain",
        "--export",
        "none",
        "-e",
        "KEPT",
        "--",
        "env",
        env={"KEPT": "1", "MINE": "1"},
    )
    env = variables(muster.log(1, "--raw"))
    assert (env["KEPT"], env["CUDA_VISIBLE_DEVICES"], env["MUSTER_RANK"]) == ("1", "", "0")
    assert not {"MINE", "RANK", "MASTER_ADDR", "PET_NNODES"} & env.keys()


def test_a_job_submitted_from_a_job_sees_only_its_own_values(user, join):
    url = user.json("up", "--cpus", 1)["scheduler"]["url"]
    assert join("big", url, cpus=16).word == "ready"
    poison = (
        "RANK=7 MASTER_PORT=1 CUDA_VISIBLE_DEVICES=5 SLURM_CPU_BIND=mask TORCHELASTIC_USE_AGENT_STORE=True"
    )
    user.run("--cpus", 2, sh=f"export {poison} MINE=1; muster run --name inner --cpus 4 -- env")
    env = variables(user.log("inner", "--raw"))
    expected = {
        "RANK": "0",
        "CUDA_VISIBLE_DEVICES": "",
        "MUSTER_JOB_ID": "2",
        "OMP_NUM_THREADS": "4",
        "MINE": "1",
    }
    assert env.items() >= (expected | {"MUSTER_NODE": "big"}).items()
    assert int(env["MASTER_PORT"]) >= 20000
    assert not {"SLURM_CPU_BIND", "TORCHELASTIC_USE_AGENT_STORE", "AGENTS_OWN"} & env.keys()


def test_a_process_inherits_no_descriptor_and_no_signal_handling(muster):
    output = muster.run(sh="ls /proc/$$/fd; exec grep -E '^Sig(Blk|Ign)' /proc/self/status").stdout
    assert [line.split()[-1] for line in output.splitlines()] == ["0", "1", "2", "0" * 16, "0" * 16]


def test_fifty_jobs_at_once_each_get_a_free_port(user, join):
    url = user.json("up", "--cpus", 1)["scheduler"]["url"]
    # Keeps the jobs off the node whose range is the usual one.
    user.submit(sh=FOREVER)
    for name in ("a", "b"):
        assert join(name, url, cpus=25 * 2, ports="19000-19099").word == "ready"
    user.write(
        "bind.py",
        "import os, socket, sys\n"
        "port = int(os.environ['MASTER_PORT'])\n"
        "server = socket.create_server(('127.0.0.1', port))\n"
        "print('bound', port)\n"
        "os.system(sys.argv[1])\n"
        "sys.exit(os.environ['MUSTER_ATTEMPT'] == '0' and os.environ['MUSTER_JOB_ID'] == '2')\n",
    )
    script = f"[ $RANK = 1 ] || exec {PYTHON} -S bind.py '{gate('go').replace('0.02', '0.5')}'"
    with socket.create_server(("127.0.0.1", 19000)):
        jobs = [user.submit("--replicas", 2, "--max-restarts", 1, sh=script) for _ in range(50)]
        for job in jobs:
            user.await_log(job, "bound")
        ports = {int(user.log(job)[0].split()[-1]) for job in jobs}
        user.touch("go")
        user("wait", *jobs)
    assert len(ports) == 50
    assert ports <= set(range(19001, 19100))
    assert [job["attempt"] for job in user.json("wait", *jobs)] == [1] + [0] * 49
    assert user.log(2, "--attempt", 0) != user.log(2, "--attempt", 1)


@pytest.mark.parametrize(("named", "used"), [("{home}/new/tmp", "{home}/new/tmp"), ("/proc/absent", "/tmp")])
def test_a_tmpdir_that_the_node_lacks_is_made_or_replaced(muster, named, used):
    option = f"--env=TMPDIR={named.format(home=muster.home)}"
    ran = muster("run", option, "--", "mktemp", "--dry-run")
    assert ran.stdout.split()[-1].startswith(used.format(home=muster.home) + "/tmp.")
    muster.run(option, "--setup", "rm $(mktemp)", sh="rm $(mktemp)")
    # The submitter's own gives way to the replica's.
    assert muster.run(sh="echo $TMPDIR", env={"TMPDIR": named}).stdout == "[node-0] /run/muster-job/tmp\n"
