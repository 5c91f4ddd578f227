"""When a job's files are saved, and which of them a restart gets."""

import os
import pickle

import pytest
import safetensors.numpy
from harness import FOREVER, PYTHON, eventually, kill
from pulling import Gate, listed, pulled, said, until_saved

FIRST = '[ "$MUSTER_ATTEMPT" = 0 ]'
WHOLE = f"mkdir ckpt-1; echo 1 > ckpt-1/model.pt; echo 1 > last.pt; {until_saved('last.pt')}"
TORN = "mkdir ckpt-2; echo 2 > ckpt-2/model.pt; echo ha > last.pt"


def events(user, job):
    return "\n".join(event["message"] for event in user.json("show", job)["events"])


def test_a_death_in_a_burst_leaves_the_last_save_and_the_newest_log(unshared_cluster):
    user = unshared_cluster()
    code = f"if {FIRST}; then {WHOLE}; {TORN}; echo line > train.log; kill -9 $$; fi; echo * $(cat last.pt)"
    ran = user.run("--max-restarts", 1, sh=code)
    assert said(ran) == ["ckpt-1 last.pt train.log 1"]
    assert "it starts without the files that the last attempt was writing" in ran.stdout
    assert pulled(user, 1, "--unfinished")["last.pt"] == b"ha\n"
    ran = user.run(sh=code, status=137)
    assert "it ended while it was writing files" in ran.stderr
    assert pulled(user, 2) == {
        "ckpt-1/model.pt": b"1\n",
        "ckpt-2/model.pt": b"2\n",
        "last.pt": b"1\n",
        "train.log": b"line\n",
    }
    assert "'ckpt-2/model.pt' may be half written" in user("pull", 2, "../got").stderr


def test_a_rank_that_dies_while_another_writes_makes_the_whole_burst_unfinished(unshared_cluster):
    user = unshared_cluster()
    written = Gate(user)
    # Files' times are coarse, and the write must be clearly before the stop.
    one = f"echo 1 > shard; trap 'exit 0' TERM; sleep 0.02; touch {written.path}; {FOREVER} & wait"
    code = f"if {FIRST}; then if [ $RANK = 1 ]; then {one}; else {written}; kill -9 $$; fi; fi; ls"
    assert said(user.run("--nodes", 2, "--max-restarts", 1, sh=code)) == []


@pytest.mark.parametrize("ending", ["exit 0", "exit 143", "trap - TERM; kill $$"])
def test_what_is_saved_on_term_is_there_after_a_requeue(unshared_cluster, ending):
    user = unshared_cluster()
    code = f"""if {FIRST}; then trap 'echo w > model.pt; {ending}' TERM; echo ready; {FOREVER} & wait; fi
        cat model.pt"""
    job = user.submit(sh=code)
    user.await_log(job, "ready")
    user("requeue", job)
    user("wait", job)
    assert user.log(job) == ["[node-0] w"]


@pytest.mark.parametrize("launcher", ["", "srun"])
@pytest.mark.parametrize("trap", ["trap '' TERM", "trap 'exit 0' TERM", ":"])
def test_a_job_that_saves_and_requeues_itself_finds_its_checkpoint(unshared_cluster, launcher, trap):
    user = unshared_cluster()
    save = f"{trap}; echo w > hpc_ckpt_1.ckpt; scontrol requeue $SLURM_JOB_ID; {FOREVER} & wait"
    user.write("task", f"if {FIRST}; then {save}; fi; test -e hpc_ckpt_1.ckpt")
    user.write("job.sbatch", f"#!/bin/sh\n#SBATCH -N1\n#MUSTER --grace 4s\n{launcher} sh task")
    user("run", "job.sbatch")
    assert len(user.json("show", 1)["attempts"]) == 2


