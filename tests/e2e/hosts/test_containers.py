"""Real Podman, with archives and a registry on loopback."""

import gzip
import json
import os
import re
import resource
import select
import shutil
import signal
import socket
from pathlib import Path

import pytest
from conda_forge import conda_package
from gpu_hosts import cdi_spec, make_device, with_own_dev
from harness import FOREVER, PYTHON, eventually, gate, kill
from images import Registry, make_image
from testbed import processes_of

CONFIG = {
    "Entrypoint": ["/bin/sh", "-c", 'echo "$PWD $GREETING $0 $*"'],
    "Cmd": ["default", "words"],
    "WorkingDir": "/app",
    "Env": ["PATH=/bin", "GREETING=hello", "NVIDIA_VISIBLE_DEVICES=all"],
}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return make_image(tmp_path_factory.mktemp("image") / "busybox.tar", **CONFIG)


@pytest.fixture
def registry(tmp_path, free_address):
    registry = Registry(tmp_path / "registry", free_address)
    yield registry
    registry.stop()


def test_an_image_brings_its_entrypoint_command_directory_and_variables(muster, image):
    def run(*args):
        return muster("run", "--image", image, *args, env={"GREETING": "from the host"}).stdout[9:-1]

    assert run() == "/app hello default words"
    assert run("--no-sync", "--keep-entrypoint", "-e", "GREETING=hi", "--", "my", "own") == "/app hi my own"
    assert run("--no-sync", "--", "cat", "private/note") == "from the image"
    assert run("--chdir", "/tmp", "--", "pwd") == "/tmp"
    script = muster.write("job.sh", "#!/bin/sh\necho $PWD $(cat $MUSTER_HOSTFILE); echo made > made")
    assert run("-o", "copy.log", script) == f"{muster.home} 127.0.0.1 slots=1"
    assert (muster.home / "made").stat().st_uid == os.geteuid()
    assert "slots=1" in (muster.home / "copy.log").read_text()
    assert muster.json("show", 1)["name"] == "busybox.tar"
    packed = muster.write("packed.tar.gz", gzip.compress(image.read_bytes()))
    assert muster("run", "--image", packed).stdout == "[node-0] /app hello default words\n"
    assert (
        "check that the image has it" in muster("run", "--image", packed, "--", "absent", status=127).stderr
    )


@pytest.mark.parametrize(
    ("chdir", "stray"), [("/app", "/output/model"), ("/app", "/.out/model"), ("/", "/tmp/model")]
)
def test_results_elsewhere_in_a_container_are_not_deleted_in_silence(unshared, image, chdir, stray):
    def run(code):
        return unshared.run("--no-sync", "--image", image, "--chdir", chdir, sh=code).stdout

    assert run("mkdir -p out /tmp/.cache; echo a | tee out/model /tmp/.cache/x /etc/y") == "[node-0] a\n"
    said = run(f"mkdir -p $(dirname {stray}); echo weights > {stray}")
    kept = re.search(rf"such as '{stray}', are not among its results; .* they are in (\S+) on node-0", said)
    assert Path(kept[1] + stray).read_text() == "weights\n"


def test_a_replicas_processes_share_one_container_with_its_mounts_and_setup(muster, image):
    muster.write("da,ta/set", "mounted\n")
    options = ["--image", image, "--mount", "da,ta:/data:ro", "--setup", "echo set up > /root/setup"]
    code = f"""touch /root/$RANK; {gate("/root/$((RANK ^ 1))")}
        touch /data/x 2>/dev/null || echo $(cat /data/set /root/setup; ls /root)"""
    lines = muster.run("--replicas", 2, "--procs", 2, *options, sh=code).stdout.splitlines()
    assert (
        sorted(line[11:] for line in lines)
        == ["mounted set up 0 1 setup"] * 2 + ["mounted set up 2 3 setup"] * 2
    )


def test_signals_exits_restarts_and_cleaning_up_are_as_for_processes(muster, image):
    def mounts(table):
        # Parallel tests have mounts of their own.
        return [line for line in Path(table).read_text().splitlines() if str(muster.dir) in line]

    code = f"""trap 'echo got USR1' USR1; trap 'echo got TERM; exit' TERM
        cat /proc/self/mounts > inside; setsid {FOREVER} & echo up; while :; do wait; done"""
    job = muster.submit("--image", image, sh=code)
    muster.await_log(job, "up")
    assert mounts(muster.home / "inside")
    assert not mounts("/proc/self/mounts")
    kill(muster.cluster["agents"][0]["pid"])
    muster.cluster = muster.json("up")
    muster("signal", "USR1", job)
    muster.await_log(job, "got USR1")
    muster("cancel", job)
    muster("wait", job, status=143)
    assert muster.log(job, "--raw") == ["up", "got USR1", "got TERM"]
    muster.run("--image", image, sh="kill -SEGV $$", status=128 + signal.SIGSEGV)
    assert muster.json("show", 2)["reason"] == "SIGNAL"
    job = muster.submit("--image", image, sh=f"echo up; [ $MUSTER_ATTEMPT = 1 ] || {FOREVER}")
    muster.await_log(job, "up")
    for pid, args in processes_of(muster.dir).items():
        if b"muster-supervisor" in args and f"/{job}-0-".encode() in args:
            kill(pid)
    muster("wait", job)
    eventually(lambda: len(processes_of(muster.dir)) == 5 and not list(muster.dir.glob("node-*/replicas/*")))
    assert not mounts("/proc/self/mounts")


