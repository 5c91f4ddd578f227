"""A lab without a file server: several Unix users, on hosts that cannot see each other's files."""

import os
import subprocess
from pathlib import Path

from harness import BIN, PYTHON, Gpus, User
from testbed import Testbed

# user2 has no subordinate ids, like most accounts from a directory service. stray exists only where jobs are
# submitted.
UIDS = {"user1": 61001, "user2": 61002, "admin1": 61003, "stray": 61004}
STAFF = 61100
VENV = Path(PYTHON).parents[1]


class Member(User):
    """A user with a shell on one of the lab's hosts. Outside, `home` is what is /home/NAME there."""

    def __init__(self, lab, name, host):
        super().__init__(lab.dir / f"disk-{host}" / "home" / name, lab.dir / "bin")
        self.lab, self.name, self.host = lab, name, host
        self.env = {"HOME": f"/home/{name}", "PATH": f"{lab.dir}/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.cwd = f"/home/{name}/project"
        self.project = self.home / "project"

    def start(self, *args, cwd=None, **options):
        self.prefix = self.lab.shell(self.host, self.name, cwd or self.cwd)
        return super().start(*args, **options)

    def sh(self, code):
        command = [*self.lab.shell(self.host, self.name, self.cwd), "sh", "-c", code]
        return subprocess.run(command, env=self.env, capture_output=True, text=True)

    def write(self, name, content):
        path = super().write(f"project/{name}", content)
        os.chown(path, UIDS.get(self.name, 0), UIDS.get(self.name, 0))
        return path


class Lab(Testbed):
    """Each host has its own /home, /run, accounts and state. Only /srv is the same on all."""

    def __init__(self, directory, hosts, config="", agents="", gpus=0, on_boot=""):
        """`on_boot` is shell code for each node, which finds its state directory in $state."""
        super().__init__(directory, BIN, hosts, config)
        self.agents = agents
        self.on_boot = on_boot
        self.gpus = {host: Gpus(directory / f"gpus-{host}", gpus) for host in self.hosts}
        self.members = []
        directory.chmod(0o755)
        for name in ["bin", "venv", "srv"]:
            (directory / name).mkdir()
        self.srv = directory / "srv"
        self.srv.chmod(0o1777)
        for host in ["scheduler", *self.hosts]:
            self._make_disk(host)

    def __exit__(self, *details):
        for member in self.members:
            for child in member.children:
                child.kill()
                child.wait()
        super().__exit__(*details)

    def member(self, name, host="scheduler"):
        self.members.append(Member(self, name, host))
        return self.members[-1]

    def edit(self, file, old, new, hosts=None):
        """Changes a file of /etc, such as passwd, on all hosts or on those named."""
        for host in hosts or ["scheduler", *self.hosts]:
            path = self.dir / f"disk-{host}" / file
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new))

    def shell(self, host, name, cwd):
        accounts = (self.dir / f"disk-{host}" / "passwd").read_text().splitlines()
        uid = next(
            (line.split(":")[2] for line in accounts if line.startswith(f"{name}:")), UIDS.get(name, 0)
        )
        enter = ["nsenter", f"--target={self.daemons[host].pid}", "--mount", "--net"]
        return [
            *enter,
            "setpriv",
            f"--reuid={uid}",
            f"--regid={uid}",
            "--init-groups",
            "env",
            f"--chdir={cwd}",
        ]

    def muster(self, *args, **_):
        return self.member("root")(*args)

    def scheduler_config(self):
        return "admins: ['@staff1']\n"

    def agent_config(self, host):
        return f"cpus: 8\ngpu_interval: 100ms\n{self.agents}\n"

    def boot_script(self, name):
        disk = self.dir / f"disk-{name}"
        steps = [
            super().boot_script(name),
            f"mount --bind {BIN} {self.dir}/bin",
            f"mount --bind {VENV} {self.dir}/venv",
            f"mount --bind {self.srv} /srv",
            *(f"mount --bind {disk}/{path} /{path}" for path in ["home", "run"]),
            *(
                f"mount --bind {disk}/{file} /etc/{file}"
                for file in ["passwd", "group", "shadow", "subuid", "subgid"]
            ),
            *(
                f"mount -t tmpfs none {self.dir}/{other}"
                for other in ["scheduler", *self.hosts]
                if other != name
            ),
            *(f"mount -t tmpfs none {self.dir}/disk-{host}" for host in ["scheduler", *self.hosts]),
        ]
        if name in self.gpus:
            steps += [f"export {key}={value}" for key, value in self.gpus[name].env.items()]
            steps += [f"state={self.dir}/{name}", self.on_boot or "true"]
        return "; ".join(steps)

    def _make_disk(self, host):
        disk = self.dir / f"disk-{host}"
        (self.dir / host).mkdir(mode=0o700)
        (disk / "run").mkdir(parents=True)
        uids = {name: uid for name, uid in UIDS.items() if name != "stray" or host == "scheduler"}
        for name, uid in (uids | {"root": 0}).items():
            home = disk / "home" / name
            (home / "project").mkdir(parents=True)
            home.chmod(0o700)
            for path in [home, home / "project"]:
                os.chown(path, uid, uid)
        accounts = [f"{name}:x:{uid}:{uid}::/home/{name}:/bin/sh\n" for name, uid in uids.items()]
        (disk / "passwd").write_text("root:x:0:0::/root:/bin/sh\n" + "".join(accounts))
        (disk / "shadow").write_text("".join(f"{name}:!:20000::::::\n" for name in uids))
        groups = [f"{name}:x:{uid}:\n" for name, uid in uids.items()]
        (disk / "group").write_text(
            f"root:x:0:\nstaff1:x:{STAFF}:admin1\nteam:x:61101:user1\n" + "".join(groups)
        )
        for file in ["subuid", "subgid"]:
            (disk / file).write_text("user1:1000000:65536\n")