def test_a_job_that_ignores_term_keeps_what_it_finished_in_its_grace(unshared_cluster):
    user = unshared_cluster()
    code = f"trap '' TERM; echo w > model.pt; echo ready; {FOREVER}"
    job = user.submit("--grace", "4s", sh=code)
    user.await_log(job, "ready")
    user("cancel", job)
    user("wait", job, status=None)
    assert user.json("show", job)["files"]["warnings"] == []
    assert pulled(user, job) == {"model.pt": b"w\n"}


def test_a_zip_file_that_is_cut_short_replaces_no_whole_one_if_a_launcher_hides_the_death(
    unshared_cluster,
):
    user = unshared_cluster()
    save = f"{PYTHON} -m zipfile -c model.pt /etc/passwd"
    code = f"""if {FIRST}; then {save}; {until_saved("model.pt")}; truncate -s 100 model.pt; exit 1; fi
        {PYTHON} -m zipfile -t model.pt"""
    user.run("--max-restarts", 1, sh=code)
    assert len(user.json("show", 1)["attempts"]) == 2


@pytest.mark.parametrize(
    ("write", "check"),
    [
        ("echo $i > item-$i.json; echo $i >> done.log", "test -s item-$(tail -1 done.log).json"),
        ("echo $i > state.tmp; mv state.tmp state.pkl", "test $(cat state.pkl) -ge 30"),
    ],
)
def test_a_slow_stream_of_results_survives_a_stop_before_its_first_save(unshared_cluster, write, check):
    user = unshared_cluster()
    job = user.submit(sh=f"for i in $(seq 1000); do {write}; echo step $i; sleep 0.2; done")
    user.await_log(job, "step 30")
    user("cancel", job)
    user("wait", job, status=None)
    user.run("--resume-from", job, sh=check)


def test_a_file_that_term_closed_is_unfinished_though_a_shell_traps_the_signal(unshared_cluster):
    user = unshared_cluster()
    user.write("write", "exec 3> state; for i in $(seq 1000); do echo $i >&3; echo wrote $i; sleep 0.1; done")
    whole = f"seq 1000 > state; {until_saved('state')}"
    job = user.submit(sh=f"trap 'exit 0' TERM; {whole}; sh write")
    user.await_log(job, "wrote 5")
    user("cancel", job)
    user("wait", job, status=None)
    ran = user.run("--dependency", f"afterany:{job}", sh="wc -l < state")
    assert said(ran) == ["1000"]
    assert "without the files that job 1 was writing at its end" in ran.stdout


def test_a_cut_pickle_replaces_no_whole_one_though_the_script_succeeds(unshared_cluster):
    user = unshared_cluster()
    save = f'{PYTHON} -c \'import pickle; pickle.dump(bytes(1000), open("state.pkl", "wb"))\''
    ran = user.run(sh=f"{save}; {until_saved('state.pkl')}; truncate -s 100 state.pkl")
    assert "it ended while it was writing files" in ran.stderr
    assert pickle.loads(pulled(user, 1)["state.pkl"]) == bytes(1000)


def test_a_cut_safetensors_file_is_noticed_though_a_pipe_hides_its_writers_death(unshared_cluster):
    user = unshared_cluster()
    write = "s.save_file({'w': numpy.ones(int(sys.argv[1]))}, 'm.safetensors')"
    save = f'{PYTHON} -c "import sys, numpy, safetensors.numpy as s; {write}"'
    torn = f"({save} 2000; truncate -s -1 m.safetensors; exit 1) | cat"
    assert "'m.safetensors' is cut short" in user.run(sh=torn).stdout
    ran = user.run(sh=f"{save} 1000; {until_saved('m.safetensors')}; {torn}")
    assert "it ended while it was writing files" in ran.stderr
    assert len(safetensors.numpy.load(pulled(user, 2)["m.safetensors"])["w"]) == 1000


