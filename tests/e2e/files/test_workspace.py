"""Where a job sees its workspace, what of it is kept, and how that comes back."""

import os
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path

import muster as sdk
import pytest
from harness import FOREVER, PYTHON, eventually
from images import make_image
from pulling import Gate, listed, pull, pulled, said, until_saved

PATHS = "echo $(pwd -P) $MUSTER_CHECKPOINT_DIR $MUSTER_OUTPUT_DIR"
OWN_DIRS = "/run/muster-job/checkpoint /run/muster-job/output"


def test_what_a_job_changes_is_kept_and_the_rest_is_not(unshared_cluster):
    user = unshared_cluster()
    user.write(".gitignore", "out/\n*.pt\n")
    for name in ["same", "edited", "gone"]:
        user.write(name, "old\n")
    code = """mkdir -p out tmp/deep src/__pycache__ env/lib; echo weights > out/model.pt
        echo new > edited; rm gone
        touch tmp/deep/x a.cache src/__pycache__/m.pyc env/pyvenv.cfg env/lib/big $TMPDIR/t; mkfifo pipe
        : >> same; : >> built; git init -q; echo metric > $MUSTER_OUTPUT_DIR/m"""
    ran = user.run("--scratch", "tmp/", "--scratch", "*.cache", "--setup", "echo x > built", sh=code)
    assert (
        "it left 3 files (19 B), the largest being 'out/model.pt': `muster pull 1` fetches them" in ran.stderr
    )
    assert pulled(user, 1) == {"out/model.pt": b"weights\n", "edited": b"new\n", "m": b"metric\n"}
    assert pulled(user, 1, "--path", "./out/", "--path", "ed*").keys() == {"out/model.pt", "edited"}
    assert pulled(user, 1, "--code")["edited"] == b"old\n"
    assert listed(user, 1) == ["edited", "m", "out/model.pt"]
    assert user.json("show", 1)["files"]["results"] == {"files": 3, "bytes": 19}
    assert "has no file 'absent'" in user("pull", 1, "--path", "absent", status=1).stderr
    assert sorted(os.listdir(user.home)) == [".gitignore", "edited", "gone", "same"]
    assert "the pattern is empty" in user("submit", "--scratch", " ", "--", "true", status=2).stderr


@pytest.mark.parametrize(
    ("first", "second"), [("venv", "results"), ("results", "venv")], ids=["venv first", "results first"]
)
def test_results_inside_a_virtual_environments_directory_are_kept(unshared_cluster, first, second):
    user = unshared_cluster()
    steps = {
        "venv": f"""for dir in run .venv; do {PYTHON} -m venv --without-pip $dir; done; touch .venv/LICENSE
            mkdir -p conda/conda-meta conda/nvvm; touch conda/nvvm/tool""",
        "results": "mkdir -p run .venv conda/out; echo 1 | tee run/scores.json .venv/best.pt conda/out/m",
    }
    user.run(sh=f"{steps[first]}; touch a; {until_saved('a')}; {steps[second]}; echo 1 > run/late")
    assert listed(user, 1) == [".venv/best.pt", "a", "conda/out/m", "run/late", "run/scores.json"]


def test_a_virtual_environment_leaves_no_directory_for_a_restart_to_trust(unshared_cluster):
    user = unshared_cluster()
    code = f"""[ -d env ] || {PYTHON} -m venv --without-pip env; touch a; {until_saved("a")}
        env/bin/python -c 'import os; exit(os.environ["MUSTER_ATTEMPT"] == "0")'"""
    user.run("--max-restarts", 1, sh=code)


def test_a_chosen_path_may_be_a_link_or_lie_at_any_depth_and_must_exist(unshared_cluster, sdk_as):
    user = unshared_cluster()
    user.run(sh="mkdir -p out/a/b; echo 1 > out/a/b/m.pt; echo 2 > top.pt; ln -s a/b out/last")
    for path in ["out/last", "out/last/m.pt"]:
        assert pulled(user, 1, "--path", path) == {"out/last/m.pt": b"1\n"}
    assert listed(user, 1, "--path", "**/*.pt") == ["out/a/b/m.pt", "top.pt"]
    assert "has no file 'typo'" in user("pull", 1, "--path", "top.pt", "--path", "typo", status=1).stderr
    with pytest.raises(sdk.NotFound, match="has no file 'typo'"):
        sdk_as(user).job(1).pull(path=["top.pt", "typo"])


