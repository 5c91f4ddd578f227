"""From bare hosts to a cluster, and on through restarts and an upgrade."""

import functools
import os
import re
import subprocess

from debian import next_release
from harness import eventually, read_until
from installed import check_counted_on, findings, run_playbook, start_counting
from machines import ADD, PASSWORD, SSH, init, nodes


def test_from_the_package_to_a_gang_and_through_restarts_and_an_upgrade(site):
    head, gpu01, gpu02 = site.hosts
    assert f"runs at {head.address}:7460" in init(head, "--node").stderr
    added = head.sh(f"{ADD} 'gpu[01-02]'", "admin1")
    assert "added: gpu[01-02]" in added.stderr
    assert nodes(head) == {"head": "READY", "gpu01": "READY", "gpu02": "READY"}
    ran = head.out(
        "mkdir project; cd project; echo hi >note;"
        " muster run -N 3 -- sh -c 'echo $(id -un) $(hostname) $(cat note)'",
        "user1",
    )
    assert sorted(line.split("] ")[1] for line in ran.splitlines()) == [
        f"user1 {name} hi" for name in ["gpu01", "gpu02", "head"]
    ]
    assert findings(head) == []
    assert [host["changed"] for host in head.json(f"{ADD} --json gpu01 gpu02 head", "admin1")] == [False] * 3
    assert not head.json("muster admin init --json --node")["changed"]
    assert {
        token["state"] for token in head.json("muster admin token list --json") if token["note"] == "node add"
    } == {"revoked"}
    # sudo logs every command line.
    assert "node join" in gpu01.out("journalctl")
    assert "mst_" not in gpu01.out("journalctl; cat /etc/muster/*")

    status = head.out(f"cat /proc/{head.unit('muster-scheduler', 'MainPID')}/status")
    assert re.search(
        rf"Uid:\s{head.out('id -u _muster')}\s.*CapEff:\s0+\n.*NoNewPrivs:\s1\nSeccomp:\s2", status, re.DOTALL
    )
    assert "node head joined" in head.out("journalctl -u muster-scheduler -o cat -p info..info").splitlines()

    job = start_counting(head, 3)
    assert "muster-jobs.service" in head.out(f"muster exec {job} -- cat /proc/self/cgroup", "user1")
    for host in site.hosts:
        host.sh("systemctl restart muster-agent; systemctl daemon-reload")
    head.sh("systemctl restart muster-scheduler; systemctl reload muster-scheduler")
    assert "muster-jobs.service" in gpu01.sh("systemctl restart 'muster-*'", status=None).stderr

    old = head.json("muster version --json")["version"]
    new = next_release(site.share / "muster.deb", site.share / "next.deb")
    refused = head.sh(
        "dpkg -x /share/next.deb next; next/usr/bin/muster node upgrade --all", "admin1", status=1
    )
    assert "upgrade the scheduler first" in refused.stderr
    head.sh("dpkg -i /share/next.deb")
    eventually(
        lambda: (
            nodes(head, "version") == {"head": new, "gpu01": old, "gpu02": old}
            and set(nodes(head).values()) == {"READY"}
        )
    )
    assert head.out("ls /var/lib/muster/scheduler/before-upgrade/meta") == "1"
    head.sh("cd project; muster run -N 3 -- true", "user1")
    assert [(each["check"], each["nodes"]) for each in findings(head)] == [("versions", ["gpu01", "gpu02"])]
    assert "upgraded: gpu[01-02]" in head.sh(f"muster node upgrade --all {SSH}", "admin1").stderr
    assert set(nodes(head, "version").values()) == {new}

    assert "still" in gpu02.sh("muster node leave", status=1).stderr
    eventually(lambda: nodes(head)["gpu02"] == "READY")
    head.sh(f"muster node remove --uninstall {SSH} gpu02", "admin1", status=1)
    check_counted_on(site.hosts, head, job)

    assert "/var/backups/muster" in head.sh("muster admin backup /tmp/backup", status=1).stderr
    head.sh("muster admin backup /var/backups/muster/one; systemctl stop muster-scheduler")
    head.sh("muster admin restore /var/backups/muster/one; systemctl start muster-scheduler")
    eventually(lambda: set(nodes(head).values()) == {"READY"})

    for _ in range(2):
        head.sh(f"muster node remove --uninstall {SSH} gpu02", "admin1")
    assert nodes(head).keys() == {"head", "gpu01"}
    assert gpu02.out("find /etc /usr /var/lib -name '*muster*'; grep -ls muster /proc/*/comm || true") == ""
    head.sh("dpkg --purge muster; test -d /var/lib/muster/scheduler/store -a ! -e /etc/muster")
    eventually(lambda: head.out("grep -ls muster /proc/*/comm || true") == "")


