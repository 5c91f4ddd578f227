"""The package on Debian with cgroups v2 alone, in a virtual machine: the host may have version 1."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from debian import make_packages, system_image
from harness import BIN, Gpus
from images import make_image

# ./dev unpacks Debian's kernel there. It has ext4 and NVMe built in.
KERNEL = BIN.parent / "kernel"
UNIT = "[Service]\nExecStart=/payload/guest.sh\nStandardOutput=file:/dev/ttyS0\n"


def make_disk(directory):
    root = directory / "root"
    subprocess.run(["cp", "-a", system_image("podman", "uidmap", "kmod", "procps"), root], check=True)
    payload = root / "payload"
    payload.mkdir()
    shutil.copy(next(make_packages(directory / "dist").glob("*.deb")), payload / "muster.deb")
    for library in ["libnvidia-ml.so.1", "libcuda.so.1"]:
        shutil.copy(BIN.parent / "tests/nvml" / library, payload)
    shutil.copy(next(KERNEL.rglob("overlay.ko*")), payload / "overlay.ko")
    shutil.copy(Path(__file__).with_name("guest.sh"), payload)
    (payload / "guest.sh").chmod(0o755)
    make_image(payload / "image.tar")
    Gpus(payload / "gpus", 2)
    (root / "etc/hostname").write_text("guest\n")
    (root / "etc/systemd/system/check.service").write_text(UNIT)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, directory / "disk", "3G"], check=True)
    return directory / "disk"


def test_limits_hold_and_containers_run(tmp_path):
    machine = ["qemu-system-x86_64", "-m", "1500", "-smp", "2", "-nographic", "-no-reboot", "-nic", "none"]
    drive = f"file={make_disk(tmp_path)},format=raw,if=none,id=d,cache=unsafe"
    disk = ["-drive", drive, "-device", "nvme,serial=1,drive=d"]
    options = "console=ttyS0 quiet panic=-1 root=/dev/nvme0n1 rootwait rw systemd.unit=check.service"
    boot = ["-kernel", next(KERNEL.glob("boot/vmlinuz-*")), "-append", options]
    with (tmp_path / "console").open("w") as output:
        try:
            subprocess.run(
                [*machine, *disk, *boot], stdin=subprocess.DEVNULL, stdout=output, timeout=400, check=True
            )
        finally:
            print(console := (tmp_path / "console").read_text(errors="replace"))
    facts = {name: value.strip() for name, value in re.findall(r"FACT (\w+) (.*)", console)}

    assert facts["cgroups"] == "cgroup2fs"
    for name in ["nodes", "restarted"]:
        assert json.loads(facts[name])[0]["limits"] == ["memory", "cpus", "gpus"]
    own = r"Cpus_allowed_list:\s1 .*0::/system.slice/muster-jobs.service/muster-{}-0-\w+-0 \S+ {}\b"
    assert re.search(own.format(1, 1000), facts["process"])
    assert re.search(own.format(4, 0) + ".*from the image", facts["container"])
    assert "from the image" in facts["root_container"]
    assert re.search("nvidia0: No such device.*nvidia1: Operation not permitted", facts["devices"])
    killed = json.loads(facts["memory"])
    assert (killed["reason"], killed["replicas"][0]["usage"]["peak_memory_mib"]) == ("OOM", 32)
    before, after = facts["pids"].split()
    assert (after, facts["limit"]) == (before, str(64 << 20))
    assert (json.loads(facts["cancelled"])["attempt"], facts["survivors"], facts["cleaned"]) == (
        0,
        "0",
        "yes",
    )
    assert facts["unconfined"] == "[node-0] ran"
    assert (json.loads(facts["careful"])["state"], facts["neighbours_files"]) == ("RUNNING", "")
    assert "its node ran out of memory" in json.loads(facts["greedy"])["message"]