def test_run_pull_never_overwrites_what_was_changed_meanwhile(unshared_cluster):
    user = unshared_cluster()
    go = Gate(user)
    for name in ["mine", "untouched"]:
        user.write(name, "old\n")
    run = user.start(
        "run", "--pull", "--", "sh", "-c", f"echo job | tee mine untouched new both; {go}; exit 3"
    )
    eventually(lambda: user.json("queue"))
    user.await_log(1, "job")
    for name in ["mine", "both"]:
        user.write(name, "edited\n")
    go.open()
    assert b"you have changed 'both', 'mine' meanwhile" in run.communicate()[1]
    assert run.returncode == 3
    theirs = dict.fromkeys(["mine.job-1", "both.job-1", "untouched", "new"], "job\n")
    assert {path.name: path.read_text() for path in user.home.iterdir()} == theirs | {
        "mine": "edited\n",
        "both": "edited\n",
    }


@pytest.mark.parametrize("through", ["command", "sdk"])
def test_pulling_in_place_keeps_the_ignored_files_that_the_job_never_saw(unshared_cluster, sdk_as, through):
    user = unshared_cluster()
    for name, text in {".gitignore": "*.log", "train.log": "history\n", "same.log": "new\n"}.items():
        user.write(name, text)
    code = "echo new | tee -a train.log same.log"
    if through == "command":
        assert "your 'train.log' was no part of the snapshot" in user.run("--pull", sh=code).stderr
    else:
        user.run(sh=code)
        with pytest.warns(sdk.MusterWarning, match="your 'train.log' was no part of the snapshot"):
            sdk_as(user).job(1).pull(in_place=True)
    assert {path.name: path.read_text() for path in user.home.glob("*.log*")} == {
        "train.log": "new\n",
        "train.log.before-job-1": "history\n",
        "same.log": "new\n",
    }


@pytest.mark.filterwarnings("ignore::muster.MusterWarning")
@pytest.mark.parametrize("through", ["command", "sdk"])
def test_a_pull_keeps_the_users_edits_and_replaces_the_rest(unshared_cluster, sdk_as, through):
    user = unshared_cluster()
    got = user.write("../got/old", "old\n").parent
    os.utime(got / "old", (0, 0))
    job = user.submit("--hold", sh="echo job | tee old early late same")
    # File times lag behind the clock by a tick.
    submitted = time.time_ns()
    eventually(lambda: user.write("../got/early", "mine\n").stat().st_mtime_ns > submitted)
    user("release", job)
    user("wait", job)
    user.write("../got/late", "mine\n")
    user.write("../got/same", "job\n")
    for _ in range(2):
        user("pull", job, got) if through == "command" else sdk_as(user).job(job).pull(got)
    assert {path.name: path.read_text() for path in got.iterdir()} == {
        **dict.fromkeys(["old", "early", "late", "same"], "job\n"),
        **dict.fromkeys(["early.before-job-1", "late.before-job-1"], "mine\n"),
    }


@pytest.mark.filterwarnings("ignore::muster.MusterWarning")
@pytest.mark.parametrize("through", ["command", "sdk"])
def test_a_pull_leaves_no_torn_file_over_a_whole_one_and_no_stale_journal(unshared_cluster, sdk_as, through):
    user = unshared_cluster()
    user.run(sh="echo torn > model.bin; echo new > runs.db; kill -9 $$", status=137)
    got = user.write("../got/model.bin", "whole\n").parent
    user.write("../got/runs.db-wal", "old\n")
    user("pull", 1, got) if through == "command" else sdk_as(user).job(1).pull(got)
    assert {path.name: path.read_text() for path in got.iterdir()} == {
        "model.bin": "whole\n",
        "model.bin.unfinished": "torn\n",
        "runs.db": "new\n",
        "runs.db-wal.before-job-1": "old\n",
    }
    assert "'model.bin.unfinished" in user("pull", 1, got, "--path", "model.bin").stderr