def test_a_log_that_was_rotated_just_before_a_death_loses_no_line(unshared_cluster):
    user = unshared_cluster()
    rotate = "mv train.log.1 train.log.2; mv train.log train.log.1; echo d > train.log"
    code = f"""if {FIRST}; then echo a > train.log.1; echo b > train.log; {WHOLE}
        echo c >> train.log; {rotate}; {TORN}; kill -9 $$; fi
        echo $(cat train.log.2 train.log.1 train.log last.pt)"""
    assert said(user.run("--max-restarts", 1, sh=code)) == ["a b c d 1"]


def test_an_open_file_on_one_replica_blocks_the_gangs_save_and_a_log_does_not(unshared_cluster):
    user = unshared_cluster()
    go = Gate(user)
    chatter = "(while sleep 0.1; do echo line >> train.log; date +%N > status; done &)"
    code = f"{chatter}; exec 3> shard-$RANK; echo half >&3; [ $RANK = 0 ] || {go}; exec 3>&-; {FOREVER}"
    job = user.submit("--nodes", 2, sh=code)
    eventually(lambda: "waits for node-1: 'shard-1' is open for writing" in user("show", job).stdout)
    assert listed(user, job) == []
    go.open()
    assert {"shard-0", "shard-1", "train.log"} <= set(eventually(lambda: listed(user, job)))
    assert "last save" in user("show", job).stdout


@pytest.mark.parametrize("name", ["activations.h5", "out.txt"])
def test_a_file_that_stays_open_beside_the_checkpoints_does_not_keep_them_from_being_saved(
    unshared_cluster, name
):
    user = unshared_cluster()
    code = f"exec 3> {name}; for i in $(seq 100); do echo $i >&3; echo $i > ckpt.pkl; sleep 4; done"
    job = user.submit(sh=code)
    eventually(lambda: listed(user, job))
    files = pulled(user, job)
    assert files[name].split()[-1] == files["ckpt.pkl"].strip()
    assert int(files["ckpt.pkl"]) < 10


def test_a_program_that_is_never_quiet_is_saved_whole(unshared_cluster):
    user = unshared_cluster("save_interval: 1s")
    code = "while :; do { echo begin; sleep 0.02; echo end; } > model-$RANK.pt; sleep 0.1; done"
    job = user.submit("--nodes", 2, sh=code)
    eventually(lambda: listed(user, job))
    assert pulled(user, job) == {f"model-{rank}.pt": b"begin\nend\n" for rank in range(2)}


def test_a_job_goes_back_once_from_a_checkpoint_that_was_saved_in_a_pause(unshared_cluster):
    user = unshared_cluster()
    code = f"""if {FIRST}; then {WHOLE}; mkdir ckpt-2; echo 2 > ckpt-2/model.pt
            {until_saved("ckpt-2/model.pt")}; kill -9 $$; fi
        echo $MUSTER_ATTEMPT | tee -a train.log > config.yaml; ls -d ckpt-*; test ! -d ckpt-2"""
    ran = user.run("--max-restarts", 1, sh=code)
    assert said(ran) == ["ckpt-1", "ckpt-2", "ckpt-1"]
    assert "it starts from the save before its newest checkpoint" in ran.stdout
    assert events(user, 1).count("going back") == 1
    assert pulled(user, 1)["train.log"] == b"1\n2\n"
    assert "ckpt-2/model.pt" in listed(user, 1, "--unfinished")


@pytest.mark.parametrize("begun", ["mkdir step-2", "mkdir step-2; echo > step-2/config.json"])
def test_a_restarted_job_that_paused_in_a_new_checkpoints_directory_goes_back_only_behind_that(
    unshared_cluster, begun
):
    user = unshared_cluster()
    code = f"""case $MUSTER_ATTEMPT in
          0) mkdir step-1; echo 1 > step-1/model.pt; {until_saved("step-1/model.pt")}; kill -9 $$;;
          1) {begun}; echo > run.log; {until_saved("run.log")}; kill -9 $$;;
        esac
        cat $(ls -d step-* | tail -1)/model.pt"""
    assert said(user.run("--max-restarts", 2, sh=code))[-1] == "1"


