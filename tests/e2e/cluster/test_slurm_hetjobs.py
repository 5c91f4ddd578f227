"""Heterogeneous jobs and steps. tests/slurm compares them with Slurm's own."""

from harness import FOREVER

HEADER = "#SBATCH -J head -c2 --mem=100 -t 5\n#SBATCH hetjob\n#SBATCH -J pool -N2 -n3 --gres=gpu:1\n"


def test_each_component_has_its_own_resources_command_and_files(unshared):
    code = """srun -o head.out sh -c 'echo $SLURM_PROCID $SLURM_CPUS_PER_TASK $MUSTER_GPUS $ONLY' : \\
            -o pool.out --export=ALL,ONLY=pool sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS $MUSTER_GPUS $ONLY'
        srun --het-group=1 -N1 -n1 sh -c 'touch made; echo $SLURM_JOB_NAME $SLURM_JOB_NUM_NODES'"""
    job = unshared.sbatch("--wait", sh=HEADER + code)
    unshared("pull", job, ".")
    assert unshared.read("head.out") == "0 2 0\n"
    assert sorted(unshared.read("pool.out").splitlines()) == [f"{rank}/4 1 pool" for rank in [1, 2, 3]]
    assert (unshared.read("slurm-1.out"), unshared.read("made")) == ("pool 2\n", "")
    assert unshared.slurm("sacct", "-nP", "-o", "JobID,JobIDRaw,JobName,AllocTRES").stdout.splitlines() == [
        "1+0|1|head|cpu=2,mem=100M,node=1",
        "1+0.batch|1.batch|batch|cpu=2,mem=100M,node=1",
        "1+0.0|1.0|sh|cpu=2,node=1",
        "1+1|2|pool|cpu=3,mem=200M,node=2,gres/gpu=2",
        "1+1.0|2.0|sh|cpu=3,node=2",
        "1+1.1|2.1|sh|cpu=2,node=1",
    ]
    again = unshared("rerun", job).stdout.strip()
    assert again == "3"
    unshared("wait", again)
    assert unshared.json("show", again)["spec"]["roles"] == unshared.json("show", job)["spec"]["roles"]


def test_components_are_found_by_either_id_and_end_together(unshared):
    job = unshared.sbatch(sh=HEADER + FOREVER)
    unshared("wait", job, "--until", "running")
    for name in ["1+1", "2"]:
        assert unshared.slurm("squeue", "-h", "-j", name, "-o", "%i %j %l").stdout == "1+1 pool 5:00\n"
        assert (
            unshared.slurm("srun", f"--jobid={name}", "--overlap", "printenv", "SLURM_JOB_NAME").stdout
            == 2 * "pool\n"
        )
        assert "is a component of job 1" in unshared.slurm("scancel", name, status=1).stderr
    assert (
        "the job has 2 components"
        in unshared.slurm("srun", "--jobid=1", "--het-group=2", "true", status=1).stderr
    )
    for some in ["1+0", "--name=head", "--name=pool"]:
        assert "is a component of job 1" in unshared.slurm("scancel", some, status=1).stderr
    assert unshared.slurm("scontrol", "write", "batch_script", "1+1", "-").stdout.startswith("#!/bin/bash")
    assert unshared.slurm("scancel", "-v", "1+0", "1+1").stderr.count("Terminating job") == 1
    unshared("wait", job, status=143)
    assert (
        unshared.slurm("sacct", "-nXP", "-j", 2, "--whole-hetjob=yes", "-o", "JobID").stdout == "1+0\n1+1\n"
    )


def test_components_share_nodes_only_if_they_must(unshared):
    def nodes(count):
        words = " : ".join(count * ["-n1"]).split()
        return unshared.slurm("srun", *words, "printenv", "MUSTER_NODE").stdout.split()

    assert len(set(nodes(4))) == 4
    assert len(nodes(32)) == 32


def test_any_job_may_have_a_step_of_several_commands(unshared):
    job = unshared.sbatch(
        "--wait", "-N3", sh="srun -l -N1 -n1 echo one : -N2 -n2 echo two | sort; srun true : true", status=1
    )
    lines = unshared.log(job, "--raw")
    assert lines[:3] == ["0: one", "1: two", "2: two"]
    assert "cannot each have nodes of their own" in lines[3]


def test_what_holds_for_the_whole_job_is_given_once(unshared):
    def submit(*options, **more):
        return unshared.slurm("sbatch", "--hold", *options, "--wrap=true", **more).stderr

    assert "without effect here: --time of component 1" in submit("-t", 5, ":", "-t", 9)
    submit(":", "--dependency=afterok:1")
    assert unshared.json("show", 3)["spec"]["dependency"] == "afterok:1"
    assert "holds for all components" in submit("--begin=now+1hour", ":", "--begin=now+2hour", status=1)
    assert "cannot have --array" in submit("--array=1-2", ":", "-n1", status=1)
    assert "at most 128 components" in submit(*128 * [":"], status=255)


def test_each_component_of_a_step_has_its_own_exit_code(unshared):
    code = f"""srun true : sh -c 'exit 3'
        srun --mpi=none sh -c '{FOREVER}' : -K --mpi=pmix -N1 -n1 false
        exit 4"""
    job = unshared.sbatch("--wait", sh=HEADER + code, status=4)
    assert "without effect here: --mpi after the colon" in unshared("logs", job).stdout
    rows = unshared.slurm("sacct", "-nP", "-o", "JobID,State,ExitCode,DerivedExitCode").stdout.split()
    assert rows == [
        "1+0|FAILED|4:0|0:15",
        "1+0.batch|FAILED|4:0|",
        "1+0.0|COMPLETED|0:0|",
        "1+0.1|CANCELLED|0:15|",
        "1+1|FAILED|4:0|3:0",
        "1+1.0|FAILED|3:0|",
        "1+1.1|FAILED|1:0|",
    ]
    assert unshared.slurm("sacct", "-nXP", "-o", "Derived").stdout.split() == ["0:15", "3:0"]
    unshared.sbatch("--hold", sh=HEADER + "true")
    unshared.slurm("scancel", "--me")
    assert unshared.slurm("squeue", "-h").stdout == ""
