"""What the agent makes of drivers and cards that are late, broken or to be repaired."""

import getpass
import os
import re
import shutil
import subprocess

import pytest
from gpu_hosts import node_of, states
from harness import FOREVER, Gpus, eventually, gate, is_alive
from raw_api import call, connect

ONCE_FOREVER = f"[ $MUSTER_ATTEMPT = 1 ] || {FOREVER}"


def reasons(user, node):
    return [gpu["reason"] for gpu in user.json("gpus", node)]


def send_xid(user, gpus, card, xid):
    gpus.set(card, xid=xid)
    eventually(lambda: any(gpu["reading"]["last_xid"] == xid for gpu in user.json("gpus", gpus.dir.name)))


def test_a_late_driver_is_found_without_a_restart(user, host):
    gpus = Gpus(user.home / "a", 2)
    (gpus.dir / "error").write_text("9")
    host("a", gpus=gpus)
    job = user.submit("--gpus", 2, "--wait-for-nodes", sh="true")
    (gpus.dir / "error").unlink()
    user("wait", job)
    assert "Driver Not Loaded" not in user("nodes").stdout


def test_a_card_that_goes_while_the_agent_is_down_is_missed_until_it_is_back(user, host):
    gpus = host("a", 2)
    job = user.submit("--gpus", 2, sh=ONCE_FOREVER)
    user("wait", job, "--until", "running")
    gpus.agent.stop()
    (gpus.dir / "1").rename(gpus.dir / "away")
    host("a", gpus=gpus)
    eventually(lambda: states(user, "a") == ["FREE", "NOT_READY"])
    assert user.json("show", job)["attempts"][0]["reason"] == "GPU_FAULT"
    assert "the driver no longer lists it" in user("doctor", "a", status=1).stdout
    (gpus.dir / "away").rename(gpus.dir / "1")
    user("wait", job)
    gpus.agent.stop()
    (gpus.dir / "1").rename(gpus.dir / "away")
    (gpus.agent.state_dir / "gpus").unlink()
    host("a", gpus=gpus)
    assert states(user, "a") == ["FREE"]


def test_a_driver_that_cannot_be_read_after_an_upgrade_stops_no_job(user, host):
    gpus = host("a", 2)
    job = user.submit("--gpus", 1, sh=gate("go"))
    user("wait", job, "--until", "running")
    gpus.agent.stop()
    (gpus.dir / "error").write_text("18")
    host("a", gpus=gpus)
    eventually(lambda: states(user, "a")[1] == "NOT_READY")
    user.touch("go")
    user("wait", job)
    assert user.json("show", job)["attempt"] == 0


def test_too_few_gpus_leave_the_agent_running(user, host, join):
    gpus = Gpus(user.home / "a", 2)
    gpus.set(1, lost=1)
    assert join("a", user.json("up")["scheduler"]["url"], env=gpus.env, gpus=2).word == "ready"
    assert "gpus is 2, but only 1 GPU found" in user("nodes").stdout
    user.run("--gpus", 1, sh="true")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"fabric": 2}, "waits for NVIDIA's Fabric Manager"),
        ({"fabric": 3, "fabric_error": 999}, "could not join the NVLink fabric"),
        ({"cuda_error": 802}, "CUDA does not start on it: system not yet initialized (error 802)"),
    ],
)
def test_a_gpu_is_offered_only_once_cuda_starts_on_it(user, host, keys, words):
    gpus = host("a", gpus=Gpus(user.home / "a", 2, **keys))
    eventually(lambda: all(words in reason for reason in reasons(user, "a")))
    job = user.submit("--gpus", 2, sh="true")
    assert states(user, "a") == ["NOT_READY"] * 2
    assert user.json("show", job)["reason"] == "WAITING_FOR_NODES"
    assert words in user("doctor", "a", status=1).stdout
    for card in range(2):
        gpus.set(card, fabric=3, fabric_error=0, cuda_error=0, clique=7)
    user("wait", job)
    if "fabric" in keys:
        assert eventually(lambda: node_of(user, "a")["labels"].get("nvlink")).endswith(".7")


def test_a_job_that_fails_since_cuda_has_broken_moves_at_no_cost(user, host):
    hosts = {name: host(name, 1) for name in "ab"}
    job = user.submit("--gpus", 1, sh=f"[ $MUSTER_ATTEMPT = 1 ] && exit; {gate('go')}; exit 1")
    user("wait", job, "--until", "running")
    (hosts["a"].dir / "cuda_error").write_text("803")
    user.touch("go")
    user("wait", job)
    shown = user.json("show", job)
    assert (shown["attempts"][0]["reason"], shown["replicas"][0]["node"]) == ("GPU_FAULT", "b")
    assert states(user, "a") == ["NOT_READY"]


def test_a_crash_in_the_drivers_library_costs_no_job(user, host):
    gpus = host("a", 1)
    job = user.submit("--gpus", 1, sh=gate("go"))
    user("wait", job, "--until", "running")
    gpus.set(0, crash=1)
    eventually(lambda: not (gpus.dir / "0" / "crash").exists())
    gpus.set(0, busy=33)
    eventually(lambda: user.json("gpus")[0]["reading"]["utilization_percent"] == 33)
    user.touch("go")
    user("wait", job)
    assert user.json("show", job)["attempt"] == 0


def test_the_agent_lets_go_of_a_card_that_is_to_be_reset_and_lists_it_again(user, host):
    gpus = host("a", 2)

    def is_open(card):
        return any(map(is_alive, map(int, (gpus.dir / str(card) / "opened_by").read_text().split())))

    assert is_open(0)
    gpus.set(0, xid=119)
    eventually(lambda: states(user, "a") == ["FAULTY", "FREE"] and not is_open(0) and is_open(1))
    user.run("--gpus", 1, sh="true")
    user("node", "drain", "a")
    eventually(lambda: not is_open(1))
    gpus.set(0, mig=2)
    user("node", "resume", "a")
    eventually(lambda: states(user, "a") == ["FREE"] * 3)
    assert [gpu["uuid"] for gpu in user.json("gpus")] == ["MIG-a-0-0", "MIG-a-0-1", "GPU-a-1"]