def test_bad_hosts_are_reported_and_the_others_added(site):
    head, gpu01, gpu02 = site.hosts
    init(head)

    def errors(command):
        return {
            host["host"]: host["error"] and f"{host['error']}; {host['hint']}"
            for host in head.json(f"{command} --json", "admin1", status=1)
        }

    assert "--admin user1" in head.sh(f"{ADD} gpu01", "user1", status=1).stderr
    assert "no name for SSH" in head.sh(f"{ADD} 'gpu01;reboot'", "admin1", status=2).stderr
    assert "SHA256:" in errors(f"muster node add {SSH} gpu01")["gpu01"]
    assert "--sudo-password-file" in errors("muster node add --accept-new-host-keys gpu01")["gpu01"]
    assert "check the password" in errors("muster node add --sudo-password-file /etc/hostname gpu01")["gpu01"]
    assert "none of your keys for user1" in errors(f"{ADD} user1@gpu01")["gpu01"]
    assert "still connecting" in errors(f"{ADD} --timeout 500ms 10.78.0.99")["10.78.0.99"]
    assert "cannot join" in errors(f"{ADD} --scheduler head:1 gpu01")["gpu01"]
    assert gpu01.out("find /etc /usr -name '*muster*'") == ""
    head.sh("echo gpu02 $(cat /share/key.pub) >>.ssh/known_hosts", "admin1")
    outcome = errors(f"{ADD} nowhere gpu01 gpu02")
    assert (outcome["gpu01"], nodes(head)) == (None, {"gpu01": "READY"})
    assert "cannot connect" in outcome["nowhere"]
    assert "is not the one in known_hosts" in outcome["gpu02"]

    # An alias behind a jump host, whose key only ssh-agent has; and root's shell prints a greeting.
    gpu02.sh("mkdir -p .ssh; cp /share/key.pub .ssh/authorized_keys; echo 'echo {hello' >.bashrc")
    config = f"Host far\n  HostName {gpu02.address}\n  User root\n  ProxyJump gpu01\n"
    head.sh("cat >.ssh/config; mv .ssh/id_ed25519 key", "admin1", stdin=config)
    head.sh("ssh-agent sh -c 'ssh-add key && muster node add --accept-new-host-keys far'", "admin1")
    assert nodes(head, "address") == {"gpu01": gpu01.address, "far": gpu02.address}

    # On a terminal it asks for what it lacks. A node that was removed can come back.
    head.sh("muster node remove gpu01; ssh-keygen -q -p -N phrase -f key", "admin1")
    ours, theirs = os.openpty()
    with subprocess.Popen(
        head.command("muster node add -i key gpu01", "admin1"), stdin=theirs, stderr=theirs
    ) as asking:
        for prompt, answer in [("Passphrase", "phrase"), ("sudo", PASSWORD)]:
            read_until(ours, prompt)
            os.write(ours, f"{answer}\n".encode())
        assert PASSWORD not in read_until(ours, "added: gpu01")
    assert asking.returncode == 0
    os.close(ours)
    os.close(theirs)

    gpu01.sh("userdel user1; sed -i 's/.* gpu01/127.0.1.1 gpu01/' /etc/hosts")
    gpu01.sh(f"ip rule add to {gpu02.address} ipproto 6 dport 20000-28999 prohibit")
    found = {each["check"]: each for each in findings(head, "--user user1,admin1")}
    assert {check: each["nodes"] for check, each in found.items()} == {
        "accounts": ["gpu01"],
        "host_name": ["gpu01"],
        "network": ["far"],
    }
    assert found["network"]["message"].startswith("gpu01 cannot reach its job ports 20000-28999")
    gpu01.sh(found["accounts"]["fix"].split(",")[0])
    gpu02.sh("systemctl stop muster-agent")
    report = head.out("muster doctor --user user1", "admin1", status=1)
    assert "PROBLEM  far: its agent is not connected\n         fix: " in report
    assert "no account" not in report
    assert "has no Podman" in report


