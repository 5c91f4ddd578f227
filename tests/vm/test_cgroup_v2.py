"""Limits and containers under cgroups v2, in a virtual machine: the host's own kernel may have version 1."""

import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from harness import BIN, Gpus
from images import add_with_libraries, make_image

# ./dev unpacks Debian's kernel there. It has ext4 and NVMe built in.
KERNEL = BIN.parent / "kernel"


def make_disk(directory):
    root = directory / "root"
    programs = [shutil.which(name) for name in ["podman", "conmon", "crun"]]
    with tarfile.open(directory / "libraries.tar", "w") as archive:
        add_with_libraries(
            archive, [*programs, *BIN.glob("muster*"), BIN.parent / "tests/nvml/libnvidia-ml.so.1"]
        )
    for name in ["bin", "dev", "proc", "sys", "run", "root", "tmp", "var/tmp", "home/user1/project"]:
        (root / name).mkdir(parents=True)
    for name in ["muster", "containers"]:
        (root / "etc" / name).mkdir(parents=True)
    subprocess.run(["tar", "-xf", directory / "libraries.tar", "-C", root], check=True)
    shutil.copytree(BIN, root / "muster")
    shutil.copy(BIN.parent / "tests/nvml/libnvidia-ml.so.1", root / "muster")
    shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    shutil.copy(next(KERNEL.rglob("overlay.ko*")), root / "overlay.ko")
    shutil.copy(Path(__file__).with_name("guest.sh"), root / "init")
    shutil.copy("/etc/containers/policy.json", root / "etc/containers")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nuser1:x:1000:1000::/home/user1:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nuser1:x:1000:\n")
    for name in ["hosts", "resolv.conf", "subuid", "subgid"]:
        (root / "etc" / name).touch()
    for name in ["init", "tmp", "var/tmp"]:
        (root / name).chmod(0o1777)
    make_image(root / "image.tar")
    Gpus(root / "gpus", 2)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, directory / "disk", "2G"], check=True)
    return directory / "disk"


def test_limits_hold_and_containers_run(tmp_path):
    machine = ["qemu-system-x86_64", "-m", "1500", "-smp", "2", "-nographic", "-no-reboot", "-nic", "none"]
    disk = [
        "-drive",
        f"file={make_disk(tmp_path)},format=raw,if=none,id=d",
        "-device",
        "nvme,serial=1,drive=d",
    ]
    options = "console=ttyS0 quiet panic=-1 root=/dev/nvme0n1 rootwait rw init=/init"
    boot = ["-kernel", next(KERNEL.glob("boot/vmlinuz-*")), "-append", options]
    console = subprocess.check_output(
        [*machine, *disk, *boot], stdin=subprocess.DEVNULL, text=True, timeout=300
    )
    print(console)
    facts = dict(re.findall(r"^FACT (\w+) (.*)", console, re.MULTILINE))

    for name in ["nodes", "restarted"]:
        assert json.loads(facts[name])[0]["limits"] == ["memory", "cpus", "gpus"]
    own = r"Cpus_allowed_list:\s1 .*0::/unit/muster-{}-0-\w+-0 \S+ {} "
    assert re.search(own.format(1, 1000), facts["process"])
    assert re.search(own.format(4, 0) + ".*from the image", facts["container"])
    assert "from the image" in facts["root_container"]
    assert re.search("nvidia0': No such device.*nvidia1': Operation not permitted", facts["devices"])
    killed = json.loads(facts["memory"])
    assert (killed["reason"], killed["replicas"][0]["usage"]["peak_memory_mib"]) == ("OOM", 32)
    assert [path for path in facts["cgroups"].split() if "muster-6-" not in path] == [
        "/sys/fs/cgroup/unit/muster-daemons"
    ]
    assert json.loads(facts["crowded"])[0]["limits"] == ["gpus"]
    assert facts["unconfined"].strip() == "[node-0] ran"
