"""Images made from this machine's own programs, wheels, and a registry on loopback."""

import hashlib
import io
import json
import platform
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest
from harness import BIN, eventually


def add(archive, name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in ({"mode": 0o755} | fields).items():
        setattr(info, field, value)
    archive.addfile(info, io.BytesIO(content))


def add_with_libraries(archive, programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for path in {*map(str, programs), *re.findall(r"(/\S+) \(0x", listing)}:
        if path.lstrip("/") not in archive.getnames():
            add(archive, path.lstrip("/"), Path(path).read_bytes())


def add_python(archive):
    """Enough for a virtual environment of this Python to run, when it is mounted."""
    python = Path(sys.executable).resolve()
    library = Path(sysconfig.get_path("stdlib"))
    archive.add(library, filter=lambda info: None if re.search("/(test|config-.*)$", info.name) else info)
    runtime = [
        next(Path("/lib").glob(f"*-linux-gnu/{name}"))
        for name in ["libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libstdc++.so.6"]
    ]
    add_with_libraries(archive, [python, *runtime, *library.glob("lib-dynload/*.so")])
    add(archive, "usr/bin/python3", type=tarfile.SYMTYPE, linkname=python.name)
    archive.add("/usr/share/python-wheels")


def make_image(path, python=False, programs=(), files=None, **config):
    """As `docker save` would write it: BusyBox, a file of another owner, and perhaps Python or `programs`."""
    if BIN.parent.name == "thread":
        pytest.skip("TSan starts a thread, and a process with threads cannot join a user namespace")
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        for directory in ["bin", "app", "root", "tmp"]:
            add(archive, directory, type=tarfile.DIRTYPE)
        add(archive, "bin/busybox", Path(shutil.which("busybox")).read_bytes())
        for applet in subprocess.check_output(["busybox", "--list"], text=True).split():
            if applet != "busybox":
                add(archive, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
        add(archive, "app/private", type=tarfile.DIRTYPE, uid=1234, gid=1234, mode=0o700)
        add(archive, "app/private/note", b"from the image\n", uid=1234, gid=1234)
        for name, content in (files or {}).items():
            add(archive, name, content)
        if python:
            add_python(archive)
        if programs:
            add_with_libraries(archive, list(map(shutil.which, programs)))
    digest = hashlib.sha256(layer.getvalue()).hexdigest()
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    about = {
        "os": "linux",
        "architecture": architecture,
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    with tarfile.open(path, "w") as archive:
        add(archive, "layer.tar", layer.getvalue())
        add(archive, "config.json", json.dumps(about).encode())
        add(
            archive,
            "manifest.json",
            json.dumps([{"Config": "config.json", "Layers": ["layer.tar"]}]).encode(),
        )
    return path


class Registry:
    """Debian's docker-registry, with one account."""

    LOGIN = "reader:s3cret-word"

    def __init__(self, directory, address):
        self.address = address
        self.port = int(address.rpartition(":")[2])
        directory.mkdir()
        subprocess.run(
            ["htpasswd", "-Bbc", directory / "accounts", *self.LOGIN.split(":")],
            check=True,
            capture_output=True,
        )
        config = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(directory)}},
            "http": {"addr": self.address},
            "auth": {"htpasswd": {"realm": "test", "path": str(directory / "accounts")}},
        }
        (directory / "config.yml").write_text(json.dumps(config))
        self.process = subprocess.Popen(["docker-registry", "serve", directory / "config.yml"])
        eventually(self.answers)

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def push(self, archive, name):
        options = ["--quiet", "--dest-tls-verify=false", f"--dest-creds={self.LOGIN}"]
        subprocess.run(
            ["skopeo", "copy", *options, f"docker-archive:{archive}", f"docker://{self.address}/{name}"],
            check=True,
        )
        return f"{self.address}/{name}"

    def stop(self):
        self.process.kill()
        self.process.wait()


def make_wheel(directory, name, files, version="1.0", requires=()):
    directory.mkdir(exist_ok=True)
    about = f"{name}-{version}.dist-info"
    # These come first, or uv would download all of it only to read them.
    files = {
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    } | files
    with zipfile.ZipFile(
        directory / f"{name}-{version}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED
    ) as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{about}/RECORD", "".join(f"{path},,\n" for path in files))