@pytest.mark.parametrize("through", ["command", "sdk"])
def test_results_are_exact(unshared_cluster, sdk_as, through):
    user = unshared_cluster()
    user.write("config", "from the snapshot\n")
    code = r"""truncate -s 200M sparse; echo x >> sparse; truncate -s 100M hollow
        mkdir -m 700 private; mkdir locked; echo k > locked/key; chmod 400 locked/key; chmod 500 locked
        echo > tool; chmod 751 tool; touch -d 2020-02-02 tool
        ln tool twin; echo late >> twin; touch -d 2020-02-02 twin
        echo w > $MUSTER_CHECKPOINT_DIR/w; echo bytes > "$(printf 'caf\351')"
        ln -s $PWD/tool $MUSTER_OUTPUT_DIR/to-workspace; ln -s $MUSTER_CHECKPOINT_DIR to-checkpoint
        ln -s config to-code; ln -s /nowhere foreign
        echo workspace > clash; echo output > $MUSTER_OUTPUT_DIR/clash"""
    user.run(sh=code)
    got = pull(user, 1) if through == "command" else sdk_as(user).job(1).pull(user.dir.parent / "got")
    assert (got / "sparse").stat().st_size == (200 << 20) + 2
    assert (got / "hollow").stat().st_size == 100 << 20
    assert sum((got / name).stat().st_blocks for name in ["sparse", "hollow"]) < 1000
    modes = {
        name: stat.S_IMODE((got / name).stat().st_mode)
        for name in ["private", "locked", "locked/key", "tool"]
    }
    assert modes == {"private": 0o700, "locked": 0o500, "locked/key": 0o400, "tool": 0o751}
    assert (got / "tool").stat().st_mtime < 1.6e9
    assert [os.readlink(got / name) for name in ["to-workspace", "foreign"]] == ["tool", "/nowhere"]
    names = [
        "to-workspace",
        "to-checkpoint/w",
        "to-code",
        "clash",
        "clash.workspace",
        os.fsdecode(b"caf\xe9"),
    ]
    assert [(got / name).read_text() for name in names] == [
        "\nlate\n",
        "w\n",
        "from the snapshot\n",
        "output\n",
        "workspace\n",
        "bytes\n",
    ]


def test_names_that_clash_lose_nothing(unshared_cluster):
    user = unshared_cluster()
    long = "n" * 252
    user.run("--nodes", 2, sh=f"echo $RANK | tee m {long}; [ $RANK = 1 ] || echo mine > m.node-1")
    files = pulled(user, 1)
    assert (files["m"], files["m.node-1"], files["m.node-1.2"]) == (b"0\n", b"mine\n", b"1\n")
    assert "'m.node-1.2'" in user("pull", 1, "../got").stderr
    assert (files[long], files[f"{long[:248]}.node-1"]) == (b"0\n", b"1\n")


def test_the_sdk_lists_and_pulls_what_a_function_wrote(unshared_cluster, sdk_as):
    client = sdk_as(unshared_cluster())
    Path("notes").write_text("old")

    def train():
        os.mkdir("out")
        for name in ["out/model.pt", "notes", "big.tmp"]:
            Path(name).write_text("job")
        return os.getcwd()

    job = client.submit(train, scratch=["*.tmp"])
    assert job.result() == os.getcwd()
    assert [(file.path, file.size) for file in job.files()] == [("notes", 3), ("out/model.pt", 3)]
    assert os.listdir(job.pull("../part", path="out")) == ["out"]
    assert (job.pull("../code", code=True) / "notes").read_text() == "old"
    Path("notes").write_text("edited")
    with pytest.warns(sdk.MusterWarning, match="you have changed 'notes'"):
        job.pull(in_place=True)
    assert [Path(name).read_text() for name in ["notes", "notes.job-1", "out/model.pt"]] == [
        "edited",
        "job",
        "job",
    ]


def test_an_allocation_keeps_its_edits_and_a_script_what_it_saves_beside_itself(unshared_cluster):
    user = unshared_cluster()
    job = user("alloc").stdout.strip()
    user("exec", job, "--", "sh", "-c", "echo work > notebook.ipynb")
    user("cancel", job)
    user("wait", job, status=None)
    assert pulled(user, job) == {"notebook.ipynb": b"work\n"}
    user.write("src/train.py", "import pathlib; pathlib.Path(__file__).with_name('model').write_text('w')")
    user("run", "src/train.py")
    assert pulled(user, 2) == {"src/model": b"w"}


@pytest.mark.parametrize("directive", ["#MUSTER --nodes 2", "#SBATCH --nodes 2"])
def test_what_a_script_writes_beside_its_copy_is_among_its_outputs(muster, directive):
    code = 'cd "$(dirname "$0")"; mkdir out; echo w$RANK > out/model; ln -s out/model best'
    job = muster("submit", muster.write("train.sh", f"#!/bin/sh\n{directive}\n{code}\n")).stdout.split()[-1]
    muster("wait", job)
    files = pulled(muster, job)
    assert files["beside-script/out/model"] == files["beside-script/best"]
    if "MUSTER" in directive:
        assert (files["beside-script/best"], files["beside-script-1/best"]) == (b"w0\n", b"w1\n")
    assert "among its outputs, in beside-script/" in muster("logs", job).stdout