def test_shared_and_locked_memory_are_ample_and_the_limit_holds(muster, image):
    def shared_mib():
        return int(re.search(r"Shmem: +(\d+)", Path("/proc/meminfo").read_text())[1]) >> 10

    code = f"dd if=/dev/zero of=/dev/shm/batch bs=1M count=1024 2>/dev/null && ulimit -l; {gate('go')}"
    job = muster.submit("--image", image, "--mem", "4G", sh=code)
    [locked] = eventually(lambda: muster.log(job, "--raw"))
    assert locked in ("unlimited", str(resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] >> 10))
    is_low = locked != "unlimited" and int(locked) < 1 << 20
    assert ("too low for RDMA" in muster("nodes").stdout) == is_low
    held = shared_mib()
    muster.touch("go")
    muster("wait", job)
    eventually(lambda: shared_mib() < held - 900)
    if muster.json("nodes")[0]["confined"]:
        muster(
            "run",
            "--image",
            image,
            "--mem",
            "32M",
            "--",
            "dd",
            "if=/dev/zero",
            "of=/dev/null",
            "bs=100M",
            "count=1",
            status=137,
        )
        assert muster.json("show", 2)["reason"] == "OOM"


def test_a_registry_takes_credentials_and_its_outage_is_no_obstacle(muster, image, registry):
    name = registry.push(image, "team/trainer:v1")
    denied = muster("run", "--image", name, status=125).stderr
    assert re.search("on node-0 could not start: cannot pull .*authentication required", denied)
    muster("secret", "set", "LOGIN", stdin=muster.write("login", registry.LOGIN + "\n").open())
    pulled = muster.run("--image", name, "--registry-auth", "LOGIN", sh="echo $GREETING $LOGIN")
    assert pulled.stdout == "[node-0] hello\n"
    assert "waiting for node-0 on node-0: pulling the image" in pulled.stderr
    assert (
        "manifest unknown"
        in muster("run", "--image", name + "0", "--registry-auth", "LOGIN", status=125).stderr
    )
    registry.stop()
    muster("run", "--image", f"docker://{name}")


def test_no_process_starts_while_one_node_pulls_and_a_failed_pull_frees_the_gang(muster, image, registry):
    registry.process.send_signal(signal.SIGSTOP)
    roles = [
        {"name": "quick", "image": str(image), "replicas": 3},
        {"name": "slow", "image": f"{registry.address}/late"},
    ]
    spec = muster.write("job.json", json.dumps({"command": "touch started", "gpus": 4, "roles": roles}))
    job = muster("submit", spec).stdout.strip()
    eventually(
        lambda: [r["state"] for r in muster.json("show", job)["replicas"]] == ["PREPARED"] * 3 + ["PREPARING"]
    )
    eventually(lambda: "pulling the image" in muster.json("show", job)["message"])
    assert muster.json("show", job)["message"] == "waiting for slow-0 on node-3: pulling the image"
    registry.process.send_signal(signal.SIGCONT)
    assert "slow-0 on node-3 could not start: cannot pull" in muster("wait", job, status=125).stderr
    assert {gpu["state"] for gpu in muster.json("gpus")} == {"FREE"}
    assert not (muster.home / "started").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--image", "absent.tar"], "cannot read the image"),
        (["--image", "junk.tar"], "cannot load"),
        (["--mount", "/absent:/data"], "cannot mount '/absent'"),
        (["--chdir", "/absent"], "cannot enter '/absent'"),
        (["--", "python"], "no program 'python'"),
    ],
)
def test_what_is_missing_is_named_with_its_node(muster, image, options, words):
    muster.write("junk.tar", "junk")
    job = muster("submit", "--image", image, *options).stdout.strip()
    shown = eventually(lambda: (shown := muster.json("show", job))["state"] == "FAILED" and shown)
    assert shown["reason"] == "LAUNCH_FAILED"
    assert re.search(f"on node-0 could not start: .*{words}", shown["message"])


