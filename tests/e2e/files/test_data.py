"""--data and `muster data`."""

import os
from pathlib import Path

import pytest
from harness import FOREVER, PYTHON, eventually, gate, kill
from images import make_image
from muster import InvalidJob
from pulling import output, pulled, said


def cached_sets(user):
    return sorted(user.dir.glob("**/set-*/files"))


@pytest.mark.parametrize("in_container", [False, True])
def test_a_directory_stays_in_its_place_read_only_and_out_of_the_snapshot(unshared_cluster, in_container):
    user = unshared_cluster("snapshot_limit: 1M")
    user.write("inputs/train set/a.bin", os.urandom(3 << 20))
    user.write("inputs/train set/deep/b.txt", "b\n")
    user.write("inputs/labels.csv", "labels\n")
    user.write("inputs/notes", "notes\n")
    user.outside("far").write_text("far\n")
    (user.home / "inputs/train set/far").symlink_to(user.outside("far"))
    (user.home / "inputs/train set/near").symlink_to("deep/b.txt")
    image = ["--image", make_image(user.outside("image.tar"))] if in_container else []
    said = output(
        user,
        *["--data", "inputs/train set/", "--data", "y=inputs/labels.csv", *image],
        sh="""cd "$MUSTER_DATA_TRAIN_SET"; wc -c < a.bin; cat far near; readlink near; cd - > /dev/null
        cat "inputs/train set/deep/b.txt" "$MUSTER_DATA_Y" inputs/labels.csv inputs/notes
        basename "$MUSTER_DATA_Y"
        for path in "$MUSTER_DATA_TRAIN_SET/new" "inputs/train set/new" inputs/labels.csv; do
            touch "$path" 2>&1 | grep -o Read-only
        done; echo result > inputs/result""",
    )
    read = ["3145728", "far", "b", "deep/b.txt", "b", "labels", "labels", "notes", "labels.csv"]
    assert said == [*read, *["Read-only"] * 3]
    assert pulled(user, 1) == {"inputs/result": b"result\n"}
    assert set(pulled(user, 1, "--code")) == {"inputs/notes"}


def test_a_job_on_a_shared_path_gets_its_data_too(muster):
    muster.write("corpus/text", "words\n")
    sh = "cat $MUSTER_DATA_CORPUS/text; touch $MUSTER_DATA_CORPUS/new 2>&1 | grep -o Read-only"
    assert output(muster, "--data", "corpus", sh=sh) == ["words", "Read-only"]
    script = muster.write("job.sh", "#!/bin/sh\n#MUSTER --data words=corpus\ncat $MUSTER_DATA_WORDS/text\n")
    assert said(muster("run", script)) == ["words"]