def test_a_later_attempt_replaces_what_an_earlier_wrote_beside_the_script(muster):
    code = """cd "$(dirname "$0")"; mkdir runs; cd runs; mkfifo b; ln -s z a
        echo $MUSTER_ATTEMPT > z; [ $MUSTER_ATTEMPT = 1 ]"""
    muster("run", "--max-restarts", 1, muster.write("train.sh", f"#!/bin/sh\n{code}\n"))
    assert pulled(muster, 1) == {"beside-script/runs/a": b"1\n", "beside-script/runs/z": b"1\n"}


def test_a_slurm_script_off_a_shared_path_keeps_what_it_writes_beside_its_copy(unshared_cluster):
    user = unshared_cluster()
    user("run", user.write("train.sh", '#!/bin/sh\n#SBATCH --nodes 1\necho w > "$(dirname "$0")/model"\n'))
    assert pulled(user, 1)["beside-script/model"] == b"w\n"


def test_the_sdk_pulls_a_whole_array_as_the_command_does(unshared_cluster, sdk_as):
    user = unshared_cluster()
    job = user.submit("--array", "0-2", sh="echo > same; echo $MUSTER_ARRAY_INDEX > score")
    user("wait", job)
    # An element that waits to run again still has its files.
    user("requeue", "--hold", f"{job}_1")
    got = sdk_as(user).job(job).pull("../got")
    files = {path.name: path.read_bytes() for path in got.iterdir()}
    assert files == {"same": b"\n", "score": b"0\n", "score.job-1_1": b"1\n", "score.job-1_2": b"2\n"}
    assert files == pulled(user, job)


def test_a_workspace_is_kept_where_the_other_directories_are_shared(muster):
    muster.write("project/code", "")
    muster.run("--sync=project", sh="echo w > model; echo o > $MUSTER_OUTPUT_DIR/model")
    assert pulled(muster, 1) == {"model": b"o\n", "model.workspace": b"w\n"}


def test_slurms_paths_are_true_on_a_node_that_lacks_the_directory(unshared_cluster):
    user = unshared_cluster()
    user.write("tools/helper.sh", "echo helper")
    script = """#!/bin/bash
        field() { scontrol show job $SLURM_JOB_ID | sed -n "s/^ *$1=//p"; }
        cd $SLURM_SUBMIT_DIR && srun -N2 sh "$(dirname "$(field Command)")/helper.sh"
        until grep -q helper "$(field StdOut)"; do sleep 0.02; done; cp slurm-$SLURM_JOB_ID.out copy.log
        scontrol write batch_script $SLURM_JOB_ID copy.sh"""
    user.write("tools/job.sh", script)
    user.slurm("sbatch", "--hold", "-N2", "tools/job.sh")
    project, user.home = user.home, user.home.parent
    shutil.rmtree(project)
    user("release", 1)
    user("wait", 1)
    files = pulled(user, 1)
    assert files["copy.sh"].decode() == script
    assert files["copy.log"].startswith(b"helper\n")
    assert files["slurm-1.out"].count(b"helper\n") == 2
    assert not project.exists()


@pytest.mark.parametrize("kind", ["processes", "containers"])
@pytest.mark.parametrize("where", ["/home/user1/deep/project", "/home/laptop/project"])
def test_the_paths_are_the_same_on_hosts_that_lack_them_and_nothing_stays_behind(
    multi_user_cluster, kind, where
):
    lab = multi_user_cluster(2)
    user = lab.member("user1")
    user.cwd, project = where, lab.dir / "disk-scheduler" / where[1:]
    project.mkdir(parents=True)
    options = ["--image", make_image(lab.srv / "image.tar")] if kind == "containers" else []
    code = f"{PATHS} $(cat {where}/state* 2>/dev/null); echo $RANK > {where}/state"
    assert said(user.run("--nodes", 2, *options, sh=code)) == [f"{where} {OWN_DIRS}"] * 2
    user("requeue", 1)
    user("wait", 1)
    assert sorted(said(user("logs", 1))) == [f"{where} {OWN_DIRS} {rank}" for rank in range(2)]
    for host in lab.hosts:
        assert not (lab.dir / f"disk-{host}" / Path(where).parent.relative_to("/")).exists()


