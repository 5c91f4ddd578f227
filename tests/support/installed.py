"""Steps and checks for a cluster that is installed on the hosts of machines.py."""

import os
import re
from pathlib import Path

import yaml
from harness import PYTHON, ROOT, eventually
from machines import PASSWORD

COUNTING = "i=0; until [ -e /var/tmp/done ]; do echo $$ $((i += 1)); sleep 0.1; done"


def findings(head, options=""):
    found = head.json(f"muster doctor --json {options}", status=None)
    # These come from the test's own host: nspawn hands on no controller of cgroups v1. tests/vm has limits.
    return [each for each in found if each["check"] not in ("podman", "memlock", "cgroups")]


def start_counting(head, count):
    job = head.out(f"mkdir -p project; cd project; muster submit -N {count} -- sh -c '{COUNTING}'", "user1")
    eventually(
        lambda: len({line.split()[0] for line in head.out(f"muster logs {job}").splitlines()}) == count
    )
    return job


def check_counted_on(hosts, head, job):
    """Each process is still the one that started, and no line of its is missing or doubled."""
    for host in hosts:
        host.sh("touch /var/tmp/done")
    head.sh(f"muster wait {job}")
    assert head.json(f"muster show --json {job}")["attempt"] == 0
    lines = [line.split() for line in head.out(f"muster logs {job}").splitlines()]
    for replica in {line[0] for line in lines}:
        own = [line[1:] for line in lines if line[0] == replica]
        assert own == [[own[0][0], str(number + 1)] for number in range(len(own))]


def run_playbook(site, groups, **variables):
    """Returns how many tasks changed something, for each host."""
    addresses = {host.name: {"ansible_host": host.address} for host in site.hosts}
    variables |= {
        "ansible_user": "admin1",
        "ansible_become_password": PASSWORD,
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_ssh_private_key_file": str(site.share / "key"),
        "ansible_ssh_common_args": f"-oUserKnownHostsFile={site.dir}/known "
        "-oStrictHostKeyChecking=accept-new",
        "muster_package_file": str(site.share / "muster.deb"),
    }
    inventory = {
        group: {"hosts": {name: addresses[name] for name in names}} for group, names in groups.items()
    }
    (site.dir / "inventory.yml").write_text(yaml.safe_dump({"all": {"vars": variables}} | inventory))
    environment = {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "ANSIBLE_HOME": str(site.dir / "ansible"),
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_SSH_ARGS": "-o ControlMaster=auto -o ControlPersist=10s",
    }
    playbook = [
        Path(PYTHON).with_name("ansible-playbook"),
        "-v",
        "-i",
        site.dir / "inventory.yml",
        ROOT / "ansible/muster.yml",
    ]
    result = site.outside(*playbook, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "mst_" not in result.stdout
    assert "PRIVATE KEY" not in result.stdout
    return [int(count) for count in re.findall(r"changed=(\d+) +unreachable", result.stdout)]
