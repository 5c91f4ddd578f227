"""The options of Slurm's commands, and those commands that only ask."""

import json
import os
import pwd
import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from harness import FOREVER, UnsharedHosts, eventually, gate

MANUALS = Path(__file__).with_name("slurm_options.txt").read_text().split("\n\n")[1:]


@pytest.mark.parametrize("manual", MANUALS, ids=lambda manual: manual.split()[0])
def test_no_option_of_the_manual_is_unknown(user, manual):
    command, *options = manual.split()
    for option in options:
        words = [option.removesuffix("="), "gres/gpu:1"] if option.endswith("=") else [option]
        ran = user.slurm(command, *words, "--help", status=None)
        is_refused = "is not supported\n" in ran.stderr and "hint: " in ran.stderr
        assert is_refused or f"Usage: {command}" in ran.stdout, (option, ran.stderr)


def test_options_are_honoured_passed_over_aloud_or_refused(unshared):
    def ids(command, *options):
        plain = {"squeue": ["-h", "-t", "all", "-o", "%i"], "sacct": ["-nXP", "-o", "JobID"]}[command]
        return unshared.slurm(command, *plain, *options).stdout.split()

    unshared.sbatch(
        "--hold", "-N2", "-t", 5, "--qos=high", "--wckey=k", "-L", "matlab:2", "--mem=2G", sh="true"
    )
    unshared.sbatch("--hold", "--tres-per-task=cpu=3,gres/gpu:1", "-t", 9, sh="true")
    for command, options, expected in [
        ("squeue", ["--qos=high"], ["1"]),
        ("squeue", ["-L", "matlab"], ["1"]),
        ("squeue", ["--notme"], []),
        ("squeue", ["-R", "other"], []),
        ("squeue", ["--running-under=5"], []),
        ("squeue", ["--use", os.getuid(), "-M", "muster", "--sort=-C"], ["2", "1"]),
        ("sacct", ["--clusters=all", "-W", "k"], ["1"]),
        ("sacct", ["--nnodes=2-3"], ["1"]),
        ("sacct", ["--ncpus=3"], ["2"]),
        ("sacct", ["-k", 6, "-K", 10], ["2"]),
        ("sacct", ["--reason=JobHeldUser", "-g", os.getgid()], ["1", "2"]),
        ("sacct", ["-g", "no-such-group"], []),
    ]:
        assert ids(command, *options) == expected, options
    assert unshared.slurm("squeue", "-h", "--noconvert", "-o", "%m %b").stdout == "2048M N/A\n0M gres:gpu:1\n"
    assert "without effect here: --verbose" in unshared.slurm("squeue", "-v").stderr
    assert unshared.slurm("sacct", "-nB", "-j", 1).stdout == "#!/bin/bash\ntrue\n"
    assert "LANG=C.UTF-8\n" in unshared.slurm("sacct", "--env-vars", "-j", 1).stdout
    assert unshared.slurm("sprio", "-h", "-j", 2, "-o", "%i %Y %F").stdout == "2 0 0\n"
    for command, error in [
        (["squeue", "-M", "other"], "there is no cluster 'other'"),
        (["squeue", "--no"], "is ambiguous"),
        (["squeue", "--json=v0.0.44"], "only the schema v0.0.39"),
        (["sacct", "--flags=SchedMain"], "--flags is not supported"),
        (["sacctmgr", "add", "user", "x"], "it can only list"),
    ]:
        assert error in unshared.slurm(*command, status=1).stderr
    assert unshared.slurm("scancel", "-i", "--me").stdout.count("[y/n]") == 2
    unshared.slurm("scancel", "--qos=high")
    assert (
        unshared.slurm("squeue", "-h", "--only-job-state", "-j", "1,2", "-o", "%T").stdout
        == "PENDING\nCANCELLED\n"
    )


