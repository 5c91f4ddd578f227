"""Hosts that boot a real systemd and sshd, on a network of their own, and have nothing of Muster."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from debian import system_image
from harness import PATIENCE, PROGRAMS, eventually
from testbed import ip

PASSWORD = "it's a $ecret"
SSH = "--sudo-password-file /share/password"
ADD = f"muster node add {SSH} --accept-new-host-keys"
# For the administrator, for Ansible, and for muster-ssh.
PACKAGES = ["openssh-server", "openssh-client", "sudo", "python3-apt", "libssh-4", "libpam-systemd", "dbus"]


def init(head, options=""):
    head.sh("dpkg -i /share/muster.deb")
    return head.sh(f"sudo -S muster admin init {options}", "admin1", stdin=f"{PASSWORD}\n")


def nodes(head, key="state"):
    return {node["name"]: node[key] for node in head.json("muster nodes --json")}


def own_cgroups():
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        mounts = [controllers.removeprefix("name=")] if controllers else ["unified", ""]
        dirs = [Path("/sys/fs/cgroup", mount, path.lstrip("/")) for mount in mounts]
        yield from [found for found in dirs if (found / "cgroup.procs").exists()][:1]


def remove_cgroup(path):
    with contextlib.suppress(OSError):
        for parent, _, _ in os.walk(path, topdown=False):
            os.rmdir(parent)
    return not path.exists()


class Machine:
    def __init__(self, site, name, address):
        self.site, self.name, self.address = site, name, address
        self.dir = site.dir / name
        self.namespace = f"{site.switch}-{name}"
        self.cgroups = [own / self.namespace for own in own_cgroups()]
        self.nspawn = None
        self.init = None

    def command(self, code, user="root"):
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"]
        return ["nsenter", f"--target={self.init}", "--all", *become, "bash", "-ec", f"cd; {code}"]

    def sh(self, code, user="root", status=0, stdin=""):
        result = subprocess.run(
            self.command(code, user), input=stdin, capture_output=True, text=True, timeout=PATIENCE
        )
        assert status in (None, result.returncode), f"{self.name}: {code}:\n{result.stdout}\n{result.stderr}"
        return result

    def out(self, code, user="root", **options):
        return self.sh(code, user, **options).stdout.strip()

    def json(self, code, user="root", **options):
        return json.loads(self.out(code, user, **options))

    def unit(self, name, key):
        return self.out(f"systemctl show --value --property {key} {name}")

    def power_on(self):
        for cgroup in self.cgroups:
            cgroup.mkdir()
            for name in ["cpuset.cpus", "cpuset.mems"] if cgroup.parts[4] == "cpuset" else []:
                (cgroup / name).write_text((cgroup.parent / name).read_text())
        boot = [PROGRAMS / "boot_host.sh", self.dir, self.site.image, self.namespace, *self.cgroups]
        self.nspawn = subprocess.Popen(boot, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    def await_boot(self):
        def find_init():
            assert self.nspawn.poll() is None
            for pid in Path(f"/proc/{self.nspawn.pid}/task/{self.nspawn.pid}/children").read_text().split():
                with contextlib.suppress(OSError):
                    if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                        return int(pid)
            return None

        self.init = eventually(find_init)
        eventually(
            lambda: self.out("systemctl is-system-running --wait", status=None) in ("running", "degraded")
        )

    def shut_down(self):
        self.sh("systemctl poweroff", status=None)
        self.nspawn.wait(PATIENCE)
        self.power_off()

    def power_off(self):
        if self.nspawn and self.nspawn.poll() is None:
            os.kill(self.init or self.nspawn.pid, 9)
            self.nspawn.wait(PATIENCE)
        self.init = None
        for cgroup in self.cgroups:
            eventually(lambda cgroup=cgroup: remove_cgroup(cgroup))


class Site:
    """admin1 has a key for all hosts, and sudo with a password. user1 has neither. All have one /share."""

    def __init__(self, directory, names, tells=True):
        self.dir = directory
        self.tells = tells
        self.image = system_image(*PACKAGES)
        self.switch = f"site-{os.getpid()}"
        self.share = directory / "share"
        self.hosts = [Machine(self, name, f"10.78.0.{10 + number}") for number, name in enumerate(names)]

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            if host.init and self.tells:
                print(host.out("journalctl --no-pager -n 40 -u 'muster-*'", status=None))
            host.power_off()
        for namespace in [self.switch, *(host.namespace for host in self.hosts)]:
            subprocess.run(["ip", "netns", "delete", namespace], check=False)

    def outside(self, *command, **options):
        """Runs it on the site's network, but on none of its hosts."""
        enter = ["nsenter", f"--net=/run/netns/{self.switch}"]
        return subprocess.run(
            [*enter, *command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )

    def _build(self):
        self.share.mkdir(mode=0o755)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.share / "key"], check=True)
        (self.share / "password").write_text(f"{PASSWORD}\r\n")
        ip("netns add", self.switch)
        ip("-n", self.switch, "link add bridge0 up type bridge")
        ip("-n", self.switch, "address add 10.78.0.1/24 dev bridge0")
        for host in self.hosts:
            ip("netns add", host.namespace)
            ip(
                "-n",
                self.switch,
                f"link add to-{host.name} up master bridge0 type veth peer name eth0 netns {host.namespace}",
            )
            ip("-n", host.namespace, f"address add {host.address}/24 dev eth0")
            ip("-n", host.namespace, "link set eth0 up")
            self._make_disk(host)
            host.power_on()
        for host in self.hosts:
            host.await_boot()
            host.sh(
                "useradd -m -s /bin/bash -G sudo admin1; useradd -m -s /bin/bash user1; chpasswd;"
                " mkdir ~admin1/.ssh;"
                "cp /share/key.pub ~admin1/.ssh/authorized_keys; cp /share/key ~admin1/.ssh/id_ed25519;"
                "chown -R admin1: ~admin1/.ssh",
                stdin=f"admin1:{PASSWORD}\n",
            )

    def _make_disk(self, host):
        for name in ["upper/etc", "work", "root"]:
            (host.dir / name).mkdir(parents=True)
        etc = host.dir / "upper/etc"
        names = "".join(f"{other.address} {other.name}\n" for other in self.hosts)
        (etc / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        (etc / "hostname").write_text(f"{host.name}\n")
        (etc / "resolv.conf").write_text("")
        (etc / "machine-id").write_text(f"{os.urandom(16).hex()}\n")