def test_a_cached_set_is_verified_and_a_rerun_has_the_version_of_its_job(unshared_cluster):
    user = unshared_cluster(nodes=1)
    for name in "abc":
        user.write(f"set/{name}", f"{name}\n")
    sh = "ls set; cat set/*"
    first = output(user, "--data", "set", sh=sh)
    [files] = cached_sets(user)
    untouched = (files / "c").stat()
    before = (files / "a").stat()
    (files / "a").write_text("x\n")
    os.utime(files / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    (files / "b").unlink()
    (files / "stray").write_text("stray\n")
    assert output(user, "--data", "set", sh=sh) == first == [*"abc", *"abc"]
    assert (files / "c").stat().st_ino == untouched.st_ino
    user.write("set/a", "z\n")
    assert output(user, "--data", "set", sh=sh) == [*"abc", *"zbc"]
    assert "data set" in user("diff", 1, 3).stdout
    assert user.log(user("rerun", 1).stdout.strip(), "-f", "--raw") == first


def test_stored_sets_are_listed_replaced_and_removed(unshared_cluster):
    user = unshared_cluster("retention_interval: 100ms")
    user.outside("corpus").mkdir()
    user.outside("corpus/text").write_text("one\n")
    user("data", "put", "wiki-2024", user.outside("corpus"))
    held = user.submit("--hold", "--data", "data:wiki-2024", sh="cat $MUSTER_DATA_WIKI_2024/text")
    user.outside("corpus/text").write_text("two\n")
    user("data", "put", "wiki-2024", user.outside("corpus"))
    kill(user.json("up")["scheduler"]["pid"])
    user("up", "--unshared")
    assert [(each["name"], each["files"], each["bytes"]) for each in user.query("data", "list")] == [
        ("wiki-2024", 1, 4)
    ]
    assert output(user, "--data", "w=data:wiki-2024", sh="cat $MUSTER_DATA_W/text") == ["two"]
    user("data", "rm", "wiki-2024")
    assert (
        "there is no data set" in user("submit", "--data", "data:wiki-2024", "--", "true", status=None).stderr
    )
    user("release", held)
    assert user.log(held, "-f", "--raw") == ["one"]
    assert held in [job["id"] for job in user.json("storage")["jobs"]]
    user("admin", "check")


def test_a_project_shares_a_set_and_others_cannot_read_it(multi_user_cluster):
    lab = multi_user_cluster(2, "projects: {vision: {users: [user1, admin1]}, default: {}}")
    owner, colleague, outsider = map(lab.member, ["user1", "admin1", "user2"])
    owner.write("text", "x" * (9 << 20))
    owner("data", "put", "private", "text")
    owner("data", "put", "--project", "vision", "shared", "text")
    owner("data", "put", "--project", "default", "public", "text")
    sh = "wc -c < $MUSTER_DATA_D"
    assert output(colleague, "-N2", "--data", "d=data:shared", sh=sh) == ["9437184"] * 2
    assert output(outsider, "--data", "d=data:default/public", sh=sh) == ["9437184"]
    assert [each["name"] for each in outsider.query("data", "list")] == ["public"]
    for name in ["private", "shared", "vision/shared"]:
        assert (
            "there is no data set"
            in outsider("submit", "--data", f"data:{name}", "--", "true", status=None).stderr
        )
    assert "user1's" in outsider("data", "rm", "public", status=1).stderr
    assert (
        "may not use" in outsider("data", "put", "--project", "vision", "x", "/etc/passwd", status=1).stderr
    )
    owner.run(sh="echo secret > result")
    assert "user1's" in outsider("submit", "--data", "job:3", "--", "true", status=None).stderr


@pytest.mark.parametrize("cluster", ["unshared", "muster"])
def test_jobs_make_a_pipeline(request, cluster):
    user = request.getfixturevalue(cluster)
    go = user.outside("go")
    writes = "cd $MUSTER_OUTPUT_DIR; mkdir model; echo weights > model/w; echo log > log"
    first = user.submit(sh=f"{gate(go)}; {writes}")
    sources = [f"--data=all=job:{first}", f"--data=job:{first}/model", f"--data=job:{first}/model/w"]
    second = user.submit(*sources, sh="cat $MUSTER_DATA_ALL/log $MUSTER_DATA_MODEL/w $MUSTER_DATA_W")
    assert user.json("show", second)["state"] == "PENDING"
    assert f"job {second} needs the files of job {first}" in user("rm", first, status=1).stderr
    go.touch()
    assert user.log(second, "-f", "--raw") == ["log", "weights", "weights"]
    assert (
        "has left no files at 'nothing'"
        in user.run("--data", f"job:{first}/nothing", sh="true", status=None).stderr
    )
    user("data", "put", "kept", f"job:{first}/model")
    assert output(user, "--data", "data:kept", sh="cat $MUSTER_DATA_KEPT/w") == ["weights"]


def test_an_experiment_stays_until_those_that_read_its_trials_have_ended(unshared):
    search = ["-J", "search", "--parameter", "x=[1]", "--algorithm", "grid", "--minimize", "loss"]
    unshared("tune", "submit", *search, "--", "sh", "-c", "echo loss={{x}} | tee part")
    unshared("tune", "wait", "search")
    reader = unshared.submit("--hold", "--data", "part=job:search-1", sh="true")
    assert f"job {reader} needs" in unshared("tune", "rm", "search", status=1).stderr
    unshared("release", reader)
    unshared("wait", reader)
    unshared("tune", "rm", "search")


def test_a_job_stays_until_those_that_read_it_have_ended(unshared):
    array = unshared.submit("--array", "0-1", sh="echo x > part")
    unshared("wait", array)
    reader = unshared.submit("--hold", "--data", f"job:{array}_1", sh="true")
    for job in [array, f"{array}_1"]:
        assert f"job {reader} needs the files of job {array}_1" in unshared("rm", job, status=1).stderr
        assert f"job {reader} needs" in unshared("requeue", job, status=1).stderr
    unshared("rm", f"{array}_0")
    unshared("rm", array, reader)
    assert unshared.json("queue", "--all") == []


def test_a_rerun_says_that_its_source_has_run_again(unshared):
    source = unshared.submit(sh="echo $MUSTER_ATTEMPT > part")
    reader = unshared.submit("--data", f"in=job:{source}", sh="true")
    unshared("wait", reader)
    again = unshared("rerun", reader)
    assert "may differ" not in again.stderr
    unshared("wait", again.stdout.strip())
    unshared("requeue", source)
    assert f"job {source} has run since job {reader} read its files" in unshared("rerun", reader).stderr


def test_data_does_not_hide_the_changes_of_an_earlier_job(unshared):
    unshared.write("data/train", "old")
    first = unshared.submit(sh="echo new > data/train; echo x > data.txt")
    failed = unshared.run("--dependency", f"afterok:{first}", "--data", "data", sh="true", status=126)
    assert "has changed 'data/train', which --data 'data' would hide" in failed.stderr
    first = unshared.submit("--data", "data", sh="echo x > data.txt")
    assert output(unshared, "--dependency", f"afterok:{first}", "--data", "data", sh="cat data.txt data/*")[
        -2:
    ] == ["x", "old"]


def test_a_mix_of_old_and_new_files_is_no_data(unshared):
    whole = f"{PYTHON} -c 'import pickle, sys; sys.stdout.buffer.write(pickle.dumps(list(range(9999))))'"
    source = unshared.submit(
        sh=f"mkdir a b; {whole} > a/v.pkl; echo x > b/x; muster checkpoint; {whole} | head -c 5000 > a/v.pkl"
    )
    unshared("wait", source)
    assert (
        "'a/v.pkl' is from before that" in unshared("data", "put", "x", f"job:{source}/a", status=None).stderr
    )
    assert "is from before that" in unshared.run("--data", f"job:{source}", sh="true", status=126).stderr
    assert output(unshared, "--data", f"job:{source}/b", sh="cat $MUSTER_DATA_B/x") == ["x"]


def test_a_write_to_data_is_explained(unshared):
    unshared.write("data/train", "old")
    failed = unshared.run("--data", "data", sh=f"""{PYTHON} -c 'open("data/cache", "w")'""", status=1)
    assert "such as its --data" in failed.stderr


def test_a_job_gives_only_what_is_asked_of_it_and_only_if_it_has_succeeded(unshared):
    go = unshared.outside("go")
    first = unshared.submit(sh=f"{gate(go)}; mkdir tokens; echo raw > raw; ln -s ../raw tokens/link")
    sh = "ls; cat $MUSTER_DATA_TOKENS/link"
    early = unshared.submit("--data", f"job:{first}/tokens", sh=sh)
    go.touch()
    assert (
        unshared.log(early, "-f", "--raw")
        == output(unshared, "--data", f"job:{first}/tokens", sh=sh)
        == ["raw"]
    )
    unshared.run(sh="echo half > part; exit 1", status=1)
    assert "has not succeeded" in unshared.run("--data", "job:4", sh="true", status=125).stderr
    assert output(
        unshared, "--data", "job:4", "--dependency", "afterany:4", sh="cat $MUSTER_DATA_JOB_4/part"
    ) == ["half"]


def test_data_behind_a_link_stays_in_its_place(unshared, unshared_client):
    unshared.write("../disk/train/a", "far\n")
    unshared.write("real/train/a", "near\n")
    unshared.write("real/other", "other\n")
    (unshared.home / "far").symlink_to("../disk")
    (unshared.home / "near").symlink_to("real")
    sh = "cat far/train/a near/train/a near/other"
    assert output(unshared, "--data", "a=far/train", "--data", "b=near/train", sh=sh) == [
        "far",
        "near",
        "other",
    ]
    job = unshared_client.submit(sh, data={"a": "far/train", "b": "near/train"})
    assert unshared.log(job.id, "-f", "--raw") == ["far", "near", "other"]


def test_bad_sources_are_refused_at_submit(peer_hosts):
    user = peer_hosts(1, agents="cache_limit: 2M").user
    user.write("large/file", bytes(3 << 20))
    user.write("broken/file", "")
    (user.home / "broken/link").symlink_to("gone")
    (user.home / "empty").mkdir()
    refusals = {
        "large": "do not fit in a node's cache",
        "missing": "No such file",
        "broken": "leads nowhere",
        "empty": "has no files",
        "gs://bucket/data": "is no source of data",
        "job:99": "no job",
    }
    for source, words in refusals.items():
        assert words in user("submit", "--data", source, "--", "true", status=None).stderr
    assert "two sources" in user("submit", "--data=a/x", "--data=b/x", "--", "true", status=None).stderr
    assert user.json("queue", "--all") == []


def test_a_job_goes_where_its_data_is_and_old_sets_are_evicted(peer_hosts):
    hosts = peer_hosts(3, agents="cache_limit: 5M")
    user = hosts.user
    for name in "ab":
        hosts.dir.joinpath(name).write_bytes(os.urandom(3 << 20))
    user.run("--nodelist", "h2", "--data", hosts.dir / "a", sh="true")
    assert output(user, "--data", hosts.dir / "a", sh="hostname") == ["h2.invalid"]
    user.run("--nodelist", "h2", "--data", hosts.dir / "b", sh="true")
    eventually(lambda: [path.name for path in hosts.cache("h2").glob("*/set-*/files/*")] == ["b"])


def test_nodes_fetch_the_data_of_a_job_that_waits_for_them(peer_hosts):
    hosts = peer_hosts(2)
    user = hosts.user
    size = 16 << 20
    hosts.dir.joinpath("data").write_bytes(os.urandom(size))
    first = user.submit("-N2", "--cpus", 8, "--time", "1h", sh=FOREVER)
    second = user.submit("-N2", "--cpus", 8, "--data", hosts.dir / "data", sh="wc -c < $MUSTER_DATA_DATA")
    eventually(lambda: all(any(hosts.cache(host).glob("*/set-*/built")) for host in hosts.hosts))
    eventually(lambda: not any(hosts.dir.glob("h*/prefetch/*")))
    received = hosts.traffic("h1")[0]
    user("cancel", first)
    assert user.log(second, "-f", "--raw") == [str(size)] * 2
    assert hosts.traffic("h1")[0] - received < size / 8


def test_the_sdk_sends_data(unshared, unshared_client):
    unshared.write("set/a", "a")
    (unshared.home / "set/b").symlink_to("a")

    def read():
        return {name: Path(os.environ["MUSTER_DATA_SET"], name).read_text() for name in os.listdir("set")}

    job = unshared_client.submit(read, data="set")
    assert job.result() == {"a": "a", "b": "a"}
    assert unshared_client.put_data("stored", "set")["files"] == 1
    assert (
        unshared_client.submit("cat $MUSTER_DATA_X/b", data={"x": "data:stored"}).wait().state == "SUCCEEDED"
    )
    assert [each["name"] for each in unshared_client.data_sets()] == ["stored"]
    unshared_client.remove_data("stored")
    assert unshared_client.storage()["owners"][0]["bytes"] > 0
    with pytest.raises(InvalidJob, match="cannot read"):
        unshared_client.submit("true", data=["missing"])
