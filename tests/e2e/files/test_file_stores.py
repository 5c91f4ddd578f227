"""The file store in a directory and in a bucket, and data in a bucket."""

import hashlib
import os
import shutil

import pytest
from harness import eventually
from peer_hosts import ENDPOINT, KEY, SECRET, bucket_config, call_bucket
from pulling import output, pulled

SIZE = 12 << 20
IN_DIRECTORY = "file_store: $DIR/store"
KINDS = ["directory", pytest.param("bucket", marks=pytest.mark.slow)]


def make_results(user):
    """A file that is large enough for a second node, and a small one. Returns the job and their hashes."""
    job, *lines = output(
        user,
        sh=f"head -c {SIZE} /dev/urandom > model; echo $$ > note; echo $MUSTER_JOB_ID; sha256sum model note",
    )

    return job, {line.split()[1]: line.split()[0] for line in lines}


def digests(user, job):
    return {name: hashlib.sha256(content).hexdigest() for name, content in pulled(user, job).items()}


def bytes_below(directory):
    return sum(path.lstat().st_size for path in directory.rglob("*") if path.is_file())


def use(hosts, kind):
    if kind == "bucket":
        hosts.start_bucket()
    (hosts.dir / "store").mkdir(exist_ok=True)
    hosts.store_files_in(bucket_config() if kind == "bucket" else IN_DIRECTORY)
    hosts.user("admin", "move-files")


def await_drain(user):
    def is_drained():
        store = user.json("storage")["file_store"]
        return store["on_nodes_bytes"] == store["moving_bytes"] == 0

    eventually(is_drained)


def count_stored(hosts, kind):
    if kind == "directory":
        return sum(path.is_file() and len(path.name) >= 64 for path in (hosts.dir / "store").rglob("*"))
    listing = call_bucket(hosts.within("scheduler"), "GET", "/lab?list-type=2&prefix=files").stdout.decode()
    return sum(len(key.split("<")[0].rpartition("/")[2]) >= 64 for key in listing.split("<Key>")[1:])


@pytest.mark.parametrize("kind", KINDS)
def test_a_cluster_moves_to_another_store_and_back(peer_hosts, kind):
    hosts = peer_hosts(2, "retention_interval: 100ms")
    user = hosts.user
    jobs = dict([make_results(user)])
    await_drain(user)
    use(hosts, kind)
    received = hosts.traffic("scheduler")[0]
    jobs.update([make_results(user), make_results(user)])
    await_drain(user)
    assert hosts.traffic("scheduler")[0] - received < 2.5 * SIZE
    assert bytes_below(hosts.dir / "scheduler/blobs") < SIZE / 8
    assert count_stored(hosts, kind) >= 18
    for host in hosts.hosts:
        shutil.rmtree(hosts.dir / host / "blobs")
    assert output(user, "--data", "job:1/model", sh="sha256sum $MUSTER_DATA_MODEL")[0].startswith(
        jobs["1"]["model"]
    )
    user("rm", jobs.popitem()[0])
    eventually(lambda: count_stored(hosts, kind) < 18)
    user("admin", "check")
    hosts.store_files_in("")
    user("admin", "move-files")
    eventually(lambda: count_stored(hosts, kind) == 0)
    assert {job: digests(user, job) for job in jobs} == jobs


@pytest.mark.parametrize("kind", KINDS)
def test_a_backup_has_what_is_in_the_store_and_check_repairs_that(peer_hosts, kind):
    hosts = peer_hosts(2)
    user = hosts.user
    use(hosts, kind)
    job, expected = make_results(user)
    user("admin", "backup", hosts.dir / "backups")
    await_drain(user)
    if kind == "bucket":
        listing = call_bucket(
            hosts.within("scheduler"), "GET", "/lab?list-type=2&prefix=files"
        ).stdout.decode()
        for key in [each.split("<")[0] for each in listing.split("<Key>")[1:]]:
            if len(key.rpartition("/")[2]) >= 64:
                hosts.put_object(key, b"damaged")
    else:
        max((hosts.dir / "store").rglob("*"), key=lambda path: path.stat().st_size).write_text("damaged")
    assert f"job {job}" in user("admin", "check", status=1).stdout
    user("admin", "check", "--repair")
    assert digests(user, job) == expected
    hosts.kill("scheduler")
    shutil.rmtree(hosts.dir / "scheduler")
    shutil.rmtree(hosts.dir / "store")
    hosts.store_files_in("")
    user("admin", "restore", "--config", hosts.dir / "scheduler.yaml", hosts.dir / "backups")
    hosts.start("scheduler")
    assert digests(user, job) == expected