def test_blackwells_link_errors_count_only_if_the_driver_asks_for_recovery(user, host):
    gpus = host("a", gpus=Gpus(user.home / "a", 2, action=0))
    job = user.submit("--gpus", 1, sh=ONCE_FOREVER)
    user("wait", job, "--until", "running")
    for xid in range(144, 151):
        gpus.set(0, xid=xid)
        eventually(lambda: not (gpus.dir / "0" / "xid").exists())
    send_xid(user, gpus, 0, 154)
    assert (states(user, "a"), user.json("show", job)["attempt"]) == (["ALLOCATED", "FREE"], 0)
    gpus.set(0, action=1, xid=154)
    user("wait", job)
    assert reasons(user, "a") == ["the driver asks for a reset", ""]


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"action": 4}, "asks for a reset"), ({"remap_pending": 1}, "bad row"), ({"switch_links": 17}, "17 of")],
)
def test_a_worn_card_finishes_its_job_and_takes_no_other(user, host, keys, words):
    gpus = host("a", gpus=Gpus(user.home / "a", 1, switch_links=18))
    job = user.submit("--gpus", 1, sh=gate("go"))
    user("wait", job, "--until", "running")
    gpus.set(0, **keys)
    eventually(lambda: words in user.json("gpus")[0]["reading"]["unready"])
    following = user.submit("--gpus", 1, sh="true")
    user.touch("go")
    user("wait", job)
    eventually(lambda: states(user, "a") == ["FAULTY"])
    assert (user.json("show", job)["attempt"], user.json("show", following)["state"]) == (0, "PENDING")


@pytest.mark.parametrize(("keys", "words"), [({"code": 999}, "does not answer"), ({"xid": 151}, "Xid 151")])
def test_a_card_that_only_answers_with_errors_is_faulty(user, host, keys, words):
    host("a", 2).set(1, **keys)
    eventually(lambda: states(user, "a") == ["FREE", "FAULTY"])
    assert words in reasons(user, "a")[1]


def test_a_site_chooses_its_xids_and_hears_of_errors_that_cannot_be_watched(user, host):
    gpus = Gpus(user.home / "a", 2)
    gpus.set(1, register_error=999)
    host("a", gpus=gpus, fatal_xids="13,31", ignored_xids=79)
    send_xid(user, gpus, 0, 79)
    assert states(user, "a") == ["FREE"] * 2
    gpus.set(0, xid=31)
    eventually(lambda: states(user, "a") == ["FAULTY", "FREE"])
    _, news = call(connect(user), "Watch", {"after": 0})
    assert "does not report the errors of the card at 0000:01:00.0" in str(news["events"])


def test_a_contained_memory_error_restarts_only_its_own_mig_tenant(user, host):
    gpus = host("a", gpus=Gpus(user.home / "a", 1, mig=2, action=0))
    jobs = [user.submit("--gpus", "1g.10gb:1", sh=ONCE_FOREVER) for _ in range(2)]
    user("wait", *jobs, "--until", "running")
    gpus.set(0, ecc=1, xid_instance=1, xid=94)
    user("wait", jobs[1])
    assert user.json("show", jobs[1])["attempts"][0]["reason"] == "GPU_FAULT"
    assert (user.json("show", jobs[0])["attempt"], states(user, "a")) == (0, ["ALLOCATED", "FREE"])


def test_desktops_and_caches_leave_a_gpu_free(user, host):
    programs = ["gnome-remote-desktop-daemon", "our-monitor"]
    daemons = [subprocess.Popen([shutil.copy("/bin/sleep", user.home / name), "600"]) for name in programs]
    try:
        gpus = Gpus(user.home / "a", 5)
        gpus.set(0, pids=f"{daemons[0].pid}:1500")
        gpus.set(1, pids=f"{daemons[1].pid}:3000")
        gpus.set(2, coherent=1, used=9000)
        gpus.set(3, graphics=f"{os.getpid()}:200")
        gpus.set(4, pids=os.getpid())
        host("a", gpus=gpus, gpu_ignore="our-monitor")
        eventually(lambda: states(user, "a") == ["FREE"] * 4 + ["FOREIGN"])
        gpus.agent.stop()
        host("a", gpus=gpus, gpu_ignore=getpass.getuser())
        eventually(lambda: states(user, "a") == ["FREE"] * 5)
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.wait()


def test_a_throttled_gpu_says_why(user, host):
    host("a", 1).set(0, throttle=0x40, clock=345)
    eventually(lambda: re.search("345 MHz.*heat", user("gpus").stdout))
    connection = connect(user)
    connection.request("GET", "/metrics")
    (hertz,) = re.findall(r"^muster_gpu_clock_hertz.* (\S+)$", connection.getresponse().read().decode(), re.M)
    assert float(hertz) == pytest.approx(345e6)


def test_a_reboot_waits_for_gpus_that_come_late(user, host):
    gpus = host("a", 1, reboot_command="none")
    reboot = user.start("node", "reboot", "a", "--command", f"echo 802 > {gpus.dir}/cuda_error")
    eventually(lambda: "802" in reasons(user, "a")[0])
    assert node_of(user, "a")["reboot"]["phase"] == "CHECKING"
    (gpus.dir / "cuda_error").unlink()
    assert reboot.wait() == 0
    assert states(user, "a") == ["FREE"]
