"""Standby schedulers on hosts of their own, which lose power, packets and disks."""

import json
import random

import pytest
import standby_chaos
from harness import BIN, check_daemon_logs, eventually
from standby_hosts import StandbyHosts


@pytest.mark.parametrize("has_witness", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_chaos_harms_nothing(root, tmp_path, has_witness):
    seed = random.randrange(10**6)
    assert standby_chaos.run_in(tmp_path, BIN, 14, seed, has_witness), f"seed {seed}"
    check_daemon_logs(tmp_path)


def test_a_witness_has_no_key_and_a_leader_that_is_cut_off_answers_nothing(root, tmp_path):
    with StandbyHosts(tmp_path, BIN, 1, has_witness=True) as bed:
        assert [(tmp_path / name / "keys").exists() for name in bed.members] == [True, True, False]
        job = bed.muster("submit", "--hold", "--time", 1, "--", "true").stdout.strip()
        with bed.losing(("s0", "s1"), ("s0", "s2")):
            bed.muster("update", job, "--time", 2)
            assert bed.leader() == "s1"
            eventually(lambda: "no longer leads: no majority" in (tmp_path / "s0.log").read_text())
            bed.muster("release", job)
            bed.muster("wait", job)
        assert json.loads(bed.muster("show", "--json", job, on="s0").stdout)["spec"]["time_limit_s"] == 120


def test_the_old_majority_does_not_lead_beside_a_promoted_scheduler(root, tmp_path):
    with StandbyHosts(tmp_path, BIN, 1) as bed:
        job = bed.muster("submit", "--", "sh", "-c", "echo kept > model").stdout.strip()
        bed.muster("wait", job)
        bed.await_status("s2", lag=0)
        for name in ["s0", "s1"]:
            bed.pull_plug(name)
        bed.kill("s2")
        bed.muster("admin", "promote", "--force", "--config", tmp_path / "s2.yaml", on="s2")
        bed.start("s2")
        bed.muster("run", "--", "true")
        for name in ["s0", "s1"]:
            bed.plug_in(name)
        eventually(lambda: "s2 leads without this etcd" in (tmp_path / "s0.log").read_text())
        assert [(tmp_path / f"{name}.log").read_text().count("takes over") for name in ["s0", "s1"]] == [1, 0]
        bed.add_standbys("s2")
        bed.muster("admin", "failover", "s0")
        assert "model" in bed.muster("pull", "--list", job).stdout
        assert list((tmp_path / "s0").glob("store.former-*"))