def test_after_a_move_nothing_depends_on_the_earlier_store(peer_hosts):
    hosts = peer_hosts(1)
    user = hosts.user
    use(hosts, "directory")
    user("data", "put", "set", user.write("text", "words"))
    user("admin", "move-files")
    user("data", "rm", "set")
    user("storage")
    hosts.store_files_in("")
    user("admin", "move-files")
    shutil.rmtree(hosts.dir / "store")
    assert output(user, "--data", "text", sh="cat text") == ["words"]


@pytest.mark.slow
def test_an_unreachable_bucket_stops_no_job_and_gets_all_later(peer_hosts):
    hosts = peer_hosts(2, bucket_config())
    user = hosts.user
    job, expected = make_results(user)
    eventually(lambda: user.json("storage")["file_store"]["trouble"])
    assert digests(user, make_results(user)[0]).keys() == expected.keys()
    hosts.start_bucket()
    await_drain(user)
    for host in hosts.hosts:
        hosts.destroy(host)
    assert digests(user, job) == expected
    eventually(lambda: not user.json("storage")["file_store"]["trouble"])
    assert SECRET not in "".join(path.read_text() for path in hosts.dir.glob("*.log"))


@pytest.mark.slow
def test_a_gang_reads_a_prefix_of_many_pages_once(peer_hosts):
    hosts = peer_hosts(3)
    user = hosts.user
    hosts.start_bucket()
    objects = {f"many/{number}": b"x" for number in range(1010)} | {
        "a b+c&é": b"odd",
        "large": os.urandom(2 * SIZE),
    }
    for key, content in objects.items():
        hosts.put_object(f"set/{key}", content)
    hosts.put_object("set-2/other", b"other")
    user.env |= {"AWS_ENDPOINT_URL": ENDPOINT, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}

    def read():
        sh = "cd $MUSTER_DATA_SET; echo $(find . -type f | wc -l) $(cat a*) $(sha256sum < large)"
        return output(user, "-N3", "--cpus", 8, "--data", "s3://lab/set", sh=sh)

    digest = hashlib.sha256(objects["large"]).hexdigest()
    assert read() == read() == [f"1012 odd {digest} -"] * 3
    assert hosts.traffic("scheduler")[1] < 1.2 * 2 * SIZE
    hosts.put_object("set/a b+c&é", b"new")
    assert read() == [f"1012 new {digest} -"] * 3
    assert output(user, "--data", "s3://lab/set-2/other", sh="cat $MUSTER_DATA_OTHER") == ["other"]
    assert "there is nothing at" in user.run("--data", "s3://lab/none", sh="true", status=None).stderr
    user.env["AWS_SECRET_ACCESS_KEY"] = "wrong"
    assert "SignatureDoesNotMatch" in user.run("--data", "s3://lab/set", sh="true", status=None).stderr


@pytest.mark.slow
def test_a_job_waits_a_while_for_the_bucket_with_its_data(peer_hosts):
    hosts = peer_hosts(1)
    user = hosts.user
    hosts.start_bucket()
    hosts.put_object("set/a", b"content")
    user.env |= {"AWS_ENDPOINT_URL": ENDPOINT, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    patient = user.submit("--hold", "--data", "s3://lab/set", sh="cat $MUSTER_DATA_SET/a")
    hosts.stop_server("bucket")
    hopeless = user.submit("--data", "s3://lab/set", sh="true")
    user("wait", hopeless, status=126, timeout=300)
    assert user.json("show", hopeless)["failure"]["fault"] == "STORAGE"
    user("release", patient)
    eventually(lambda: "waiting for the bucket" in user("show", patient).stdout)
    hosts.start_bucket()
    assert user.log(patient, "-f", "--raw") == ["content"]
