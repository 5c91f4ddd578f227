"""OpenSSH's own clients, against jobs."""

import random
import shutil
import subprocess

import pytest
from harness import BIN, FOREVER, Terminal, User, eventually, reserved_address
from images import make_image


def tool(user, name, *args, **options):
    config = ["-e", f"ssh -F {user.ssh_config}"] if name == "rsync" else ["-F", user.ssh_config]
    return user(*config, *args, program=shutil.which(name), **options)


def configure(user):
    user.ssh_config = user.outside("ssh_config")
    user.ssh_config.write_text(user("ssh-config").stdout)


@pytest.fixture(params=["process", "container"])
def host(request, unshared):
    """A running job of two replicas, as a host for ssh."""
    options = []
    if request.param == "container":
        request.getfixturevalue("root")
        options = [
            "--image",
            make_image(
                unshared.outside("image.tar"), programs=["rsync", BIN / "muster"], Env=["PATH=/bin:/usr/bin"]
            ),
        ]
    unshared.write("sent", "with the snapshot\n")
    configure(unshared)
    job = unshared.submit("-N", 2, "--gpus", 2, "-e", "NOTE=of the job", *options, sh=FOREVER)
    unshared("wait", "--until", "running", job)
    return f"{job}.muster"


def test_a_command_has_the_jobs_files_and_variables_and_its_own_streams(unshared, host):
    ran = tool(
        unshared, "ssh", host, "cat sent; echo $NOTE $CUDA_VISIBLE_DEVICES; echo oops >&2; exit 7", status=7
    )
    assert (ran.stdout, ran.stderr) == ("with the snapshot\nof the job 0,1\n", "oops\n")
    assert tool(unshared, "ssh", f"node-1.{host}", "echo $NODE_RANK").stdout == "1\n"
    assert unshared("ssh", "--replica", "node-1", host.split(".")[0], "echo $NODE_RANK").stdout == "1\n"
    data = unshared.write("data", random.Random(1).randbytes(3_000_000))
    with data.open("rb") as file:
        assert tool(unshared, "ssh", host, "cat", stdin=file, text=False).stdout == data.read_bytes()
    # VS Code sends its script on stdin, without a command or a terminal.
    with unshared.write("script", "echo one\necho $NOTE\n").open() as file:
        assert tool(unshared, "ssh", "-T", host, stdin=file).stdout == "one\nof the job\n"


def test_a_login_has_a_terminal_that_follows_the_window(unshared, host):
    terminal = Terminal(unshared, "ssh", host.split(".")[0], rows=31, columns=101)
    terminal.type("stty size\n", until="31 101")
    terminal.resize(40, 120)
    terminal.type(
        "until [ \"$(stty size)\" = '40 120' ]; do sleep 0.02; done; echo res''ized\n", until="resized"
    )
    terminal.type("exit 3\n")
    assert terminal.leave() == 3


@pytest.mark.parametrize("copy", [["scp", "-rp"], ["scp", "-rpO"], ["rsync", "-a"]], ids=" ".join)
def test_a_tree_comes_back_as_it_went(unshared, host, copy):
    if "-rpO" in copy and unshared.json("show", 1)["spec"]["roles"][0]["image"]:
        assert "scp: not found" in tool(unshared, *copy, "sent", f"{host}:", status=1).stderr
        return
    files = {"a b/é.bin": random.Random(2).randbytes(5_000_001), "empty": b"", "run": b"#!/bin/sh\n"}
    for name, content in files.items():
        unshared.write(f"tree/{name}", content).chmod(0o750)
    slash = "/" * (copy[0] == "rsync")
    tool(unshared, *copy, f"tree{slash}", f"{host}:there")
    assert tool(unshared, "ssh", host, "cat there/run").stdout == "#!/bin/sh\n"
    tool(unshared, *copy, f"{host}:there{slash}", "back")
    for name, content in files.items():
        old, new = (unshared.home / top / name for top in ["tree", "back"])
        assert (new.read_bytes(), new.stat().st_mode, int(new.stat().st_mtime)) == (
            content,
            old.stat().st_mode,
            int(old.stat().st_mtime),
        )


def test_sftp_manages_files(unshared, host):
    steps = "mkdir d\nput sent d/a\nrename d/a d/b\nsymlink b d/link\nchmod 600 d/b\nls -l d\n"
    steps += "get d/link got\nrm d/link\nrm d/b\nrmdir d\ndf\nls\n"
    listing = tool(unshared, "sftp", "-b", unshared.write("steps", steps), host).stdout
    assert "-rw-------" in listing
    assert listing.split()[-1] == "sent"
    assert unshared.read("got") == "with the snapshot\n"
    assert (
        "not found"
        in tool(unshared, "sftp", "-b", unshared.write("steps", "get absent"), host, status=1).stderr
    )


def test_ports_are_forwarded_and_proxied(unshared, host):
    with reserved_address() as inner, reserved_address() as near, reserved_address() as socks:
        ssh = ["-F", unshared.ssh_config, "-L", f"{near}:{inner}", "-D", socks, host]
        unshared.start(*ssh, f"busybox httpd -f -p {inner}", program=shutil.which("ssh"))
        for way in [
            [f"http://{near}/sent"],
            ["--socks5-hostname", socks, f"http://localhost:{inner.split(':')[1]}/sent"],
        ]:
            eventually(
                lambda way=way: (
                    subprocess.run(["curl", "-s", *way], capture_output=True, env={}).stdout
                    == b"with the snapshot\n"
                )
            )


def test_replicas_reach_each_other(unshared, host):
    ran = tool(
        unshared,
        "ssh",
        host,
        "echo piped | ssh -o StrictHostKeyChecking=no node-1 'cat; echo $NODE_RANK; exit 4'",
        status=4,
    )
    assert ran.stdout == "piped\n1\n"


def test_scp_copies_between_replicas(unshared):
    job = unshared.submit("-N", 2, sh=FOREVER)
    unshared("wait", "--until", "running", job)
    copied = unshared(
        "exec", job, "--", "sh", "-c", "echo data > a; scp -q a node-1:b; ssh node-1 'ls; cat b'"
    )
    assert copied.stdout == "b\ndata\n"


def test_a_job_that_is_not_there_or_not_ones_own_is_refused(unshared):
    job = unshared.submit(sh=FOREVER)
    other = User(unshared.home)
    other.env |= {
        "MUSTER_ADDR": unshared.cluster["scheduler"]["url"],
        "MUSTER_TOKEN": unshared.token("--user", "user2"),
    }
    configure(unshared)
    other.ssh_config = unshared.ssh_config
    assert f"job {job} is " in tool(other, "ssh", f"{job}.muster", "true", status=255).stderr
    assert unshared.json("show", job)["steps"] == []
    assert "there is no job 99" in tool(unshared, "ssh", "99.muster", "true", status=255).stderr
    unshared("cancel", job)
    unshared("wait", job, status=None)
    assert f"job {job}" in tool(unshared, "ssh", f"{job}.muster", "true", status=255).stderr


def test_pdsh_reaches_the_hosts_of_the_hostfile(unshared_testbed):
    user = unshared_testbed(2).user
    code = """[ $NODE_RANK = 1 ] && exec sleep 600
        pdsh -S -R ssh -N -w $MUSTER_HOSTS 'echo on $MUSTER_NODE' | sort; echo done"""
    job = user.submit("-N", 2, sh=code)
    user.await_log(job, "done")
    nodes = sorted(replica["node"] for replica in user.json("show", job)["replicas"])
    assert user.log(job, "--raw") == [*(f"on {node}" for node in nodes), "done"]
