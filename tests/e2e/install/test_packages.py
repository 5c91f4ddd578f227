"""What `./dev package` makes, and what comes from the table of commands."""

import re
import shutil
import subprocess
import tarfile
import zipfile

import pytest
import yaml
from conda_forge import conda_package
from harness import BIN, ROOT, Terminal, User


@pytest.fixture(scope="module")
def unpacked(packages, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unpacked")
    with tarfile.open(next(packages.glob("*.tar.gz"))) as archive:
        archive.extractall(directory)
    return next(directory.iterdir())


def test_the_tarball_runs_a_gang(unpacked, tmp_path):
    user = User(tmp_path, unpacked / "bin")
    user.env["PATH"] = "/usr/bin:/bin"
    try:
        user("up", "--nodes", 3)
        lines = user("run", "--nodes", 3, "--", "sh", "-c", "echo $RANK/$WORLD_SIZE").stdout.splitlines()
        assert sorted(lines) == [f"[node-{rank}] {rank}/3" for rank in range(3)]
        assert "127.0.0.3" in user("-N", program=unpacked / "lib/muster/slurm/sinfo").stdout
    finally:
        user("down")


@pytest.mark.slow
def test_the_tarball_runs_a_gang_on_the_glibc_of_rhel_9(root, unpacked, tmp_path):
    [old] = conda_package("sysroot_linux-64=2.34").glob("*-conda-*/sysroot/lib64")
    libraries = ["libm.so.6", "libc.so.6", "ld-linux-x86-64.so.2"]
    # A static shell does the mounts, since nothing else runs while only some are done.
    binds = "; ".join(f"busybox mount --bind {old}/{name} /lib/x86_64-linux-gnu/{name}" for name in libraries)
    user = User(tmp_path, unpacked / "bin")
    user.prefix = ["unshare", "--mount", "busybox", "sh", "-ec", f'{binds}; exec "$@"', "-"]
    try:
        user.up_unshared("--nodes", 3)
        ran = user.run(
            "--nodes",
            3,
            "--pull",
            sh="/lib/x86_64-linux-gnu/libc.so.6 | grep -o 'version 2[.]..' | tee version",
        )
        assert sorted(ran.stdout.splitlines()) == [f"[node-{rank}] version 2.34" for rank in range(3)]
    finally:
        user("down")


def test_packaging_refuses_a_program_that_needs_a_newer_glibc(tmp_path):
    source = "#include <stdlib.h>\nint main() { return arc4random(); }"
    subprocess.run(["cc", "-x", "c", "-", "-o", tmp_path / "new"], input=source, text=True, check=True)
    check = [ROOT / "packaging" / "check_glibc.sh", tmp_path / "new"]
    refused = subprocess.run(check, capture_output=True, text=True)
    assert (refused.returncode, "arc4random" in refused.stderr) == (1, True)


def test_all_have_one_version_and_nodes_need_no_library_to_speak_of(packages, unpacked, user):
    version = user.json("version")["version"]
    assert unpacked.name == f"muster-{version}"
    assert len(list(packages.glob(f"muster_{version}_*.deb"))) == 1
    with zipfile.ZipFile(packages / f"muster_sdk-{version}-py3-none-any.whl") as wheel:
        assert {"muster/py.typed", "muster/compat/katib.py"} <= set(wheel.namelist())
    for name in ["muster", "muster-agent", "muster-reducer", "muster-scheduler", "muster-supervisor"]:
        headers = subprocess.check_output(["objdump", "-p", unpacked / "bin" / name], text=True)
        assert set(re.findall(r"NEEDED +lib(\w+)", headers)) <= {"c", "m", "udev"}


@pytest.mark.parametrize("daemon", ["scheduler", "agent"])
def test_the_example_configuration_and_the_manual_have_every_key(daemon, user):
    text = (ROOT / f"config/{daemon}.yaml").read_text()
    uncommented = re.sub(r"^#(?=\w|  )", "", text, flags=re.MULTILINE)
    for content in [text, uncommented]:
        user("--check", "--config", user.write("c.yaml", content), program=f"muster-{daemon}")
    refusal = user(
        "--check", "--config", user.write("c.yaml", "zzzzzzzzzz: 1"), program=f"muster-{daemon}", status=2
    )
    keys = set(refusal.stderr.strip(")\n").rpartition(" are ")[2].split(", "))
    assert set(yaml.safe_load(uncommented)) == keys
    assert [key for key in keys if f"`{key}`" not in (ROOT / "docs/configuration.md").read_text()] == []


def test_systemd_finds_no_fault_with_the_units(tmp_path):
    for unit in (ROOT / "config/systemd").iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("=/usr/bin/", f"={BIN}/"))
    subprocess.run(
        ["systemd-analyze", "verify", "--man=no", "--recursive-errors=no", *tmp_path.iterdir()], check=True
    )
    # Exposure, from 0 to 100.
    subprocess.run(
        [
            "systemd-analyze",
            "security",
            "--offline=true",
            "--threshold=20",
            tmp_path / "muster-scheduler.service",
        ],
        check=True,
    )


def test_each_man_page_has_its_commands_options(unpacked, user):
    pages = unpacked / "share/man/man1"
    for command in ["submit", "node add", "admin token create"]:
        page = pages / f"muster-{command.replace(' ', '-')}.1"
        shown = subprocess.run(
            ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=400n", page],
            capture_output=True,
            text=True,
            check=True,
        )
        assert shown.stderr == ""
        assert set(re.findall(r"--[a-z-]+", user(*command.split(), "--help").stdout)) <= set(
            re.findall(r"--[a-z-]+", shown.stdout)
        )
    listed = re.findall(r"^\.BR \\&(\S+)", (pages / "muster.1").read_text(), re.MULTILINE)
    assert {name.replace("\\", "") + ".1" for name in listed} == {
        page.name for page in pages.glob("muster-*")
    }


@pytest.mark.parametrize(
    ("shell", "options", "load"),
    [
        ("bash", ["--norc"], "source <(muster completion bash)"),
        ("zsh", ["-f"], "autoload compinit; compinit -u -D; source <(muster completion zsh)"),
        ("fish", ["--no-config"], "muster completion fish | source"),
    ],
)
def test_shells_complete_commands_options_and_files(user, shell, options, load):
    user.write("training.sh", "#!/bin/sh\n")
    terminal = Terminal(user, *options, program=shutil.which(shell))
    product = "(math 40+2)" if shell == "fish" else "$((6*7))"
    terminal.type(f"{load}; echo loaded{product}\n", until="loaded42")
    terminal.type("muster subm\t--dry-r\t--jso\t--max-rest\t7 train\t\n", until='"max_restarts": 7')
    terminal.type("muster admin tok\tcrea\t--hel\t\n", until="Print a new token")