def test_json_has_jobs_steps_and_nodes(unshared):
    def ask(*command):
        return json.loads(unshared.slurm(*command, "--json").stdout)

    name = 'a "quoted" name'
    unshared.sbatch("--wait", "-J", name, "-t", 2, sh="srun sh -c 'exit 3'", status=3)
    running = unshared.sbatch("-N2", "--gres=gpu:1", sh=f"srun {FOREVER}")
    eventually(lambda: len(ask("squeue", "--steps")["steps"]) == 2)
    failed = ask("sacct")["jobs"][0]
    assert (failed["name"], failed["state"]["current"], failed["time"]["limit"]["number"]) == (
        name,
        "FAILED",
        2,
    )
    assert [
        (step["step"]["id"]["step_id"], step["exit_code"]["return_code"]) for step in failed["steps"]
    ] == [("batch", 3), ("0", 3)]
    [job] = ask("squeue")["jobs"]
    assert (job["job_id"], job["job_state"], job["tres_alloc_str"]) == (
        2,
        "RUNNING",
        "cpu=2,node=2,gres/gpu=2",
    )
    assert ask("scontrol", "show", "job", running)["jobs"][0]["nodes"] == job["nodes"]
    assert [
        (group["node"]["state"], group["gres"]["used"], group["nodes"]["total"])
        for group in ask("sinfo")["sinfo"]
    ] == [(["MIXED"], "gpu:1", 2), (["IDLE"], "gpu:0", 2)]
    assert len(ask("scontrol", "show", "nodes")["nodes"]) == 4
    assert ask("scontrol", "ping")["pings"][0]["pinged"] == "UP"


def test_steps_can_be_listed_measured_and_followed(unshared):
    go = unshared.outside("go")
    job = unshared.sbatch("-N2", sh=f"srun sh -c 'echo early $SLURM_PROCID; {gate(go)}; echo late; exit 4'")
    eventually(
        lambda: "State=RUNNING" in unshared.slurm("scontrol", "show", "step", f"{job}.0", status=None).stdout
    )
    assert unshared.slurm("squeue", "-hs", "-o", "%i %j %A").stdout == "1.batch batch 1\n1.0 sh 2\n"
    assert re.fullmatch(
        r"1\.0\|\d+K\|2\n", unshared.slurm("sstat", "-nP", "-j", job, "-o", "JobID,MaxRSS,NTasks").stdout
    )
    assert "Node 1 (127.0.0.2), 1 task(s): 1" in unshared.slurm("sattach", "--layout", f"{job}.0").stdout
    attached = unshared.start("-l", "--output-filter=1", f"{job}.0", program="slurm/sattach", text=True)
    go.touch()
    assert (attached.communicate()[0], attached.returncode) == ("1: early 1\n1: late\n", 4)
    assert "no steps running" in unshared.slurm("sstat", "-j", f"{job}.0", status=1).stderr


def test_each_attempt_can_have_a_line(unshared):
    unshared.sbatch(
        "--wait", sh=f"((SLURM_RESTART_COUNT)) || {{ scontrol requeue $SLURM_JOB_ID; {FOREVER}; }}"
    )
    assert unshared.slurm("sacct", "-nXPD", "-o", "State,Restarts").stdout == "REQUEUED|0\nCOMPLETED|1\n"


def test_accounts_reservations_and_settings(unshared_cluster):
    user = unshared_cluster(
        "keep_jobs_for: 2h\nprojects: {lab: {share: 3, max_gpus: 8}, closed: {users: [nobody]}}"
    )
    me = user.slurm("sshare", "-nUP", "-A", "lab", "-o", "User").stdout.strip()
    assert user.slurm("sacctmgr", "-nsP", "list", "user", me, "format=account").stdout == "default\nlab\n"
    listed = user.slurm(
        "sacctmgr", "-nP", "show", "assoc", "account=lab,closed", "format=Account,User,GrpTRES"
    )
    assert set(listed.stdout.split()) == {
        "closed||",
        "closed|nobody|",
        "lab||gres/gpu=8",
        "lab|nobody|",
        f"lab|{me}|",
    }
    assert user.slurm("sshare", "-nP", "-A", "lab", "-o", "User,RawShares").stdout == f"|3\n{me}|1\n"
    assert re.search(r"^MinJobAge += 7200 sec$", user.slurm("scontrol", "show", "config").stdout, re.M)
    user("reserve", "create", "paper", "--nodes", "node-1", "--users", me, "--duration", "1h")
    shown = user.slurm("scontrol", "-o", "show", "res", "paper").stdout
    assert re.fullmatch(
        r"ReservationName=paper .* Duration=01:00:00 Nodes=127.0.0.2 .* State=ACTIVE\n", shown
    )
    assert user.slurm("sinfo", "-hT").stdout.split()[:2] == ["paper", "ACTIVE"]
    assert user.slurm("sinfo", "-hN", "-S", "-N", "-o", "%N:%i").stdout == "127.0.0.2:paper\n127.0.0.1:\n"


