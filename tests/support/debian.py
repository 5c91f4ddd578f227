"""A bare system's files, and Muster's packages."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
from pathlib import Path

from harness import BIN, PYTHON, ROOT

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster"


def system_image(*packages):
    """This host's release, with systemd and little else, from the mirror that this host uses."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    wanted = ",".join(["systemd-sysv", "dbus", "iproute2", *packages])
    image = CACHE / f"{release}-{hashlib.sha256(wanted.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with image.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", f"Release: {release}"]
            mirror = subprocess.check_output(query, text=True).split()[0]
            draft = image.with_suffix(".new")
            shutil.rmtree(draft, ignore_errors=True)
            options = ["--quiet", "--variant=apt", f"--include={wanted}", "--dpkgopt=force-unsafe-io"]
            subprocess.run(["mmdebstrap", *options, release, draft, mirror], check=True)
            draft.rename(image)
    return image


def make_packages(directory):
    environment = os.environ | {"PYTHON": PYTHON}
    subprocess.run([ROOT / "packaging/package.sh", BIN.parent, directory], env=environment, check=True)
    return directory


def next_release(deb, target):
    """The same package under the version after its own. Returns that version."""
    tree = target.with_suffix(".tree")
    subprocess.run(["dpkg-deb", "--raw-extract", deb, tree], check=True)
    old = subprocess.check_output(["dpkg-deb", "--field", deb, "Version"], text=True).strip()
    new = old[:-1] + str(int(old[-1]) + 1)
    assert len(new) == len(old)
    for path, label in [
        (tree / "DEBIAN/control", "Version: "),
        *((p, "muster release ") for p in tree.glob("usr/bin/*")),
    ]:
        path.write_bytes(path.read_bytes().replace((label + old).encode(), (label + new).encode()))
    subprocess.run(["dpkg-deb", "-Znone", "--build", tree, target], check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(tree)
    return new
