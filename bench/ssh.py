"""Copies 1 GB into a job and out of it with OpenSSH's tools, beside a plain sshd on loopback."""

import filecmp
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import Figure, conclude
from harness import FOREVER, User, eventually, reserved_address
from images import make_image

SIZE = 10**9
ROUNDS = 3


def start_sshd(directory: Path, address: str) -> tuple[subprocess.Popen[bytes], str]:
    """Also gives the lines that make it the host `plain`."""
    for name in ["host", "user"]:
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", directory / name], check=True)
    os.makedirs("/run/sshd", exist_ok=True)
    settings = [
        f"ListenAddress {address}",
        f"HostKey {directory}/host",
        f"AuthorizedKeysFile {directory}/user.pub",
        "StrictModes no",
        "PidFile none",
        "Subsystem sftp internal-sftp",
    ]
    server = subprocess.Popen(
        ["/usr/sbin/sshd", "-D", "-f", "/dev/null", *(f"-o{each}" for each in settings)]
    )
    lines = [
        "Host plain",
        "HostName 127.0.0.1",
        f"Port {address.split(':')[1]}",
        f"IdentityFile {directory}/user",
        "StrictHostKeyChecking no",
        "UserKnownHostsFile /dev/null",
        "LogLevel ERROR",
        "",
    ]
    return server, "\n".join(lines)


def copy_both_ways(user: User, command: list[str], remote: str) -> tuple[float, float]:
    """In MB/s: there, and back."""
    speeds = []
    for ends in [["data", remote], [remote, "back"]]:
        os.sync()
        start = time.monotonic()
        subprocess.run([*command, *ends], cwd=user.dir.parent, env=user.env, check=True)
        speeds.append(SIZE / 1e6 / (time.monotonic() - start))
    assert filecmp.cmp(user.outside("data"), user.outside("back"), shallow=False)
    user.outside("back").unlink()
    host, path = remote.split(":")
    subprocess.run(["ssh", "-F", user.outside("config"), host, "rm", path], env=user.env, check=True)
    return speeds[0], speeds[1]


def measure(user: User, address: str) -> list[Figure]:
    config = user.outside("config")
    image = make_image(user.outside("image.tar"), programs=["rsync"], Env=["PATH=/bin:/usr/bin"])
    remotes = {"plain": f"plain:{user.outside('copy')}"}
    for kind, options in [("a process", []), ("a container", ["--image", image])]:
        job = user.submit("--scratch", "copy*", "--scratch", ".copy*", *options, sh=FOREVER + "0")
        user("wait", "--until", "running", job)
        remotes[kind] = f"{job}.muster:copy"
    with user.outside("data").open("wb") as file:
        file.writelines(os.urandom(SIZE // 100) for _ in range(100))
    server, lines = start_sshd(user.dir.parent, address)
    config.write_text(lines + user("ssh-config").stdout)
    figures = []
    try:
        eventually(lambda: subprocess.run(["ssh", "-qF", config, "plain", "true"]).returncode == 0)
        for command in [["rsync", "-e", f"ssh -F {config}"], ["scp", "-qF", str(config)]]:
            rounds = [
                {kind: copy_both_ways(user, command, remote) for kind, remote in remotes.items()}
                for _ in range(ROUNDS)
            ]
            for kind in list(remotes)[1:]:
                for at, way in enumerate(["into", "out of"]):
                    ours, theirs = (
                        statistics.median(each[key][at] for each in rounds) for key in (kind, "plain")
                    )
                    figures.append(
                        Figure(f"{command[0]} {way} {kind}, MB/s", ours, "sshd", theirs, at_least=0.5)
                    )
    finally:
        server.kill()
    return figures


def main() -> int:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, reserved_address() as address:
        user = User(Path(name))
        user.up_unshared("--cpus", 8)
        try:
            return conclude("ssh", measure(user, address))
        finally:
            user.leave()


if __name__ == "__main__":
    sys.exit(main())