def test_setuid_programs_gain_nothing_where_the_workspace_covers_anothers_directory(multi_user_cluster):
    lab = multi_user_cluster(1)
    user = lab.member("user1")
    code = "grep NoNewPrivs /proc/self/status; ls /home/user1"
    assert said(user.run(sh=code)) == ["NoNewPrivs:\t0", "project"]
    for host in ["scheduler", "h0"]:
        (lab.dir / f"disk-{host}/home/system").mkdir()
    assert said(user.run(sh=code, cwd="/home/system")) == ["NoNewPrivs:\t1", "project"]
    # A path below another user's home opens nothing of that home.
    (lab.dir / "disk-h0/home/user2/secret").write_text("")
    (lab.dir / "disk-scheduler/home/user2").chmod(0o755)
    code = "echo > own; ls; ls .. 2>&- || cat ../secret 2>&- || echo closed"
    assert said(user.run(sh=code, cwd="/home/user2/project")) == ["own", "closed"]


def test_an_agent_without_root_gives_the_same_paths(unprivileged):
    user = unprivileged
    user("up", "--unshared")
    owner = user.home.stat()
    project = user.home / "project"
    for path in [project, project / "data"]:
        path.mkdir()
        os.chown(path, owner.st_uid, owner.st_gid)
    user.write("project/.musterignore", "data")
    user.write("project/data/set", "samples\n")
    code = f"""{PATHS} $(cat {project}/data/set) $(id -u)
        echo index > data/cache; echo w > closed; chmod 0 closed"""
    assert said(user.run(f"--sync={project}", sh=code)) == [f"{project} {OWN_DIRS} samples {owner.st_uid}"]
    assert listed(user, 1) == ["closed", "data/cache"]
    assert os.listdir(project / "data") == ["set"]


def test_without_namespaces_the_path_is_fixed_and_the_log_says_so(root, unshared_cluster, join):
    user = unshared_cluster(nodes=1)
    user("node", "drain", "node-0")
    agent = join(
        "bare", user.json("up")["scheduler"]["url"], prefix=["setpriv", "--bounding-set=-sys_admin"], cpus=2
    )
    code = f"{PATHS} $(cat state 2>/dev/null); echo saved > state; exit $((1 - MUSTER_ATTEMPT))"
    ran = user.run("--max-restarts", 1, sh=code)
    fixed = agent.state_dir / "cache/.jobs/1"
    assert f"so the job's workspace is in {fixed}/work" in ran.stdout
    assert said(ran) == [f"{fixed}/work {fixed}/checkpoint {fixed}/output{state}" for state in ["", " saved"]]
    assert not fixed.exists()


def test_ignored_paths_are_there_for_a_job_that_names_them_but_an_old_checkpoint_is_not(unshared_cluster):
    user = unshared_cluster()
    user.write(".gitignore", "data/\nout/\n.env\n")
    user.write("data/set", "samples\n")
    user.write("out/checkpoint-5/model.pt", "stale")
    user.write(".env", "key\n")
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", user.home / ".venv"], check=True)
    assert said(user.run(sh="ls -A")) == [".gitignore"]
    user.write("read.sh", f"cat {user.home}/data/set; echo index > {user.home}/data/cache")
    path = {"PATH": f"{user.home}/.venv/bin:{user.env['PATH']}"}
    ran = user.run(sh="sh read.sh; python -c 'import sys; print(sys.prefix)'; test ! -e out", env=path)
    assert said(ran) == ["samples", f"{user.home}/.venv"]
    assert pulled(user, 2) == {"data/cache": b"index\n"}
    assert os.listdir(user.home / "data") == ["set"]
    assert said(user.run("-e", f"ROOT={user.home}", sh="cat .env; test ! -e out")) == ["key"]


def test_what_only_the_submit_host_has_is_shown_to_no_rank_of_a_gang(multi_user_cluster):
    lab = multi_user_cluster(2, config="submit_hosts: [h0]", agents="socket: /run/muster/agent.sock")
    user = lab.member("user1", "h0")
    user.write(".gitignore", "out/")
    user.write("out/step", "stale\n")
    code = f"cat {user.cwd}/out/step 2>/dev/null || echo fresh"
    ran = user.run("--nodes", 2, sh=code)
    assert said(ran) == ["fresh", "fresh"]
    assert "'out' is no part of the snapshot, and only h0 has it" in ran.stdout
    assert said(user.run("--nodelist", "h0", sh=code)) == ["stale"]