def test_the_newest_files_stand_again_if_going_back_does_not_help(unshared_cluster):
    user = unshared_cluster()
    user.run("--max-restarts", 1, sh=f"if {FIRST}; then echo w > model.pt; fi; exit 1", status=1)
    assert len(user.json("show", 1)["attempts"]) == 3
    assert pulled(user, 1) == {"model.pt": b"w\n"}


def test_pull_brings_the_only_checkpoint_of_a_job_that_ends_after_going_back(unshared_cluster):
    user = unshared_cluster()
    code = f"if {FIRST}; then echo w > model.pt; fi; test -e model.pt && exit 1; echo afresh; {FOREVER}"
    job = user.submit("--max-restarts", 1, sh=code)
    eventually(lambda: "going back" in events(user, job))
    user("cancel", job)
    user("wait", job, status=None)
    assert "it went back to an earlier save" in user("pull", job, "../got").stderr
    assert pulled(user, job) == {"model.pt": b"w\n"}


@pytest.mark.parametrize(
    "code", ["muster checkpoint; exit 1", f"{PYTHON} -c \"open('$MUSTER_CHECKPOINT_DIR/x')\""]
)
def test_a_job_does_not_go_back_behind_its_own_word_nor_for_the_same_exception(unshared_cluster, code):
    user = unshared_cluster()
    user.run(
        "--max-restarts",
        1 if "exit" in code else 3,
        sh=f"if {FIRST}; then echo w > model.pt; fi; {code}",
        status=1,
    )
    assert len(user.json("show", 1)["attempts"]) == 2


def test_a_restored_copy_overrides_neither_a_change_nor_a_deletion(unshared_cluster):
    user = unshared_cluster()
    user.write("code", "")
    turn = Gate(user, "turn")
    code = f"""case $MUSTER_ATTEMPT$RANK in
        00) echo old | tee changed deleted > /dev/null; muster checkpoint; exit 1;;
        11) echo new > changed; rm deleted code; muster checkpoint; touch {turn.path}; {FOREVER};;
        10) {turn}; : >> changed; cat deleted > /dev/null; exit 1;;
        2?) echo * $(cat changed);;
        *) {FOREVER}
    esac"""
    assert said(user.run("--nodes", 2, "--max-restarts", 2, sh=code)) == ["changed new"] * 2


@pytest.mark.parametrize("restate", ["chmod -R g+w .", "touch last.pt", "cp last.pt t; mv t last.pt"])
@pytest.mark.parametrize("origin", ["snapshot", "save"])
def test_a_rank_that_changes_no_content_gets_what_its_peer_wrote(unshared_cluster, restate, origin):
    user = unshared_cluster()
    first = "echo 0 > last.pt" if origin == "save" else ":"
    user.write("last.pt", "old\n")
    code = f"""echo $MUSTER_ATTEMPT $(cat last.pt)
        case $MUSTER_ATTEMPT in
          0) [ $RANK = 1 ] || {first}; touch 3; {until_saved("3")};;
          1) {restate}; touch $RANK; {until_saved("0")}; {until_saved("1")}
             [ $RANK = 1 ] || echo 1 | tee last.pt > 2; {until_saved("2")};;
          2) exit;;
        esac
        [ $RANK = 1 ] || exit $((3 + MUSTER_ATTEMPT)); {FOREVER}"""
    assert said(user.run("--nodes", 2, "--max-restarts", 2, sh=code))[-2:] == ["2 1", "2 1"]
    assert listed(user, 1) == ["0", "1", "2", "3", "last.pt"]