def test_the_package_takes_over_from_copied_programs(site):
    head, gpu01, _ = site.hosts
    init(head)
    head.sh(f"{ADD} gpu01", "admin1")
    job = start_counting(head, 1)
    new = next_release(site.share / "muster.deb", site.share / "next.deb")
    for host in [head, gpu01]:
        host.sh("dpkg -i /share/next.deb")
    eventually(lambda: nodes(head, "version") == {"gpu01": new})
    assert new in gpu01.out("muster --version", "user1")
    check_counted_on([gpu01], head, job)


def test_hosts_set_up_from_the_tarball_ride_out_a_hang_and_a_reboot(site):
    head, gpu01, gpu02 = site.hosts
    for host in site.hosts:
        host.sh("tar -xf /share/muster.tar.gz; mv muster-* unpacked")
    assert "unpacked" not in head.out(
        "unpacked/bin/muster admin init --admin admin1 --submit-hosts gpu01; systemctl cat muster-scheduler"
    )
    token = head.out("muster admin token create --join")
    join = "umask 077; unpacked/bin/muster node join head --token-file -"
    assert "--token-file" in gpu01.sh(join, stdin="nonsense", status=2).stderr
    gpu01.sh(join, stdin=f"\ufeff{token}\r\n")
    assert (
        "already has a node named 'gpu01'" in gpu02.sh(f"{join} --name gpu01", stdin=token, status=1).stderr
    )
    gpu02.sh(join, stdin=token)
    assert "gpu02" in gpu01.out("/usr/local/lib/muster/slurm/sinfo -N", "user1")

    before = head.out("cat /etc/muster/scheduler.yaml")
    assert re.search(
        r"scheduler.yaml:\d+: listen", head.sh("muster admin init --listen nowhere", status=1).stderr
    )
    assert head.out("cat /etc/muster/scheduler.yaml") == before

    job = start_counting(head, 1)
    busy = {"gpu01": gpu01, "gpu02": gpu02}[head.json(f"muster show --json {job}")["replicas"][0]["node"]]
    for host, unit in [(head, "muster-scheduler"), (busy, "muster-agent")]:
        dropped = f"/etc/systemd/system/{unit}.service.d"
        host.sh(
            f"mkdir {dropped}; cat >{dropped}/quick.conf; systemctl daemon-reload; systemctl restart {unit}",
            stdin="[Service]\nWatchdogSec=3\nWatchdogSignal=KILL\nRestartSec=0\n",
        )
        fed = host.unit(unit, "WatchdogTimestampMonotonic")
        eventually(lambda host=host, unit=unit, fed=fed: host.unit(unit, "WatchdogTimestampMonotonic") != fed)
        host.sh(f"systemctl kill --signal=STOP {unit}")
        eventually(
            lambda host=host, unit=unit: (
                (host.unit(unit, "NRestarts"), host.unit(unit, "ActiveState")) == ("1", "active")
            )
        )
        host.sh(f"rm -r {dropped}; systemctl daemon-reload; systemctl restart {unit}")
    assert head.json(f"muster show --json {job}")["attempt"] == 0

    # The job has no restarts of its own, so it runs again only if the node is blamed.
    for host in [busy, head]:
        host.shut_down()
        host.power_on()
        host.await_boot()
    eventually(
        lambda: (
            [head.json(f"muster show --json {job}")[key] for key in ("attempt", "state")] == [1, "RUNNING"]
        )
    )
    eventually(lambda: set(nodes(head).values()) == {"READY"})