@pytest.mark.parametrize(("workdir", "changed"), [("/app", {"private/note"}), ("/", set())])
def test_changes_below_a_containers_working_directory_are_kept(multi_user_cluster, workdir, changed):
    lab = multi_user_cluster(1)
    user = lab.member("user1")
    image = make_image(lab.srv / "image.tar", WorkingDir=workdir)
    code = """cat out/model 2>/dev/null; mkdir -p out; echo $MUSTER_ATTEMPT > out/model
        chown 1234 out/model; chmod 600 out/model
        echo more >> /app/private/note; echo > /tmp/junk; exit $((1 - MUSTER_ATTEMPT))"""
    assert said(user.run("--no-sync", "--image", image, "--max-restarts", 1, sh=code)) == ["0"]
    assert set(listed(user, 1)) == {"out/model", *changed}


def test_a_dependent_job_gets_the_files_in_an_images_own_directory(multi_user_cluster):
    lab = multi_user_cluster(1)
    user = lab.member("user1")
    options = ["--no-sync", "--image", make_image(lab.srv / "image.tar", WorkingDir="/app")]
    first = user.submit(*options, sh="echo weights > model.pt")
    assert said(user.run(*options, "-d", f"afterok:{first}", sh="cat model.pt")) == ["weights"]


def test_the_log_names_what_a_job_wrote_above_its_workspace(multi_user_cluster):
    user = multi_user_cluster(1).member("user1")
    user.sh("mkdir -p ~/repo/src")
    user.cwd = "/home/user1/repo/src"
    ran = user.run(sh="sleep 0.02; mkdir ../models; echo > ../models/model.pt")
    assert "'/home/user1/repo/models/model.pt' is outside the workspace, so it stays on h0" in ran.stdout
    ran = user.run(sh="mkdir ~/runs; echo > ~/runs/part; mv ~/runs/part ~/runs/last.pt")
    assert "'/home/user1/runs/last.pt' is outside the workspace" in ran.stdout
    ran = user.run(
        sh="mkdir ~/draft; cd ~/draft; echo > .part; mv .part model.pt; sleep 0.2; mv ~/draft ~/final"
    )
    assert "'/home/user1/final/model.pt' is outside the workspace" in ran.stdout
    assert "outside" not in user.run(sh="cat <> ~/runs/last.pt").stdout
    harmless = (
        "mkdir -p ~/.cache; echo | tee ~/.cache/a ~/gone kept $MUSTER_OUTPUT_DIR/b $TMPDIR/c; rm ~/gone"
    )
    assert "outside" not in user.run(sh=harmless).stdout


@pytest.mark.slow
def test_a_crowded_directory_withholds_nothing(unshared_cluster):
    user = unshared_cluster(nodes=1)
    code = """if [ $MUSTER_ATTEMPT = 0 ]; then
            echo m > model.pt; mkdir samples; cd samples; seq 200000 | xargs touch; echo seven > 7; exit 1
        fi; ls samples | wc -l; cat samples/7"""
    ran = user.run("--max-restarts", 1, sh=code)
    assert said(ran) == ["200000", "seven"]
    assert "200000 more are in 'samples/'" in ran.stderr
    assert user.json("show", 1)["files"]["results"]["files"] == 200001
    assert pulled(user, 1, "--path", "model.pt", "--path", "samples/7") == {
        "model.pt": b"m\n",
        "samples/7": b"seven\n",
    }


def test_the_copy_of_a_lost_attempt_is_cut_down_and_listed(unshared_cluster):
    user = unshared_cluster("node_timeout: 2s")
    code = """[ $MUSTER_ATTEMPT = 1 ] && exit; echo saved > model.pt; muster checkpoint
        exec 3> late; echo late >&3; echo ready"""
    job = user.submit(sh=f"{code}; {FOREVER}")
    user.await_log(job, "ready")
    agent = user.json("up")["agents"][0]["pid"]
    os.kill(agent, signal.SIGSTOP)
    user("wait", job)
    os.kill(agent, signal.SIGCONT)
    [copy] = eventually(lambda: user.json("show", job)["files"]["on_nodes"])
    assert [path.name for path in Path(copy["dir"]).rglob("*") if path.is_file()] == ["late"]
    assert copy["dir"] in user("show", job).stdout
    user("rm", job)
    eventually(lambda: not Path(copy["dir"]).exists())
