"""Jobs that start with the files of the jobs before them."""

from harness import FOREVER, eventually
from pulling import Gate, listed, pulled, said, until_saved


def test_a_job_starts_with_the_changes_of_all_before_it_and_keeps_only_its_own(unshared_cluster):
    user = unshared_cluster()
    user.write(".gitignore", "out/")
    for name in ["settings", "obsolete"]:
        user.write(name, "snapshot\n")
    first = user.submit("--hold", sh="mkdir out; echo first | tee out/a settings; rm obsolete")
    second = user.submit("-d", f"afterok:{first}", sh="cat out/a > out/b")
    third = user.submit("-d", f"afterany:{second}", sh="echo $(ls) $(cat out/* settings) > out/c")
    user("release", first)
    user("wait", third)
    assert pulled(user, third) == {"out/c": b"out settings first first first\n"}
    assert "'settings' is as job 2 has it, which was written later than in the snapshot" in "".join(
        user.log(third)
    )
    user.write("settings", "edited\n")
    assert said(user.run("-d", f"afterok:{first}", sh="cat settings")) == ["edited"]
    assert said(user.run(sh="ls")) == ["obsolete", "settings"]


def test_only_ended_jobs_from_the_same_directory_count(unshared_cluster):
    user = unshared_cluster()
    running = user.submit(sh=f"echo > unfinished; {FOREVER}")
    eventually(lambda: listed(user, running))
    other = user.submit(f"--sync={user.write('../other/code', '').parent}", sh="echo > foreign")
    assert said(user.run("-d", f"after:{running},afterok:{other}", sh="ls")) == []


def test_an_array_hands_on_all_its_elements_files_or_the_corresponding_ones(unshared_cluster):
    user = unshared_cluster()
    array = user.submit("--array", "0-2", sh="echo > part-$MUSTER_ARRAY_INDEX")
    twins = user.submit("--array", "0-2", "-d", f"aftercorr:{array}", sh="echo part*")
    assert said(user.run("-d", f"afterok:{array}", sh="echo *")) == ["part-0 part-1 part-2"]
    user("wait", twins)
    assert user.log(f"{twins}_1", "--raw")[-1] == "part-1"


def test_singletons_and_a_script_that_submits_itself_go_on_from_each_other(unshared_cluster):
    user = unshared_cluster("snapshot_limit: 1M")
    for _ in range(3):
        last = user.sbatch("-J", "leg", "-d", "singleton", "-o", "/dev/null", sh="echo x >> steps")
    user("wait", last)
    assert pulled(user, last) == {"steps": b"x\nx\nx\n"}
    # What it has written is over the limit of a snapshot.
    script = """head -c 2M /dev/zero >> weights
        [ $(wc -c < weights) -gt 5000000 ] || sbatch -o /dev/null job.sbatch"""
    first = int(user.sbatch("-o", "/dev/null", sh=script))
    for job in range(first, first + 3):
        user("wait", job)
    assert len(pulled(user, first + 2)["weights"]) == 6 << 20


def test_resume_from_with_a_dependency_takes_the_final_files(unshared_cluster):
    user = unshared_cluster()
    go = Gate(user)
    write = "echo {} | tee model.pt > $MUSTER_CHECKPOINT_DIR/w.pt; muster checkpoint"
    first = user.submit(sh=f"{write.format('early')}; echo ready; {go}; {write.format('final')}")
    user.await_log(first, "ready")
    read = "echo $(cat model.pt $MUSTER_CHECKPOINT_DIR/w.pt)"
    at_submit = user.submit("--hold", "--resume-from", first, sh=read)
    at_start = user.submit("-d", f"afterok:{first}", "--resume-from", first, sh=read)
    go.open()
    user("wait", at_start)
    user("rm", first)
    user("release", at_submit)
    user("wait", at_submit)
    assert [user.log(job, "--raw")[-1] for job in (at_submit, at_start)] == ["early early", "final final"]
    assert pulled(user, at_start) == {"model.pt": b"final\n"}


def test_a_job_goes_back_from_the_torn_checkpoint_of_the_job_before_it(unshared_cluster):
    user = unshared_cluster()
    first = user.submit(sh=f"echo 1 > ckpt-1; {until_saved('ckpt-1')}; echo torn > ckpt-2; exit 1")
    user("wait", first, status=1)
    for options in [["--resume-from", first], ["-d", f"afterany:{first}"]]:
        assert said(user.run(*options, sh="echo ckpt-*; test ! -e ckpt-2")) == ["ckpt-1 ckpt-2", "ckpt-1"]


def test_a_file_that_a_job_wrote_with_an_old_time_wins_over_the_snapshot(unshared_cluster):
    user = unshared_cluster()
    user.write("data", "snapshot\n")
    user.run(sh="echo unpacked > data; touch -d 2020-01-01 data")
    second = user.submit("-d", "afterok:1", sh="true")
    for link in ["--dependency=afterok:1", f"--dependency=afterok:{second}", "--resume-from=1"]:
        assert said(user.run(link, sh="echo $(cat data; date -r data +%Y)")) == ["unpacked 2020"]


def test_no_element_of_an_array_loses_the_rows_that_it_added_to_one_table(unshared_cluster):
    user = unshared_cluster()
    user.run(
        "--array",
        "0-2",
        sh="echo $MUSTER_ARRAY_INDEX | tee -a rows.csv > own-$MUSTER_ARRAY_INDEX; echo > same",
    )
    assert pulled(user, 1) == {
        **{f"own-{index}": b"%d\n" % index for index in range(3)},
        "rows.csv": b"0\n",
        "rows.csv.job-1_1": b"1\n",
        "rows.csv.job-1_2": b"2\n",
        "same": b"\n",
    }
    assert listed(user, 1, "--path", "own-*") == ["own-0", "own-1", "own-2"]
    gather = user.submit("-d", "afterok:1", sh="echo 3 >> rows.csv")
    ran = user.run("-d", f"afterok:{gather}", sh="sort rows.csv*")
    assert said(ran) == ["0", "1", "2", "3"]


def test_a_job_that_is_requeued_gets_the_new_files_of_its_predecessor(unshared_cluster):
    user = unshared_cluster()
    user.run(sh="echo x >> first")
    user.run("-d", "afterok:1", sh="wc -l < first >> second")
    for job in [1, 2]:
        user("requeue", job)
        user("wait", job)
    assert pulled(user, 2) == {"second": b"1\n2\n"}


def test_a_chain_goes_back_from_a_checkpoint_that_its_predecessor_left_torn(unshared_cluster):
    user = unshared_cluster()
    whole = f"echo whole > model.pt; {until_saved('model.pt')}"
    user.run(sh=f"{whole}; echo torn > model.pt; exit 1", status=1)
    assert said(user.run("-d", "afterany:1", "--max-restarts", 1, sh="grep whole model.pt")) == ["whole"]