def test_the_playbook_makes_a_cluster_and_then_changes_nothing(site):
    head, _, login = site.hosts
    groups = {
        "muster_scheduler": ["head"],
        "muster_nodes": ["head", "gpu01"],
        "muster_submit_hosts": ["gpu02"],
    }
    play = functools.partial(run_playbook, site, groups, muster_agent_config={"cache_limit": "1G"})
    assert all(play())
    eventually(lambda: set(nodes(head).values()) == {"READY"})
    assert [name for name, cpus in nodes(head, "cpus").items() if cpus == 0] == ["gpu02"]
    ran = login.out("mkdir project; cd project; muster run -N 2 -- hostname", "user1")
    assert sorted(line.split()[1] for line in ran.splitlines()) == ["gpu01", "head"]
    assert "room for 2" in login.sh("cd project; muster submit -N 3 -- true", "user1", status=2).stderr
    assert play() == [0, 0, 0]
    assert findings(head) == []


def test_three_commands_bring_the_cluster_back_on_another_host(site):
    head, gpu01, spare = site.hosts
    init(head)
    head.sh(f"{ADD} gpu01", "admin1")
    head.sh("mkdir project; cd project; muster run -- sh -c 'echo logged; echo result > model.pt'", "user1")
    saving = (
        "echo words > tokenizer; i=0; until [ -e /var/tmp/done ]; do"
        " echo $$ $((i += 1)); echo $i > step.pt;"
        " [ $((i % 5)) = 0 ] && muster checkpoint; sleep 0.1; done; true"
    )

    def start_saving():
        job = head.out(f"cd project; muster submit --cpus 1 -- sh -c '{saving}'", "user1")
        eventually(lambda: "step.pt" in head.out(f"muster pull --list {job}", status=None))
        return job

    def saved_step(host, job):
        return int(host.out(f"rm -rf got; muster pull {job} got; cat got/step.pt", "user1", status=None) or 0)

    jobs = [start_saving()]
    head.sh("systemctl enable --now muster-backup.timer; systemctl start muster-backup.service")
    assert head.unit("muster-backup.timer", "ActiveState") == "active"
    backups = f"/proc/{head.init}/root/var/backups/muster/daily"
    subprocess.run(["cp", "-a", backups, site.share / "backups"], check=True)
    # The new host gives its own uid to the scheduler.
    subprocess.run(["chown", "-R", "4242", site.share / "backups"], check=True)
    jobs.append(start_saving())
    steps = [saved_step(head, job) for job in jobs]
    head.power_off()

    spare.sh("dpkg -i /share/muster.deb")
    restored = spare.sh("sudo -S muster admin restore /share/backups", "admin1", stdin=f"{PASSWORD}\n")
    assert f"runs at {spare.address}:7460" in restored.stderr
    spare.sh(f"{ADD} gpu01", "admin1")

    assert (
        spare.out("muster pull 1 first; cat first/model.pt; muster logs --raw 1", "user1") == "result\nlogged"
    )
    for job, step in zip(jobs, steps, strict=True):
        eventually(lambda job=job, step=step: saved_step(spare, job) > step + 5)
        assert spare.out("cat got/tokenizer", "user1") == "words"
    for job in jobs:
        check_counted_on([gpu01], spare, job)
    spare.sh("muster admin check")