@pytest.mark.parametrize("mode", ["w+", "r+"])
def test_a_save_has_what_was_written_through_a_mapping(unshared_cluster, mode):
    user = unshared_cluster()
    user.write("table.bin", "\0" * 4)
    user.write(
        "train.py",
        f"""import numpy, pathlib, time
table = numpy.memmap("table.bin", "u1", "{mode}", shape=4)
for step in range(1, 200):
    table[:] = step
    pathlib.Path("step.txt").write_text(str(step))
    time.sleep(3)""",
    )
    job = user.submit(sh=f"exec {PYTHON} train.py")
    eventually(lambda: "step.txt" in listed(user, job))
    first = int(pulled(user, job)["step.txt"])
    files = eventually(lambda: (now := pulled(user, job)) and int(now["step.txt"]) > first and now)
    assert files["table.bin"][0] >= int(files["step.txt"])


def test_a_job_that_writes_only_through_a_mapping_is_saved(unshared_cluster):
    user = unshared_cluster("save_interval: 1s\n")
    user.write("table.bin", "old")
    code = "import numpy, time; table = numpy.memmap('table.bin', 'u1', 'r+'); table[:] = 65; time.sleep(600)"
    job = user.submit(sh=f'exec {PYTHON} -c "{code}"')
    eventually(lambda: listed(user, job))
    assert pulled(user, job) == {"table.bin": b"AAA"}


def test_a_shard_that_is_written_again_unchanged_survives_its_peers_clearing_the_directory(unshared_cluster):
    user = unshared_cluster()
    cleared = Gate(user)
    code = f"""if {FIRST}; then mkdir last; echo $RANK > last/shard-$RANK
          {until_saved("last/shard-0")}; {until_saved("last/shard-1")}; exit 1; fi
        if [ $RANK = 0 ]; then rm -r last; mkdir last; echo new > last/shard-0; touch {cleared.path}
        else {cleared}; echo 1 > last/shard-1; fi
        touch done; {until_saved("done")}"""
    user.run("--nodes", 2, "--max-restarts", 1, sh=code)
    assert pulled(user, 1) == {"done": b"", "last/shard-0": b"new\n", "last/shard-1": b"1\n"}


def test_a_broken_file_that_the_job_left_behind_holds_back_no_later_checkpoint(unshared_cluster):
    user = unshared_cluster()
    broken = f"{PYTHON} -m zipfile -c data.zip /etc/passwd; truncate -s 100 data.zip"
    code = f"{broken}; sleep 2.5; echo 1 > model.pt; {until_saved('model.pt')}; echo 2 > model.pt; exit 1"
    user.run(sh=code, status=1)
    assert pulled(user, 1)["model.pt"] == b"2\n"


@pytest.mark.parametrize(
    "content", ["{'step': 1}", "[bytes(1 << 17), 'x' * (1 << 17), list(range(50000))]", "[46] * 500000"]
)
def test_a_pickle_with_other_data_behind_it_is_whole(unshared_cluster, content):
    user = unshared_cluster()
    dump = f"f = open('state.pkl', 'wb'); pickle.dump({content}, f); f.write(sys.argv[1].encode())"
    save = f'{PYTHON} -c "import pickle, sys; {dump}"'
    ran = user.run(sh=f"{save} Before; {until_saved('state.pkl')}; {save} Behind")
    assert pulled(user, 1)["state.pkl"].endswith(b"Behind")
    assert "cut short" not in ran.stdout
    assert "cut short" in user.run(sh=f"{save} ''; truncate -s -3 state.pkl").stdout


def test_a_resumed_job_keeps_files_over_the_quota_when_the_earlier_job_is_removed(unshared_cluster):
    user = unshared_cluster("blob_quota: 1M\n")
    user.run(sh="head -c 3M /dev/urandom > base.bin")
    base = pulled(user, 1)["base.bin"]
    user.run("--resume-from", 1, sh="echo > head.pt")
    [copy] = user.json("show", 1)["files"]["on_nodes"]
    user("rm", 1)
    eventually(lambda: not os.path.exists(copy["dir"]))
    assert pulled(user, 2) == {"base.bin": base, "head.pt": b"\n"}


