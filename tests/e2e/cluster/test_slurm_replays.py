"""Command lines of tools that do not run here, and that Slurm 22.05 lacks or answers only with a database.

tests/slurm/cases/clients.sh has their other lines.
"""

import pwd

from harness import FOREVER
from images import make_image


def test_open_ondemand(unshared):
    job = unshared.sbatch("-M", "muster", "--wait", "-J", "app", "--mem=512", "--qos=normal", sh="true")
    fields = "User,JobId,JobName,Elapsed,ReqMem,AllocCPUS,Timelimit,State,Partition,ReqTRES"
    listing = [
        "-M",
        "muster",
        "-P",
        "--delimiter",
        "\x1f",
        "-n",
        "--units",
        "G",
        "--allocations",
        "-o",
        fields,
    ]
    me, *row = unshared.slurm(
        "sacct", *listing, "--state", "CD", "-j", job, "-S", "2020-01-01", "-E", "now"
    ).stdout.split("\x1f")
    assert pwd.getpwnam(me)
    assert row[:2] + row[3:] == [
        "1",
        "app",
        "0.50G",
        "1",
        "UNLIMITED",
        "COMPLETED",
        "default",
        "cpu=1,mem=0.50G,node=1\n",
    ]
    accounts = [
        "-nP",
        "show",
        "users",
        "withassoc",
        "format=account,qos",
        "where",
        f"user={me}",
        "cluster=muster",
    ]
    assert unshared.slurm("sacctmgr", *accounts).stdout == "default|\n"
    nodes = unshared.slurm(
        "sinfo", "-M", "muster", "-ahNO", "nodehost:100,gres:512,gresused:512,statelong"
    ).stdout
    assert nodes.split()[:4] == ["node-0", "gpu:4,shard:32", "gpu:0", "idle"]


def test_skypilot_and_dstack(root, unshared):
    image = make_image(unshared.outside("image.tar"))
    flags = "--container-remap-root --no-container-mount-home --container-writable"
    create = f"--container-image={image} --container-name=sky:create --container-mounts=$PWD:/work {flags}"
    steps = "--overlap --unbuffered --nodes=2 --ntasks-per-node=1"
    job = unshared.sbatch("-N2", sh=f"srun {steps} {create} sh -c 'touch /set-up; echo ready; {FOREVER}'")
    unshared.await_log(job, "ready", 2)
    state = ["squeue", "-h", "--only-job-state", "--jobs", job, "-o", "%T"]
    assert unshared.slurm(*state).stdout == "RUNNING\n"
    later = unshared.slurm(
        "srun", f"--jobid={job}", *steps.split(), "--container-name=sky:exec", "ls", "/set-up"
    )
    assert later.stdout == 2 * "/set-up\n"
    unshared.slurm("scancel", job)
    unshared("wait", job, status=143)
    assert unshared.slurm(*state).stdout == "CANCELLED\n"
