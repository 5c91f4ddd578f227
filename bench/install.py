"""Times `muster node add` for bare hosts with real systemd and sshd. It needs root."""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from debian import make_packages
from machines import Site

HOSTS = [f"gpu{number:02}" for number in range(1, 7)]
TARGET_S = 60


def main() -> int:
    with (
        tempfile.TemporaryDirectory(prefix="muster-", dir="/var/tmp") as name,
        Site(Path(name), ["head", *HOSTS], tells=False) as site,
    ):
        make_packages(site.share)
        head = site.hosts[0]
        times = [time.perf_counter()]
        for code, user in [
            ("dpkg -i /share/*.deb; muster admin init --admin admin1", "root"),
            (
                "muster node add --sudo-password-file /share/password --accept-new-host-keys 'gpu[01-06]'",
                "admin1",
            ),
            (f"mkdir project; cd project; muster run --nodes {len(HOSTS)} -- true", "user1"),
        ]:
            subprocess.run(head.command(code, user), check=True, capture_output=True)
            times.append(time.perf_counter())
    init, add, run = (later - earlier for earlier, later in itertools.pairwise(times))
    print(f"dpkg and init {init:.1f} s; node add of {len(HOSTS)} hosts {add:.1f} s; first gang {run:.1f} s")
    print(f"The target for node add is {TARGET_S} s")
    return 0 if add < TARGET_S else 1


if __name__ == "__main__":
    sys.exit(main())
