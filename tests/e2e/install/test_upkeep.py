"""Logins and reboots on hosts with a real systemd and sshd."""

import subprocess

import pytest
from harness import PATIENCE, Terminal, eventually, gate
from machines import ADD, PASSWORD, SSH, init, nodes
from testbed import ip

LOG_IN = "ssh -o BatchMode=yes -o StrictHostKeyChecking=no"


def give_key(hosts):
    for host in hosts:
        host.sh("cp -r ~admin1/.ssh ~user1; chown -R user1: ~user1/.ssh")


@pytest.mark.parametrize("site", [1], indirect=True)
def test_a_logout_spares_a_jobs_shared_memory_and_logins_can_be_limited_to_jobs(site):
    head, gpu01 = site.hosts
    init(head)
    head.sh(f"{ADD} gpu01", "admin1")
    assert head.out("stat -c '%U %G %a' /etc/muster/scheduler.yaml") == "root _muster 640"
    give_key(site.hosts)
    gpu01.sh("echo UserStopDelaySec=0 >> /etc/systemd/logind.conf; systemctl restart systemd-logind")
    pam = gpu01.out("cat /etc/pam.d/sshd")
    gpu01.sh("echo 'ssh_access: jobs' >> /etc/muster/agent.yaml; systemctl restart muster-agent")
    head.sh(f"{LOG_IN} gpu01 true", "admin1")
    assert "job" in head.sh(f"{LOG_IN} gpu01 true", "user1", status=255).stderr

    code = f"echo whole > /dev/shm/batch; echo on; {gate('/var/tmp/go')}; cat /dev/shm/batch"
    job = head.out(f"mkdir project; cd project; muster submit -- sh -c '{code}'", "user1")
    eventually(lambda: head.out(f"muster logs {job}"))
    head.sh(f"{LOG_IN} gpu01 touch /dev/shm/of-the-login", "user1")
    eventually(lambda: gpu01.out("ls /dev/shm") == "")
    gpu01.sh("touch /var/tmp/go")
    assert head.out(f"muster logs -f --raw {job}").split() == ["on", "whole"]
    head.sh(f"{LOG_IN} gpu01 true", "user1", status=255)

    # No fault locks an administrator out.
    head.sh("systemctl stop muster-scheduler")
    for fault in [
        "systemctl stop muster-agent",
        "echo '{' >> /etc/muster/agent.yaml",
        "mv /usr/local/bin/muster-agent /",
    ]:
        gpu01.sh(fault)
        head.sh(f"{LOG_IN} gpu01 true", "admin1")
    gpu01.sh("mv /muster-agent /usr/local/bin; sed -i '$d' /etc/muster/agent.yaml; muster node leave")
    assert gpu01.out("cat /etc/pam.d/sshd") == pam


@pytest.mark.parametrize("site", [4], indirect=True)
def test_four_busy_nodes_reboot_two_at_a_time_and_no_job_fails(site):
    head, *hosts = site.hosts
    init(head)
    head.sh(f"{ADD} 'gpu[01-04]'", "admin1")
    boots = [host.out("cat /proc/sys/kernel/random/boot_id") for host in hosts]
    array = head.out("mkdir p; cd p; muster submit --array 1-24 --exclusive -- sleep 1", "user1")
    # An upgrade of Muster's own package restarts the agent too.
    patch = "systemctl restart muster-agent; sleep 1; touch /var/patched"
    reboot = f"muster node reboot 'gpu[01-04]' --at-once 2 --command '{patch}'"
    with subprocess.Popen(head.command(reboot, "admin1"), stderr=subprocess.PIPE, text=True) as command:
        for _ in range(2):
            down = eventually(
                lambda: (off := [host for host in hosts if host.nspawn.poll() is not None])[1:] and off
            )
            assert sorted(state == "READY" for state in nodes(head).values()) == [False, False, True, True]
            for host in down:
                host.power_off()
                host.power_on()
                host.await_boot()
        assert command.communicate(timeout=PATIENCE)[1].count("is back in service") == 4
    assert command.returncode == 0
    assert set(nodes(head).values()) == {"READY"}
    assert not set(boots) & {host.out("cat /var/patched /proc/sys/kernel/random/boot_id") for host in hosts}
    head.sh(f"muster wait {array}")
    assert {job["attempt"] for job in head.json("muster queue --all --json")} == {0}


def test_openssh_decides_how_a_host_is_reached(site, user):
    head, gpu01, gpu02 = site.hosts
    init(head)
    head.sh(f"echo {gpu01.address} gpu_01 >> /etc/hosts")
    config = """Match canonical originalhost nothing
  User nobody
Host first
  HostName gpu_01
  HostKeyAlias its-key
Host second
  HostName gpu02
  ProxyJump first
"""
    head.sh("cat > ~/my-config", "admin1", stdin=config)
    head.sh(f"{ADD} -F my-config first", "admin1")
    assert head.out("cut -d' ' -f1 .ssh/known_hosts", "admin1") == "its-key"
    head.sh(f"{ADD} -F my-config second", "admin1")
    assert nodes(head) == {"first": "READY", "second": "READY"}

    gpu02.sh(
        "printf 'PubkeyAuthentication no\\nPasswordAuthentication no\\nKbdInteractiveAuthentication yes\\n'"
        " > /etc/ssh/sshd_config.d/only-pam.conf; systemctl restart ssh"
    )
    program, *arguments = head.command(f"muster node add {SSH} -F my-config second", "admin1")
    terminal = Terminal(user, *arguments, program=f"/usr/bin/{program}")
    terminal.type("", until="Password:")
    terminal.type(f"{PASSWORD}\n", until="nothing to change")
    assert terminal.leave() == 0

    head.sh("sed -i 's/^its-key/@revoked &/' .ssh/known_hosts", "admin1")
    assert "is revoked" in head.sh(f"{ADD} -F my-config first", "admin1", status=1).stderr


@pytest.mark.parametrize("site", [1], indirect=True)
def test_a_cluster_is_set_up_on_a_network_with_only_ipv6(site):
    head, _ = site.hosts
    for number, host in enumerate(site.hosts, 1):
        ip("-n", host.namespace, f"address del {host.address}/24 dev eth0")
        ip("-n", host.namespace, f"address add fd78::{number}/64 dev eth0 nodad")
        host.sh("printf '127.0.0.1 localhost\\nfd78::1 head\\nfd78::2 gpu01\\n' > /etc/hosts")
    assert "runs at [fd78::1]:7460" in init(head, "--node").stderr
    head.sh(f"{ADD} gpu01", "admin1")
    assert nodes(head, "address") == {"head": "fd78::1", "gpu01": "fd78::2"}
    head.sh("mkdir p; cd p; muster run -N 2 -- touch result; muster pull 1", "user1")
