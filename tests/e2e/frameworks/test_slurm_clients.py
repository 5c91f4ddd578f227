"""Tools that drive Slurm, unmodified. Each does some work, meets a failure, and has a job cancelled."""

import json
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
from harness import BIN, PROGRAMS, User, check_daemon_logs, eventually
from other_tools import silence_ray, tool_bin
from testbed import NamedHosts, ip

pytestmark = pytest.mark.slow
LONG = 600


class Lab(User):
    """Works on the first of two hosts, from which no route leads out. Most tools need a shared directory."""

    def __init__(self, bed):
        super().__init__(bed.dir)
        self.enter_project()
        shutil.copytree(PROGRAMS / "clients", self.home, dirs_exist_ok=True)
        self.env |= {"MUSTER_DIR": str(bed.dir), "PATH": f"{BIN}/slurm:{self.env['PATH']}", "USER": "root"}
        self.prefix = [
            "nsenter",
            f"--target={bed.daemons['h0'].pid}",
            "--net",
            "--uts",
            "--mount",
            f"--wd={self.home}",
        ]

    def install(self, name):
        tools = tool_bin(name)
        self.env["PATH"] = f"{tools}:{self.env['PATH']}"
        return tools

    def states(self):
        """Of all jobs, once none is left to run."""
        eventually(lambda: not self.slurm("squeue", "-h").stdout)
        return self.slurm("sacct", "-XnP", "-o", "State").stdout.split()

    def cancel_once_begun(self):
        self.await_file("begun")
        self.slurm("scancel", "--me")


@pytest.fixture
def lab(root, tmp_path):
    with NamedHosts(tmp_path, BIN, 2, "projects: {lab: {}}") as bed:
        # DeepSpeed takes a host's first address, whatever that is.
        ip("-n", bed.namespace("h0"), "link delete docker0")
        user = Lab(bed)
        yield user
        for child in user.children:
            child.kill()
            child.wait()
    check_daemon_logs(tmp_path)


@pytest.mark.parametrize("polling", ["sacct", "squeue"])
def test_snakemake(lab, polling):
    snakemake = lab.install("snakemake") / "snakemake"
    options = [
        "--executor=slurm",
        "--jobs=4",
        "--retries=1",
        f"--slurm-status-command={polling}",
        "--seconds-between-status-checks=1",
    ]
    options += [
        "--slurm-init-seconds-before-status-checks=1",
        "--default-resources",
        "slurm_account=lab",
        "--",
    ]
    lab(*options, "total", program=snakemake, timeout=LONG)
    assert lab.read("total") == "4 lab\n9 lab\n"
    endless = lab.start(*options, "never", program=snakemake)
    lab.await_file("begun")
    endless.send_signal(signal.SIGINT)
    assert sorted(lab.states()) == ["CANCELLED", "COMPLETED", "COMPLETED", "COMPLETED", "FAILED"]


def test_torchx(lab):
    torchx = lab.install("torchx") / "torchx"

    def run(*words, **options):
        ddp = ["dist.ddp", "-j", "2x1", "--max_retries", 1, "--memMB", 2000, "--script", "gloo_sum.py"]
        return lab(
            "run", "-s", "slurm", *words[:-1], *ddp, "--", words[-1], program=torchx, **options
        ).stdout.strip()

    app = run("--wait", "fail", timeout=LONG)
    said = lab("log", "--streams", "stdout", app, program=torchx).stdout
    assert sorted(re.findall(r"sum 2 on (h\d) in attempt 1", said)) == ["h0", "h1"]
    status = lab("status", app, program=torchx)
    assert "gloo_sum[1]:SUCCEEDED" in status.stdout + status.stderr
    app = run("stay")
    lab.await_file("begun")
    lab("cancel", app, program=torchx)
    assert lab.states() == 2 * ["COMPLETED"] + 2 * ["CANCELLED"]
    assert re.search(r"/3\s+CANCELLED", lab("list", "-s", "slurm", program=torchx).stdout)


def test_hydra(lab):
    python = lab.install("hydra") / "python"
    sweep = ["hydra_app.py", "--multirun", "hydra/launcher=submitit_slurm", "hydra.launcher.account=lab"]
    assert "ZeroDivisionError" in lab(*sweep, "+n=2,4,0", program=python, status=1).stderr
    assert (lab.read("result2"), lab.read("result4")) == ("0.5", "0.25")
    lab.start(*sweep, "+n=-1", program=python)
    lab.cancel_once_begun()
    assert lab.states()[-1] == "CANCELLED"


def test_dask_jobqueue(lab):
    said = lab("dask_driver.py", program=lab.install("dask") / "python").stdout
    assert said.splitlines() == ["nodes ['h0', 'h1']", "sum 328350"]
    assert sorted(lab.states()) == ["CANCELLED", "FAILED"]


def test_parsl(lab):
    said = lab("parsl_driver.py", program=lab.install("parsl") / "python").stdout
    assert said.splitlines() == ["nodes ['h0', 'h1']", "results 0.25 ZeroDivisionError"]
    assert lab.states() == ["CANCELLED"]