@pytest.mark.parametrize("by", ["uuid", "index"])
def test_a_container_has_its_own_gpus_the_drivers_files_and_the_fabrics_devices(root, user, host, image, by):
    extras = ["infiniband/uverbs0", "nvidia-caps-imex-channels/channel0", "gdrdrv", "nvidia-uvm", "ours"]
    prefix = with_own_dev(
        user,
        "mkdir /dev/infiniband /dev/nvidia-caps-imex-channels",
        *(f"mknod /dev/{name} c 1 3" for name in extras),
    )
    gpus = host("a", 2, prefix=prefix, devices="/dev/ours")
    devices = {}
    for card in range(2):
        make_device(user.home / f"nvidia{card}", 195, 100 + card)
        node = {"path": f"/dev/nvidia{card}", "hostPath": f"{user.home}/nvidia{card}"}
        devices[gpus.uuid(card) if by == "uuid" else str(card)] = node
    library = user.write("libcuda.so.999.1", "the driver\n")
    # As the toolkit's hooks do, it finds the container's root through the state on its input.
    code = """import json, os, sys
bundle = json.load(sys.stdin)["bundle"]
root = json.load(open(bundle + "/config.json"))["root"]["path"]
os.symlink(sys.argv[1], os.path.join(bundle, root, "libcuda.so.1"))"""
    spec = cdi_spec(
        devices,
        env=["NVIDIA_VISIBLE_DEVICES=void", "OF_SPEC=set"],
        mounts=[{"hostPath": str(library), "containerPath": "/lib/libcuda.so.999.1", "options": ["ro"]}],
        hooks=[
            {
                "hookName": "createContainer",
                "path": PYTHON,
                "args": [PYTHON, "-c", code, "/lib/libcuda.so.999.1"],
            }
        ],
    )
    code = f"""echo "[$CUDA_VISIBLE_DEVICES]" $NVIDIA_VISIBLE_DEVICES $OF_SPEC $(cat /libcuda.so.1 2>/dev/null
        cd /dev; for name in nvidia0 nvidia1 {" ".join(extras)}; do [ -c $name ] && echo $name; done)"""
    assert "nvidia-ctk cdi generate" in user.run("--image", image, "--gpus", 1, sh=code, status=126).stderr
    user.write("run/cdi/nvidia.json", spec)
    user.submit("--gpus", 1, sh=FOREVER)
    assert user.run("--image", image, sh=code).stdout == "[node-0] [] void infiniband/uverbs0 ours\n"
    assert (
        user.run("--image", image, "--gpus", 1, sh=code).stdout
        == f"[node-0] [0] void set the driver nvidia1 {' '.join(extras)}\n"
    )
    assert "containers get no GPUs" not in user("doctor", "a", status=None).stdout
    library.unlink()
    assert re.search("containers get no GPUs, as .*libcuda.so.999.1", user("doctor", "a", status=None).stdout)


@pytest.mark.parametrize("name", ["user1", "user2"])
def test_a_container_has_only_its_users_rights(multi_user_cluster, image, name):
    lab = multi_user_cluster(1)
    user = lab.member(name)
    user.write("image.tar", image.read_bytes())
    (lab.srv / "roots").write_text("not for users")
    (lab.srv / "roots").chmod(0o600)
    code = """cat /app/private/note; ls; cat /srv/roots; touch /srv/made
        cp /bin/busybox $MUSTER_OUTPUT_DIR; kill -0 $PPID"""
    lines = user.run("--image", "image.tar", "--mount", "/srv", sh=code, status=1).stdout.splitlines()
    assert len(lines) == 3
    assert "from the image" in lines[0]
    assert "Permission denied" in lines[1]
    assert "Operation not permitted" in lines[2]
    assert (lab.srv / "made").stat().st_uid == user.home.stat().st_uid
    assert user.json("pull", 1)["files"] == 1
    refused = user.run("--image", "image.tar", "--mount", "/home/admin1/project", sh="true", status=126)
    assert "cannot mount '/home/admin1/project': Permission denied" in refused.stderr
    eventually(lambda: not list((lab.dir / "h0" / "replicas").iterdir()))


@pytest.mark.slow
def test_podman_5_runs_roots_containers(root, user, image):
    programs = " ".join(f"{conda_package('podman=5')}/bin/{name}" for name in ["podman", "conmon", "runc"])
    install = f'mount -t tmpfs none /usr/local/bin; ln -s {programs} /usr/local/bin; exec "$@"'
    user.prefix = ["unshare", "--mount", "sh", "-ec", install, "-"]
    user("up")
    assert user.run(sh="/usr/local/bin/podman --version").stdout.startswith("[node-0] podman version 5.")
    assert user("run", "--image", image).stdout == "[node-0] /app hello default words\n"


def test_a_user_of_a_windows_domain_gets_containers_apart_from_their_login(multi_user_cluster, image):
    lab = multi_user_cluster(1)
    lab.edit("passwd", "user2:x", "LAB\\user2:x")
    shutil.copy(image, lab.srv / "image.tar")
    (lab.srv / "image.tar").chmod(0o644)
    session = lab.dir / "disk-h0" / "run" / "user" / "61002"
    session.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as bus:
        bus.bind(str(session / "bus"))
        bus.listen()
        for path in [session, session / "bus"]:
            os.chown(path, 61002, 61002)
        assert "hello default words" in lab.member("user2")("run", "--image", "/srv/image.tar").stdout
        assert select.select([bus], [], [], 0)[0] == []
