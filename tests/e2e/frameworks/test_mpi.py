"""Open MPI's own mpirun, with no sshd."""

import re
import subprocess

import pytest
from conda_forge import conda_package
from harness import PROGRAMS

MPIRUN = ["mpirun", "--allow-run-as-root"]
NO_BRIDGE = ["--mca", "btl_tcp_if_exclude", "lo,docker0"]


@pytest.fixture(scope="module")
def all_reduce(tmp_path_factory):
    program = tmp_path_factory.mktemp("mpi") / "all_reduce"
    subprocess.run(["mpicc", "-o", program, PROGRAMS / "all_reduce.c"], check=True)
    return program


def sums(output):
    return sorted(re.findall(r"rank (\d) on (\S+) has the sum (\d+)", output))


def run_on(nodes):
    """The start of a command that runs two ranks on each node."""
    return ["run", "--time", "2m", "--runtime", "mpi", "--nodes", nodes, "--procs", 2]


def test_an_all_reduce_crosses_namespaces(testbed, all_reduce):
    bed = testbed(3)
    options = [*run_on(3), "--", *MPIRUN, all_reduce]
    assert sums(bed.muster(*options).stdout) == [(str(rank), f"h{rank // 2}", "15") for rank in range(6)]
    assert [step["name"] for step in bed.json("show", 1)["steps"]] == ["mpi", "mpi"]
    assert len(sums(bed.muster(*options[:-1], *NO_BRIDGE, all_reduce).stdout)) == 6
    assert bed.muster(*options, 7, check=False).returncode == 7


def test_mpirun_in_a_slurm_job_goes_through_srun(testbed, all_reduce):
    bed = testbed(2)
    (bed.dir / "job.sh").write_text(
        f"#!/bin/sh\n#SBATCH -t 2 -N 2 --ntasks-per-node=1\n{' '.join(MPIRUN + NO_BRIDGE)} {all_reduce}\n"
    )
    assert sums(bed.muster("run", "job.sh").stdout) == [("0", "h0", "1"), ("1", "h1", "1")]


def test_replicas_may_share_a_machine(muster, all_reduce):
    ran = muster("run", "--runtime", "mpi", "--nodes", 3, "--gpus", 2, "--", *MPIRUN, all_reduce)
    assert sums(ran.stdout) == [(str(rank), f"node-{rank // 2}", "15") for rank in range(6)]


@pytest.fixture(scope="module")
def open_mpi_5(tmp_path_factory):
    """A PATH that has it, and a program that is linked with it."""
    prefix = conda_package("openmpi=5")
    assert "(Open MPI) 5." in subprocess.check_output([prefix / "bin" / "mpirun", "--version"], text=True)
    program = tmp_path_factory.mktemp("mpi") / "all_reduce"
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    subprocess.run(["cc", "-o", program, PROGRAMS / "all_reduce.c", *flags], check=True)
    return f"{prefix}/bin:/usr/bin:/bin", program


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [2, 3, 4])
def test_open_mpi_5_sums_right_across_hosts_and_under_muster_up(testbed, user, open_mpi_5, replicas):
    path, program = open_mpi_5
    bed = testbed(replicas)
    options = [*run_on(replicas), "-e", f"PATH={path}"]
    ranks = range(2 * replicas)
    ran = bed.muster(*options, "--", *MPIRUN, program)
    assert sums(ran.stdout) == [(str(rank), f"h{rank // 2}", str(sum(ranks))) for rank in ranks]
    # The host must have another interface than loopback.
    user.prefix = ["nsenter", f"--net=/run/netns/{bed.namespace('h0')}"]
    user("up", "--nodes", replicas, "--cpus", 2)
    ran = user(*options, "--", *MPIRUN, program)
    assert sums(ran.stdout) == [(str(rank), f"node-{rank // 2}", str(sum(ranks))) for rank in ranks]