def test_ray_as_its_manual_starts_it(lab):
    lab.install("ray")
    silence_ray(lab)
    lab("get-auth-token", "--generate", program=tool_bin("ray") / "ray")
    script = """head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
        srun --nodes=2 --ntasks=2 ray symmetric-run --address $head:6379 --min-nodes 2 \\
            --num-cpus=$SLURM_CPUS_PER_TASK --num-gpus=0 -- python -u ray_driver.py stay"""
    job = lab.sbatch("--nodes=2", "--tasks-per-node=1", "--cpus-per-task=2", sh=script)
    lab.await_log(job, "retried")
    assert "nodes ['h0', 'h1']\ncpus 4.0\n" in lab.read(f"slurm-{job}.out")
    lab.slurm("scancel", job)
    assert lab.states() == ["CANCELLED"]


@pytest.mark.parametrize("launcher", ["pdsh", "slurm"])
def test_deepspeed(lab, launcher):
    # Under srun, DeepSpeed's ranks find each other through mpi4py.
    lab.env["PYTHONPATH"] = str(next(tool_bin("mpi4py").parent.glob("lib/*/site-packages")))
    lab.write("hosts", "h0 slots=1\nh1 slots=1\n")
    launch = f"deepspeed --launcher {launcher} -H hosts --master_addr h0 gloo_sum.py deepspeed"
    job = lab.sbatch("-N2", sh=f"{launch} fail || scontrol requeue $SLURM_JOB_ID; sleep 600")
    # Each host first compiles an extension.
    eventually(lambda: time.sleep(1) or lab.json("show", job)["attempt"] == 1, LONG)
    lab.await_log(job, "in attempt 1", 2)
    assert sorted(re.findall(r"sum 2 on (h\d) in attempt (\d)", lab.read(f"slurm-{job}.out"))) == [
        (host, attempt) for host in ["h0", "h1"] for attempt in "01"
    ]
    lab.slurm("scancel", job)
    assert lab.states() == ["CANCELLED"]


def test_nemo_run(lab):
    said = lab("nemo_driver.py", program=lab.install("nemo") / "python", timeout=LONG).stdout
    assert "{'gang': 'SUCCEEDED', 'pair': 'SUCCEEDED', 'failing': 'FAILED', 'endless': 'CANCELLED'}" in said
    notes = {path.name: path.read_text().strip() for path in lab.home.glob("*-h?")}
    assert sorted((name[:-3], tasks) for name, tasks in notes.items()) == [
        ("first", "1"),
        ("gang", "2"),
        ("gang", "2"),
        ("second", "2"),
    ]
    assert {name[-2:] for name in notes if not name.startswith("gang")} == {"h0", "h1"}


def test_batchspawner(lab):
    with (lab.home / "hub.log").open("w") as log:
        lab.start(program=lab.install("batchspawner") / "jupyterhub", stderr=log)
    user = "http://10.77.0.10:8081/hub/api/users/root"

    def call(url, method="GET"):
        headers = ["-H", "Authorization: token 0123456789abcdef"]
        return lab("-sf", "-X", method, *headers, url, program=shutil.which("curl"), status=None).stdout

    def has_server():
        return any(server["ready"] for server in json.loads(call(user))["servers"].values())

    eventually(lambda: call(user))
    call(f"{user}/server", "POST")
    eventually(has_server)
    assert "hub.log" in call(lab.read("server") + "api/contents")
    lab.slurm("scancel", "--signal=KILL", "1.0")
    eventually(lambda: not json.loads(call(user))["servers"])
    call(f"{user}/server", "POST")
    eventually(has_server)
    call(f"{user}/server", "DELETE")
    assert lab.states() == ["FAILED", "CANCELLED"]


@pytest.mark.parametrize(("library", "vendor"), [("libmpi.so.40", "Open MPI"), ("libmpi.so.12", "MPICH")])
def test_mpi4py(lab, library, vendor):
    lab.install("mpi4py")
    # The wheel knows MPICH by the name that it has outside Debian.
    (lab.home / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))
    lab.env |= {"MPI4PY_LIBMPI": library, "LD_LIBRARY_PATH": str(lab.home)}
    srun = ["-N2", "-n3", "python", "mpi_sum.py"]
    assert sorted(lab.slurm("srun", *srun).stdout.splitlines()) == [
        f"{vendor}: sum 3 on {place}" for place in ["h0 with 2", "h0 with 2", "h1 with 1"]
    ]
    # After MPI_Abort, Open MPI's rank exits with its code, and MPICH's waits to be stopped.
    failing = [*srun[:3], "-m", "mpi4py", "mpi_sum.py", "fail"]
    assert "ValueError" in lab.slurm("srun", *failing, status=143 if vendor == "MPICH" else 1).stderr
    lab.start(*srun, "stay", program="slurm/srun")
    lab.cancel_once_begun()
    assert lab.states() == ["COMPLETED", "FAILED", "CANCELLED"]
