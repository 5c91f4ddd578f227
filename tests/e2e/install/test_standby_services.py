"""Standby schedulers on hosts under systemd, set up over SSH and by Ansible."""

import shutil

import pytest
from debian import next_release
from harness import eventually
from installed import check_counted_on, findings, run_playbook, start_counting
from machines import ADD, SSH, init, nodes

STANDBY_ADD = f"muster admin standby add {SSH} --accept-new-host-keys"


def give_etcd(site, hosts):
    """They reach no mirror from which to install it."""
    shutil.copy(shutil.which("etcd"), site.share)
    for host in hosts:
        host.sh("cp /share/etcd /usr/local/bin")


def members(host, key="role"):
    return {each["name"]: each[key] for each in host.json("muster admin standby list --json --wait 3m")}


def test_standbys_come_are_upgraded_take_over_and_go_while_a_gang_runs(site):
    head, gpu01, gpu02 = site.hosts
    init(head)
    for host in [gpu01, gpu02]:
        host.sh("dpkg -i /share/muster.deb")
    head.sh(f"{ADD} 'gpu[01-02]'", "admin1")
    job = start_counting(head, 2)
    assert "two members alone" in head.sh(f"{STANDBY_ADD} gpu01", "admin1", status=2).stderr
    give_etcd(site, [head, gpu01])
    refused = head.sh(f"{STANDBY_ADD} gpu01 --witness gpu02", "admin1", status=1).stderr
    assert "gpu02: it lacks etcd" in refused
    assert "the cluster is as it was" in refused
    give_etcd(site, [gpu02])
    head.sh(f"{STANDBY_ADD} gpu01 --witness gpu02", "admin1")
    assert members(head) == {"head": "LEADER", "gpu01": "STANDBY", "gpu02": "WITNESS"}
    assert "members already" in gpu01.sh(f"{STANDBY_ADD} head", "admin1").stderr
    assert gpu01.out("cat /etc/muster/scheduler.yaml") == head.out("cat /etc/muster/scheduler.yaml")
    assert gpu02.out("ls /var/lib/muster/scheduler").split() == ["lock", "replication"]
    assert "only an administrator" in gpu01.sh("muster admin failover", "user1", status=1).stderr
    assert gpu01.out("cd project; muster run -- id -un", "user1").split()[1] == "user1"
    assert findings(head) == []
    for host in [gpu01, head]:
        host.sh("systemctl start muster-backup")
    assert head.out("ls /var/backups/muster/daily/manifests") == "1"

    new = next_release(site.share / "muster.deb", site.share / "next.deb")
    gpu01.sh("dpkg -i /share/next.deb")
    assert f"it runs release {new}" in str(members(head, "troubles")["gpu01"])
    head.sh("dpkg -i /share/next.deb")
    assert members(head) == {"head": "STANDBY", "gpu01": "LEADER", "gpu02": "WITNESS"}
    assert "hands the lead over to gpu01" in head.out("journalctl -u muster-scheduler")
    gpu02.sh("dpkg -i /share/next.deb")
    eventually(lambda: nodes(head, "version") == {"gpu01": new, "gpu02": new})

    head.sh("muster admin failover head")
    members(head)
    head.power_off()
    gpu01.sh("cd project; muster run -N 2 -- true", "user1")
    head.power_on()
    head.await_boot()
    assert members(head)["head"] == "STANDBY"
    head.sh("systemctl stop muster-scheduler muster-etcd; rm -r /var/lib/muster/scheduler")
    head.sh("systemctl start muster-scheduler", status=1)
    assert "was one of several" in head.out("journalctl -u muster-scheduler")
    gpu01.sh(f"{STANDBY_ADD} head", "admin1")
    head.sh("muster admin failover head")

    head.sh(f"muster admin standby remove {SSH}", "admin1")
    assert head.json("muster admin standby list --json") == []
    assert {host.unit("muster-etcd", "ActiveState") for host in site.hosts} == {"inactive"}
    assert gpu01.out("find /var/lib/muster/scheduler -type f -size +0") == ""
    check_counted_on([gpu01, gpu02], head, job)


@pytest.mark.slow
def test_the_playbook_adds_and_removes_standbys(site):
    head, gpu01, gpu02 = site.hosts
    give_etcd(site, site.hosts)
    groups = {"muster_scheduler": ["head"], "muster_nodes": ["gpu01", "gpu02"]}
    run_playbook(site, groups)
    job = start_counting(head, 2)
    groups |= {"muster_standbys": ["gpu01"], "muster_witnesses": ["gpu02"]}
    assert all(run_playbook(site, groups))
    assert members(head) == {"head": "LEADER", "gpu01": "STANDBY", "gpu02": "WITNESS"}
    head.sh("muster admin failover")
    run_playbook(site, groups, muster_scheduler_config={"keep_jobs": 77})
    assert head.out("cat /etc/muster/scheduler.yaml") == gpu01.out("cat /etc/muster/scheduler.yaml")
    assert not any(members(head, "troubles").values())
    assert run_playbook(site, groups, muster_scheduler_config={"keep_jobs": 77}) == [0, 0, 0]
    run_playbook(site, groups, muster_standby_state="absent")
    assert head.json("muster admin standby list --json") == []
    assert gpu01.unit("muster-scheduler", "ActiveState") == "inactive"
    check_counted_on([gpu01, gpu02], head, job)
