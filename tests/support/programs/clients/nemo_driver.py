"""Runs a job of two nodes, a heterogeneous one, one that fails and one that it cancels."""

import time
from pathlib import Path

import nemo_run as run

HERE = Path.cwd()


def executor(**more):
    tunnel = run.LocalTunnel(job_dir="")
    return run.SlurmExecutor(account="lab", time="00:10:00", tunnel=tunnel, packager=run.Packager(), **more)


def note(name):
    return run.Script(inline=f"echo $SLURM_NTASKS > {HERE}/{name}-$MUSTER_NODE")


with run.Experiment("trial") as experiment:
    experiment.add(note("gang"), executor=executor(nodes=2, ntasks_per_node=1), name="gang")
    pair = [
        executor(nodes=1, ntasks_per_node=count, heterogeneous=True, het_group_indices=None)
        for count in (1, 2)
    ]
    experiment.add([note("first"), note("second")], executor=pair, name="pair")
    experiment.add(run.Script(inline="exit 3"), executor=executor(), name="failing")
    endless = experiment.add(
        run.Script(inline=f"touch {HERE}/begun; sleep 600"), executor=executor(), name="endless"
    )
    experiment.run(detach=False, tail_logs=False)
    while not (HERE / "begun").exists():
        time.sleep(0.1)
    experiment.cancel(endless)
print("states", {job.id: job.state.name for job in experiment.jobs})
