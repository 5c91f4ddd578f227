"""MPI programs under their own mpirun, with no sshd, and under srun."""

import re
import subprocess

import pytest
from conda_forge import conda_package
from harness import FOREVER, PROGRAMS, PYTHON
from images import make_image

MPIRUN = ["mpirun", "--allow-run-as-root"]
NO_BRIDGE = ["--mca", "btl_tcp_if_exclude", "lo,docker0"]


@pytest.fixture(scope="module")
def all_reduce(tmp_path_factory):
    program = tmp_path_factory.mktemp("mpi") / "all_reduce"
    subprocess.run(["mpicc", "-o", program, PROGRAMS / "all_reduce.c"], check=True)
    return program


def sums(output):
    return sorted(re.findall(r"rank (\d) on (\S+) has the sum (\d+)", output))


def write_script(directory, options, code):
    (directory / "job.sh").write_text(f"#!/bin/sh\n#SBATCH -t 2 {options}\n{code}\n")
    return "job.sh"


@pytest.fixture(scope="module", params=["mpicc", "mpicc.mpich"])
def either_mpi(request, tmp_path_factory):
    program = tmp_path_factory.mktemp("mpi") / request.param
    subprocess.run([request.param, "-o", program, PROGRAMS / "all_reduce.c"], check=True)
    return program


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


def test_srun_starts_the_ranks_itself(unshared_testbed, either_mpi):
    user = unshared_testbed(2).user
    twice = user.slurm("srun", "-N2", "-n3", "-m", "cyclic", "sh", "-c", f"{either_mpi} && {either_mpi}")
    assert sums(twice.stdout) == sorted(2 * [(str(rank), f"h{rank % 2}", "3") for rank in range(3)])
    assert sums(user.slurm("srun", either_mpi).stdout)[0][2] == "0"
    # Two of these three components share a host.
    joined = user.slurm("srun", "--mpi=pmix", "-n2", ":", "-n1", ":", "-n2", either_mpi)
    assert [(rank, total) for rank, _, total in sums(joined.stdout)] == [
        (str(rank), "10") for rank in range(5)
    ]


def test_no_rank_waits_for_ever(unshared, either_mpi):
    def fails(nodes, code, status):
        return unshared.slurm("srun", "-N", nodes, "-n4", "sh", "-c", code, status=status).stderr

    # Open MPI's rank exits with its code, and MPICH's waits to be stopped.
    aborted = unshared.slurm("srun", "-N2", "-n4", either_mpi, 7, status=None)
    assert (aborted.returncode, aborted.stdout) == (143 if "mpich" in either_mpi.name else 7, "")
    assert "task 3 has called MPI_Abort with 0" in fails(2, f"{either_mpi} 0; {FOREVER}", 143)
    for nodes, rank in [(1, 1), (2, 0), (2, 3)]:
        early = fails(nodes, f"[ $SLURM_PROCID != {rank} ] || exit 9; exec {either_mpi}", 9)
        assert f"task {rank} has ended before MPI_Init" in early
    # The rank that leaves is the only task on its node.
    for code, status in [(0, 143), (5, 5)]:
        left = unshared.slurm("srun", "-N2", "-n2", "env", f"LEAVE={code}", either_mpi, status=status)
        assert "ended without MPI_Finalize" in left.stderr
    assert unshared.slurm("srun", "-N2", "-n2", either_mpi, 7, status=None).returncode == aborted.returncode
    assert unshared.slurm("srun", "-N2", "-n2", either_mpi).stderr.count("error") == 0
    twins = f"[ $SLURM_PROCID != 0 ] || exec {FOREVER}; {either_mpi} & {either_mpi}"
    assert "two processes of task" in fails(1, twins, 143)


def test_another_user_is_not_taken_for_a_rank(root, unshared):
    ask = """import os, socket
os.setuid(54321 if os.environ["SLURM_PROCID"] == "1" else 0)
with socket.create_connection(os.environ["PMI_PORT"].split(":")) as server:
    server.send(b"cmd=get_universe_size\\n")
    try:
        print(server.recv(99))
    except ConnectionResetError:
        print(b"")
"""
    said = unshared.slurm("srun", "-ln2", PYTHON, "-c", ask).stdout
    assert sorted(said.splitlines()) == ["0: b'cmd=universe_size size=2\\n'", "1: b''"]