def test_a_trial_submission_asks_the_cluster(unshared):
    def trial(*options, **more):
        return unshared.slurm("sbatch", "--test-only", *options, "--wrap=true", **more).stderr

    assert re.search(
        r"Job 1 to start at \S+ using 6 processors on nodes 127.0.0.1,127.0.0.2 in", trial("-N2", "-c3")
    )
    assert "the job would be refused" in trial("--gres=gpu:5", status=1)
    job = unshared.sbatch("-N4", "--exclusive", "-t", 90, sh=FOREVER)
    unshared("wait", job, "--until", "running")
    expected = datetime.fromisoformat(re.search(r"start at (\S+)", trial())[1])
    assert timedelta(minutes=85) < expected - datetime.now() < timedelta(minutes=95)
    assert "cannot be told" in trial("--hold")
    assert "Job 2 to start" in unshared.slurm("srun", "--test-only", "true").stderr
    assert len(unshared.json("queue", "--all")) == 1


class HostsWithAHome(UnsharedHosts):
    def boot_script(self, name):
        return f"mount --bind {self.dir}/home {pwd.getpwuid(0).pw_dir}"


def test_a_login_adds_what_the_job_was_not_given(root, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.profile").write_text(
        "echo noise; export FROM_LOGIN=yes BOTH=login PATH=/opt/login:$PATH"
    )
    show = (
        "echo ${FROM_LOGIN-no} $BOTH $(echo $PATH | grep -c /opt/login) $(srun /bin/printenv SLURM_JOB_UID)"
    )
    cases = {
        "--get-user-env=L": "yes given 0 0",
        "--export=BOTH": "yes given 1 0",
        "--export=NIL": "no 0 0",
    }
    with HostsWithAHome(tmp_path, 1) as bed:
        for option, expected in cases.items():
            job = bed.user.sbatch("--wait", option, sh=show, env={"BOTH": "given"})
            assert bed.user.log(job, "--raw") == [expected], option


def test_variables_stand_for_options_that_are_not_typed(unshared):
    def under(variables, *command):
        unshared.env.update(variables)
        said = unshared.slurm(*command).stdout.split()
        for name in variables:
            del unshared.env[name]
        return said

    for name in ["keep", "drop"]:
        unshared.sbatch("--hold", "-J", name, sh="true")
    assert under({"SQUEUE_FORMAT2": "Name", "SQUEUE_SORT": "j"}, "squeue", "-h") == ["drop", "keep"]
    assert under({"SQUEUE_FORMAT2": "Name", "SQUEUE_NAMES": "drop"}, "squeue", "-ho", "%i") == ["2"]
    assert under({"SQUEUE_NAMES": "drop"}, "squeue", "-ho", "%i", "-n", "keep") == ["1"]
    under({"SCANCEL_NAME": "drop", "SCANCEL_INTERACTIVE": "false"}, "scancel", "--me")
    assert under({"SQUEUE_FORMAT": "%j"}, "squeue", "-h") == ["keep"]
    job = {"SLURM_NTASKS": "2", "SLURM_JOB_NAME": "named", "SLURM_TIMELIMIT": "7", "SLURM_LABELIO": "1"}
    assert sorted(under(job, "srun", "echo", "a")) == ["0:", "1:", "a", "a"]
    assert under(job, "srun", "-n1", "printenv", "SLURM_NTASKS") == ["0:", "1"]
    assert under({}, "sacct", "-nXPj", 3, "-o", "JobName,Timelimit") == ["named|00:07:00"]


def test_sacct_finds_jobs_by_the_state_that_they_had_then(unshared):
    unshared.sbatch("--hold", sh="true")
    unshared.sbatch("--wait", "--begin=now+2", sh="sleep 3; exit 1", status=1)
    times = unshared.slurm("sacct", "-nXPj", 2, "-o", "Eligible,Start,End").stdout.strip().split("|")
    eligible, start, end = times
    during = (datetime.fromisoformat(start) + timedelta(seconds=1)).isoformat()
    for options, expected in [
        (["-s", "R"], []),
        (["-s", "R", "-S", during], ["2"]),
        (["-s", "R", "-S", during, "-E", during], ["2"]),
        (["-s", "F,PD", "-S", during, "-E", during], []),
        (["-s", "F", "-S", during, "-E", end], ["2"]),
        (["-s", "PD", "-S", eligible, "-E", during], ["2"]),
    ]:
        assert unshared.slurm("sacct", "-nXP", "-o", "JobID", *options).stdout.split() == expected, options