def test_a_change_is_found_where_size_and_time_are_the_same(unshared_cluster):
    user = unshared_cluster()
    mapped = """import mmap, subprocess
file = open("state", "w+b"); file.truncate(6); view = mmap.mmap(file.fileno(), 6)
for step in (b"step-1", b"step-2", b"step-3"):
    view[:] = step; subprocess.check_call(["muster", "checkpoint"])"""
    user.write("mapped.py", mapped + "\nimport os; os.kill(0, 9)")
    user.run(
        sh="echo A > a; echo B > b; touch -r a b; cp -p a m; muster checkpoint; cp -p b m; python mapped.py",
        status=137,
    )
    assert pulled(user, 1, "--path", "state", "--path", "m") == {"state": b"step-3", "m": b"B\n"}


def test_a_rename_in_a_new_directory_waits_for_the_rest_of_it(unshared_cluster):
    user = unshared_cluster()
    step = "mkdir $1; echo w > $1/.tmp; mv $1/.tmp $1/model.safetensors"
    code = f"""cd $MUSTER_CHECKPOINT_DIR; step() {{ {step}; }}
        if {FIRST}; then step 1; echo > 1/state
            {until_saved("1/state", "--checkpoint")}; step 2; kill -9 $$; fi
        echo */*"""
    assert said(user.run("--max-restarts", 1, sh=code)) == ["1/model.safetensors 1/state"]


def test_saves_go_on_after_the_scheduler_restarts_and_a_replica_has_ended(unshared_cluster):
    user = unshared_cluster()
    go = Gate(user)
    job = user.submit(
        "--nodes", 2, sh=f"echo > early-$RANK; [ $RANK = 1 ] && exit; {go}; echo > late; {FOREVER}"
    )
    eventually(lambda: listed(user, job) == ["early-0", "early-1"])
    kill(user.json("up")["scheduler"]["pid"])
    go.open()
    user("up")
    eventually(lambda: "late" in listed(user, job))


def test_a_gang_saves_again_after_a_job_has_killed_its_stager(unshared_cluster):
    user = unshared_cluster()
    user.write("code", "")
    code = """echo > before; muster checkpoint; rm before
        pkill -9 -f -- "--stage $MUSTER_REPLICA_DI"R; echo > after"""
    job = user.submit("--nodes", 2, sh=f"{code}; {FOREVER}")
    eventually(lambda: listed(user, job) == ["after"])


def test_changes_are_found_without_inotify(root, unshared_cluster, join):
    user = unshared_cluster(nodes=1)
    user("node", "drain", "node-0")
    no_watches = 'echo 0 > /proc/sys/user/max_inotify_watches; exec "$@"'
    prefix = ["unshare", "--user", "--map-root-user", "sh", "-c", no_watches, "-"]
    join("blind", user.json("up")["scheduler"]["url"], prefix=prefix, cpus=2, cgroups="off")
    user.run(sh=f"mkdir out; echo > out/first; {until_saved('out/first')}; rm out/first; echo > out/last")
    assert listed(user, 1) == ["out/last"]


def test_a_checkpoint_over_the_quota_is_held_on_its_node_until_that_is_lost(unshared_cluster):
    user = unshared_cluster("blob_quota: 2M\nnode_timeout: 2s")
    code = f"""case $MUSTER_ATTEMPT in
        0) echo small > model.pt; {until_saved("model.pt")}; head -c 3M /dev/urandom > model.pt
           {until_saved("model.pt (only on node-0)")}; echo torn > model.pt; kill -9 $$;;
        *) wc -c < model.pt; [ $MUSTER_ATTEMPT = 2 ] || {FOREVER}
    esac"""
    job = user.submit("--max-restarts", 1, sh=code)
    user.await_log(job, str(3 << 20))
    assert "some files are only on node-0" in " ".join(user.json("show", job)["files"]["warnings"])
    kill(user.json("up")["agents"][0]["pid"])
    user("wait", job)
    assert user.log(job, "--raw")[-1] == "6"
    assert "only on node-0, which is down" in events(user, job)