def totals_in_containers(user, program, *libraries):
    image = make_image(user.home / "image.tar")
    paths = ["/usr", "/lib", "/lib64", "/etc/alternatives", program, *libraries]
    mounts = ",".join(f"{path}:{path}:ro" for path in paths)
    ran = user.slurm(
        "srun", "-N2", "-n3", f"--container-image={image}", f"--container-mounts={mounts}", program
    )
    return [total for _, _, total in sums(ran.stdout)]


def link_with(prefix, directory):
    program = directory / "all_reduce"
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    subprocess.run(["cc", "-o", program, PROGRAMS / "all_reduce.c", *flags], check=True)
    return program


def test_open_mpis_ranks_in_containers_find_each_other(root, unshared, all_reduce):
    assert totals_in_containers(unshared, all_reduce) == ["3"] * 3


# Containers talk over TCP, where Debian's MPICH 4.0 often hangs in MPI_Finalize, under its own mpiexec too.
@pytest.mark.slow
def test_mpichs_ranks_in_containers_find_each_other(root, unshared, tmp_path):
    prefix = conda_package("mpich=4.3")
    assert totals_in_containers(unshared, link_with(prefix, tmp_path), prefix) == ["3"] * 3


def test_mpichs_own_launcher_works_in_a_slurm_job(testbed, tmp_path):
    bed = testbed(2)
    subprocess.run(["mpicc.mpich", "-o", tmp_path / "sum", PROGRAMS / "all_reduce.c"], check=True)
    launch = "mpiexec.mpich -localhost 10.77.0.10 sh -c 'MUSTER_NODE=$(hostname -s) ./sum'"
    script = write_script(bed.dir, "-N 2 --ntasks-per-node=1", launch)
    assert sums(bed.muster("run", script).stdout) == [("0", "h0", "1"), ("1", "h1", "1")]


def test_replicas_may_share_a_machine(muster, all_reduce):
    ran = muster("run", "--runtime", "mpi", "--nodes", 3, "--gpus", 2, "--", *MPIRUN, all_reduce)
    assert sums(ran.stdout) == [(str(rank), f"node-{rank // 2}", "15") for rank in range(6)]


@pytest.fixture(scope="module")
def open_mpi_5(tmp_path_factory):
    """A PATH that has it, and a program that is linked with it."""
    prefix = conda_package("openmpi=5")
    assert "(Open MPI) 5." in subprocess.check_output([prefix / "bin" / "mpirun", "--version"], text=True)
    return f"{prefix}/bin:/usr/bin:/bin", link_with(prefix, tmp_path_factory.mktemp("mpi"))


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [2, 3, 4])
def test_open_mpi_5_sums_right_across_hosts_and_under_muster_up(testbed, user, open_mpi_5, replicas):
    path, program = open_mpi_5
    bed = testbed(replicas)
    options = [*run_on(replicas), "-e", f"PATH={path}"]
    ranks = range(2 * replicas)
    ran = bed.muster(*options, "--", *MPIRUN, program)
    assert sums(ran.stdout) == [(str(rank), f"h{rank // 2}", str(sum(ranks))) for rank in ranks]
    direct = bed.muster("run", write_script(bed.dir, f"-N {replicas} --ntasks-per-node=2", f"srun {program}"))
    assert sums(direct.stdout) == sums(ran.stdout)
    # The host must have another interface than loopback.
    user.prefix = ["nsenter", f"--net=/run/netns/{bed.namespace('h0')}"]
    user("up", "--nodes", replicas, "--cpus", 2)
    ran = user(*options, "--", *MPIRUN, program)
    assert sums(ran.stdout) == [(str(rank), f"node-{rank // 2}", str(sum(ranks))) for rank in ranks]
