"""The agent's real NVML code against a stand-in library, and the cgroups that hold jobs to their share."""

import getpass
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from gpu_hosts import CUDA_SEES, make_device, need_limit, node_of, states
from harness import FOREVER, PYTHON, ROOT, Gpus, eventually, gate, is_alive, kill
from testbed import cgroups_of, processes_of


def test_our_declarations_are_nvidias(tmp_path):
    structs = {
        ("Memory", "nvmlMemory_t"): "total free used",
        ("Memory2", "nvmlMemory_v2_t"): "version total reserved free used",
        ("Utilization", "nvmlUtilization_t"): "gpu memory",
        ("Pci", "nvmlPciInfo_t"): "domain bus device bus_id=busId",
        ("Process", "nvmlProcessInfo_t"): "pid used_memory=usedGpuMemory",
        ("Event", "nvmlEventData_t"): "device type=eventType data=eventData gpu_instance=gpuInstanceId",
        ("Fabric", "nvmlGpuFabricInfoV_t"): "version cluster=clusterUuid status clique=cliqueId state",
        ("Field", "nvmlFieldValue_t"): "id=fieldId code=nvmlReturn value",
        ("Metric", "nvmlGpmMetric_t"): "id=metricId code=nvmlReturn value",
        ("Metrics", "nvmlGpmMetricsGet_t"): "version count=numMetrics before=sample1 after=sample2 metrics",
    }
    constants = """kSuccess=NVML_SUCCESS kNotSupported=NVML_ERROR_NOT_SUPPORTED kTimeout=NVML_ERROR_TIMEOUT
        kInsufficientSize=NVML_ERROR_INSUFFICIENT_SIZE kGpuIsLost=NVML_ERROR_GPU_IS_LOST
        kResetRequired=NVML_ERROR_RESET_REQUIRED kDoubleBitEvent=nvmlEventTypeDoubleBitEccError
        kXidEvent=nvmlEventTypeXidCriticalError kTextBytes=NVML_DEVICE_UUID_V2_BUFFER_SIZE
        kTextBytes=NVML_DEVICE_NAME_V2_BUFFER_SIZE kNoPermission=NVML_ERROR_NO_PERMISSION
        kCorrectedErrors=NVML_MEMORY_ERROR_TYPE_CORRECTED
        kUncorrectedErrors=NVML_MEMORY_ERROR_TYPE_UNCORRECTED
        kSinceDriverLoad=NVML_VOLATILE_ECC kDieSensor=NVML_TEMPERATURE_GPU kAcrossSockets=NVML_TOPOLOGY_SYSTEM
        kSwitchAtFarEnd=NVML_NVLINK_DEVICE_TYPE_SWITCH kMigEnabled=NVML_DEVICE_MIG_ENABLE
        kUnavailableEvent=nvmlEventTypeGpuUnavailableError kRecoveryActionEvent=nvmlEventTypeGpuRecoveryAction
        kPowerCap=nvmlClocksEventReasonSwPowerCap kHardwareSlowdown=nvmlClocksThrottleReasonHwSlowdown
        kSoftwareThermal=nvmlClocksEventReasonSwThermalSlowdown kCoreClock=NVML_CLOCK_SM
        kHardwareThermal=nvmlClocksThrottleReasonHwThermalSlowdown
        kPowerBrake=nvmlClocksThrottleReasonHwPowerBrakeSlowdown
        kAnyNumberOfProcesses=NVML_COMPUTEMODE_DEFAULT kFabricCompleted=NVML_GPU_FABRIC_STATE_COMPLETED
        kFabricNotSupported=NVML_GPU_FABRIC_STATE_NOT_SUPPORTED
        kRecoveryActionField=NVML_FI_DEV_GET_GPU_RECOVERY_ACTION kActionNone=NVML_GPU_RECOVERY_ACTION_NONE
        kActionReset=NVML_GPU_RECOVERY_ACTION_GPU_RESET kActionReboot=NVML_GPU_RECOVERY_ACTION_NODE_REBOOT
        kActionDrainPeers=NVML_GPU_RECOVERY_ACTION_DRAIN_P2P
        kActionDrainAndReset=NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET
        kTensorMetric=NVML_GPM_METRIC_ANY_TENSOR_UTIL kFp64Metric=NVML_GPM_METRIC_FP64_UTIL
        kFp32Metric=NVML_GPM_METRIC_FP32_UTIL kFp16Metric=NVML_GPM_METRIC_FP16_UTIL
        Metrics().version=NVML_GPM_METRICS_GET_VERSION
        Fabric().version=nvmlGpuFabricInfo_v2 Memory2().version=nvmlMemory_v2"""
    checks = [pair.replace("=", " == ") for pair in constants.split()]
    checks.append("kMaxLinks >= NVML_NVLINK_MAX_LINKS")
    for (ours, theirs), fields in structs.items():
        checks.append(f"sizeof({ours}) == sizeof({theirs})")
        for names in (field.split("=") for field in fields.split()):
            checks.append(f"offsetof({ours}, {names[0]}) == offsetof({theirs}, {names[-1]})")
    source = """
        #define NVML_NO_UNVERSIONED_FUNC_DEFS
        #include <nvml.h>
        #include <cstddef>
        #include <type_traits>
        #include "nodeagent/gpus/nvml.h"
        using namespace muster::nvml;
        template <class T> constexpr size_t kShape = sizeof(T);
        template <class T> constexpr size_t kShape<T*> = 1000 + kShape<T>;
        template <> constexpr size_t kShape<Device> = 100;
        template <> constexpr size_t kShape<nvmlDevice_t> = 100;
        template <> constexpr size_t kShape<EventSet> = 101;
        template <> constexpr size_t kShape<nvmlEventSet_t> = 101;
        template <> constexpr size_t kShape<Counters> = 102;
        template <> constexpr size_t kShape<nvmlGpmSample_t> = 102;
        template <class... A, class R, class... B> constexpr bool Alike(Code (*)(A...), R (*)(B...)) {
          return sizeof(R) == sizeof(Code) && ((kShape<A> == kShape<B>) && ...);
        }
        #define CHECK(name, _) static_assert(Alike(decltype(Api::name)(), nvml##name));
        MUSTER_NVML_FUNCTIONS(CHECK)
    """ + "".join(f"static_assert({check});\n" for check in checks)
    include = Path(sysconfig.get_path("purelib"), "nvidia", "nvml_dev", "include")
    command = ["c++", "-std=c++20", "-fsyntax-only", "-w", "-I", ROOT, "-I", include, "-x", "c++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_inventory_has_types_mig_devices_and_readings(user, host):
    gpus = Gpus(user.home / "mixed", 4)
    gpus.set(1, name="NVIDIA H100 80GB HBM3", used=512)
    gpus.set(2, mig=2)
    gpus.set(3, lost=1)
    host("mixed", gpus=gpus)
    listed = user.json("gpus")
    assert [gpu["uuid"] for gpu in listed] == ["GPU-mixed-0", "GPU-mixed-1", "MIG-mixed-2-0", "MIG-mixed-2-1"]
    assert [gpu["memory_mib"] for gpu in listed] == [81920, 81920, 10240, 10240]
    assert (
        listed[1].items() >= {"node": "mixed", "driver": "999.1", "state": "FREE", "simulated": False}.items()
    )
    assert listed[2]["reading"]["utilization_percent"] is None
    assert re.search(r"H100 80GB HBM3 +FREE +- +- +87% +0.5/80.0 GiB +61 C +312 W", user("gpus").stdout)
    assert "GPU 3 is left out" in user("nodes").stdout
    for request, uuids in [
        ("h100:1", "GPU-mixed-1"),
        ("1g.10gb:1", "MIG-mixed-2-0"),
        ("2", "GPU-mixed-0 GPU-mixed-1"),
    ]:
        assert user.run("--gpus", request, sh=CUDA_SEES, env=gpus.env).stdout == f"[node-0] {uuids}\n"
    assert "the largest node has 2" in user("submit", "--gpus", 3, "--", "true", status=2).stderr


def test_a_broken_driver_is_a_warning(user, host):
    gpus = Gpus(user.home / "broken", 2)
    (gpus.dir / "error").write_text("9")
    host("broken", gpus=gpus)
    assert user.json("gpus") == []
    assert "Driver Not Loaded" in user("nodes").stdout
    user.run(sh="true")


def test_ranks_see_the_same_gpus_and_not_a_strangers(user, host):
    gpus = host("shared", 8)
    for card in [0, 1]:
        gpus.set(card, pids=" ".join([str(os.getpid())] * 100))
    eventually(lambda: states(user, "shared") == ["FOREIGN"] * 2 + ["FREE"] * 6)
    first = user.json("gpus")[0]
    assert (first["user"], first["reading"]["strangers"][0]["pid"]) == (getpass.getuser(), os.getpid())
    whole = user.submit("--gpus", 8, sh="true")
    lines = user.run(
        "--gpus", 4, "--procs", "gpu", sh="echo $LOCAL_RANK $MUSTER_GPU_UUIDS"
    ).stdout.splitlines()
    given = ",".join(map(gpus.uuid, range(2, 6)))
    assert sorted(lines) == [f"[node-0:{rank}] {rank} {given}" for rank in range(4)]
    assert user.json("show", whole)["state"] == "PENDING"
    for card in [0, 1]:
        gpus.set(card, pids="")
    user("wait", whole)


def test_a_jobs_own_processes_are_no_strangers_and_a_late_stranger_moves_it(user, host):
    gpus = host("a", 2, gpu_interval="1h")
    gpus.set(0, pids=os.getpid())
    job = user.submit("--gpus", 1, "--on-node-lost", "fail", sh=f"(setsid {FOREVER} & echo $!); {FOREVER}")
    gpus.set(1, pids=eventually(lambda: user.log(job, "--raw"))[0], used=40000)
    shown = user.json("show", job)
    assert (shown["attempt"], shown["replicas"][0]["gpus"]) == (1, [gpus.uuid(1)])
    assert f"GPU 0 is not free: in use by process {os.getpid()}" in shown["attempts"][0]["message"]
    gpus.agent.stop()
    host("a", gpus=gpus)
    own = user.json("gpus")[1]
    assert (own["state"], own["job"], own["reason"], own["reading"]["memory_used_mib"]) == (
        "ALLOCATED",
        job,
        "",
        40000,
    )


def test_gpus_and_cpus_are_chosen_close_together(user, host):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if cpus != [0, 1]:
        pytest.skip("it needs the CPUs 0 and 1")
    gpus = Gpus(user.home / "numa", 4)
    for card in range(4):
        gpus.set(card, island=1 + card % 2, cpus=2 - card % 2)
    host("numa", gpus=gpus, cpus=2, env={"HWLOC_SYNTHETIC": "numa:2 core:1 pu:1"})
    assert [gpu["numa_node"] for gpu in user.json("gpus")] == [1, 0, 1, 0]
    need_limit(user, "numa", "cpus")
    code = f"echo $MUSTER_GPU_UUIDS $(grep Cpus_allowed_list /proc/self/status); {FOREVER}"
    for cards, cpu in [((0, 2), 1), ((1, 3), 0)]:
        job = user.submit("--gpus", 2, sh=code)
        user.await_log(job, "Cpus")
        assert user.log(job, "--raw") == [f"{','.join(map(gpus.uuid, cards))} Cpus_allowed_list: {cpu}"]


@pytest.mark.parametrize("fault", [{"xid": 48}, {"ecc": 1}, {"lost": 1}])
def test_a_failed_gpu_is_taken_out_and_its_gang_moves_at_no_cost(user, host, fault):
    hosts = {name: host(name, 1) for name in "abc"}
    job = user.submit("--nodes", 2, "--gpus", 1, sh=f"[ $MUSTER_ATTEMPT = 1 ] || {FOREVER}")
    user("wait", job, "--until", "running")
    hosts["a"].set(0, xid=13)
    eventually(lambda: user.json("gpus", "a")[0]["reading"]["last_xid"] == 13)
    hosts["b"].set(0, **fault)
    user("wait", job)
    shown = user.json("show", job)
    assert [replica["node"] for replica in shown["replicas"]] == ["a", "c"]
    assert [attempt["reason"] for attempt in shown["attempts"]] == ["GPU_FAULT", None]
    why = "fallen off the bus" if "lost" in fault else "uncorrectable memory error"
    assert re.search(f"\nb +READY .*GPU 0: .*{why}", user("nodes").stdout)
    kill(user.json("up")["scheduler"]["pid"])
    user("up")
    assert [gpu["state"] for gpu in user.json("gpus")] == ["FREE", "FAULTY", "FREE"]
    hosts["b"].set(0, ecc=0, lost=0)
    user("node", "resume", "b", "--gpu", 0)
    user.run("--nodes", 3, "--gpus", 1, "--max-restarts", 1, sh="exit 5", status=5)
    eventually(lambda: [gpu["state"] for gpu in user.json("gpus")] == ["FREE"] * 3)


def test_a_defect_that_comes_back_counts_again(user, host):
    gpus = host("a", 1)
    for _ in range(2):
        gpus.set(0, lost=1)
        eventually(lambda: user.json("gpus")[0]["state"] == "FAULTY")
        gpus.set(0, lost=0)
        user("node", "resume", "a")
        eventually(lambda: user.json("gpus")[0]["state"] == "FREE")


def test_one_gpu_can_be_drained(muster):
    job = muster.submit("--gpus", 2, sh=f"[ $MUSTER_ATTEMPT = 1 ] || {FOREVER}")
    muster("wait", job, "--until", "running")
    assert "has no GPU '9'" in muster("node", "drain", "node-0", "--gpu", 9, status=1).stderr
    muster("node", "drain", "node-0", "--gpu", 1, "--reason", "loud fan", "--evict")
    muster("wait", job)
    assert "GPU-simulated-node-0-1" not in muster.json("show", job)["replicas"][0]["gpus"]
    assert states(muster, "node-0") == ["FREE", "DRAINED", "FREE", "FREE"]
    assert re.search("node-0 +READY .*GPU 1: loud fan", muster("nodes").stdout)
    whole = muster.submit("--nodes", 4, "--gpus", 4, sh="true")
    assert muster.json("show", whole)["reason"] == "WAITING_FOR_NODES"
    muster("node", "resume", "node-0")
    muster("wait", whole)


@pytest.mark.parametrize("cgroups", ["auto", "v2", "off"])
@pytest.mark.parametrize("ending", ["cancel", "exit 0", "kill -SEGV $$", "kill the supervisor"])
def test_an_orphan_is_gone_before_its_gpu_is_given_again(user, host, cgroups, ending):
    gpus = host("a", 1, cgroups=cgroups)
    # With a cgroup, not even one that hides its origin gets away from a dead supervisor.
    hide = "env -i" if "gpus" in node_of(user, "a")["limits"] else ""
    orphan = f"({hide} setsid sh -c 'trap \"\" TERM; echo $$ > pid; echo up; exec {FOREVER}' &)"
    code = f"[ $MUSTER_ATTEMPT = 1 ] && exit; {orphan}; {gate('go')}; {ending}"
    first = user.submit("--gpus", 1, "--grace", 0, sh=code)
    second = user.submit("--gpus", 1, sh="grep -qs 'State:.[^Z]' /proc/$(cat pid)/status; [ $? != 0 ]")
    user.await_log(first, "up")
    replica = user.json("show", first)["replicas"][0]["dir"]
    if ending == "cancel":
        user("cancel", first)
    elif ending == "kill the supervisor":
        kill(
            next(
                pid
                for pid, args in processes_of(gpus.agent.state_dir).items()
                if b"muster-supervisor" in args
            )
        )
    else:
        user.touch("go")
    user("wait", second)
    assert not is_alive(int((user.home / "pid").read_text()))
    eventually(lambda: cgroups_of(Path(replica).name) == [])


def test_a_gpu_whose_memory_stays_in_use_is_held_back(user, host):
    gpus = host("a", 1)
    first = user.submit("--gpus", 1, sh=gate("go"))
    second = user.submit("--gpus", 1, sh="true")
    user("wait", first, "--until", "running")
    gpus.set(0, used=30720)
    user.touch("go")
    eventually(lambda: user.json("show", second)["reason"] == "WAITING_FOR_NODES")
    assert "GPU 0: 30 GiB of its memory is in use" in user("nodes").stdout
    gpus.set(0, used=0)
    user("wait", second)


@pytest.mark.parametrize("cgroups", ["auto", "v2"])
def test_a_job_cannot_open_gpus_that_it_was_not_given(root, user, host, cgroups):
    gpus = Gpus(user.home / "a", 4)
    gpus.set(3, lost=1)
    host("a", gpus=gpus, cgroups=cgroups)
    need_limit(user, "a", "gpus")
    for card in range(4):
        make_device(user.home / f"nvidia{card}", 195, 100 + card)
    code = '''for n in 0 1 2 3; do cat nvidia$n 2>&1 | grep -q "not permitted" || printf $n; done
        echo "[$CUDA_VISIBLE_DEVICES]"'''
    assert user.run(sh=code).stdout == "[node-0] []\n"
    user.submit("--gpus", 1, sh=FOREVER)
    assert user.run("--gpus", 2, sh=code).stdout == "[node-0] 12[0,1]\n"


@pytest.mark.parametrize(("cgroups", "numbers"), [("auto", "0,1"), ("off", "1,2")])
def test_numbers_lead_cuda_to_the_gpus_of_a_job_and_of_its_tasks(root, user, host, cgroups, numbers):
    gpus = Gpus(user.home / "a", 4)
    gpus.set(0, lost=1)
    host("a", gpus=gpus, cgroups=cgroups)
    if cgroups == "auto":
        need_limit(user, "a", "gpus")
    user.env |= gpus.env
    user.submit("--gpus", 1, sh=FOREVER)
    script = user.write("sees.sh", f"echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER $({CUDA_SEES})")
    job = user.submit("--gpus", 2, sh=f"sh {script}; {FOREVER}")
    whole = f"{numbers} PCI_BUS_ID GPU-a-2 GPU-a-3"
    assert eventually(lambda: user.log(job, "--raw")) == [whole]
    assert user("exec", job, "--", "sh", script).stdout == f"{whole}\n"
    user("cancel", job)
    tasks = user.slurm("srun", "-n2", "--gpus-per-task=1", "sh", script).stdout.splitlines()
    assert sorted(tasks) == [f"{numbers[0]} PCI_BUS_ID GPU-a-2", f"{numbers[2]} PCI_BUS_ID GPU-a-3"]


def test_a_gang_prefers_one_model_and_one_nvlink_domain_and_a_type_is_a_whole_word(user, host):
    for name, model, clique in [("a", "GH200", 1), ("b", "H200", 1), ("c", "H200", 2), ("d", "H200", 1)]:
        host(name, gpus=Gpus(user.home / name, 1, name=f"NVIDIA {model}", fabric=3, clique=clique))
    ran = user.json("run", "--nodes", 2, "--gpus", 1, "--", "true")
    assert [replica["node"] for replica in ran["replicas"]] == ["b", "d"]
    user("submit", "--nodes", 4, "--gpus", "h200:1", "--", "true", status=2)


def test_the_data_interface_is_a_default_that_yields_to_the_user_and_to_nccls_file(user, host):
    host("absent", 1, data_interface="ib9")
    eventually(lambda: "data_interface ib9 is down" in node_of(user, "absent")["reason"])
    host("a", 1, data_interface="lo, lo")
    code = "echo ${NCCL_SOCKET_IFNAME-none} $GLOO_SOCKET_IFNAME"
    assert user.run("--gpus", 1, sh=code).stdout == "[node-0] =lo,lo lo,lo\n"
    assert user.run("--gpus", 1, "-e", "NCCL_SOCKET_IFNAME=eth", sh=code).stdout == "[node-0] eth lo,lo\n"
    user.write(".nccl.conf", "NCCL_DEBUG=WARN\nNCCL_SOCKET_IFNAME=^docker\n")
    assert user.run("--gpus", 1, sh=code).stdout == "[node-0] none lo,lo\n"


def test_the_memory_limit_is_a_reason_of_its_own_and_use_is_shown(user):
    user("up", "--nodes", 2, "--cpus", 4, "--config", user.write("s.yaml", "node_timeout: 5s"))
    need_limit(user, "node-0", "memory")
    grow = f"{PYTHON} -c 'import sys, time; held = b\"x\" * (int(sys.argv[1]) << 20); time.sleep(600)'"
    job = user.submit("--mem", "200M", sh=f"{grow} 100")
    eventually(lambda: (user.json("show", job)["replicas"][0]["usage"] or {}).get("memory_mib", 0) >= 100)
    assert re.search(
        r"CPU TIME +MEMORY.*\n.* \d+m?s +1\d\d.0 MiB, peak 1\d\d.0 MiB", user("show", job).stdout
    )
    # The kernel kills a child, and its parent merely fails.
    result = user.run("--nodes", 2, "--mem", "64M", sh=f"{grow} $((RANK * 200)); exit 3", status=3)
    assert re.search(
        r"rank 1 .* ran out of memory at a peak of 6\d MiB; raise --mem from 64 MiB", result.stderr
    )
    assert user.json("show", 2)["reason"] == "OOM"


def test_without_cgroups_a_node_says_so_and_use_is_still_counted(user, host):
    host("loose", cgroups="off")
    assert re.search("loose +READY.*unconfined", user("nodes").stdout)
    user("run", "--mem", "16M", "--", PYTHON, "-c", "held = b'x' * (100 << 20)")
    usage = user.json("show", 1)["replicas"][0]["usage"]
    assert usage["peak_memory_mib"] >= 100
    assert usage["cpu_ms"] > 0


# Rank 1 spins after TERM, beside a thread that is named as NCCL's are. Rank 0 fails.
SURVIVOR = """
import os, signal, sys, threading, time

def watchdog():
    with open(f"/proc/self/task/{threading.get_native_id()}/comm", "w") as name:
        name.write("pt_nccl_watchdg")
    time.sleep(600)

def finish(*_):
    end = time.monotonic() + float(sys.argv[2])
    while time.monotonic() < end:
        pass
    print("saved", flush=True)
    os._exit(0)

if os.environ["RANK"] == "1":
    threading.Thread(target=watchdog, daemon=True).start()
    signal.signal(signal.SIGTERM, finish)
    print(os.getpid(), flush=True)
while os.environ["RANK"] == "1" or not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
sys.exit(1)
"""


@pytest.mark.parametrize(
    ("card", "is_killed"),
    [
        pytest.param({"busy": 100, "spins": 1}, True, id="waits"),
        pytest.param({"busy": 100, "spins": 1, "arithmetic": 20}, False, id="computes in its cache"),
        pytest.param({"busy": 0}, False, id="is idle"),
    ],
)
def test_a_survivor_that_uses_nccl_keeps_its_grace_unless_its_gpu_waits(user, card, is_killed):
    gpus = Gpus(user.home / "gpus", 2, busy=0)
    user.env |= gpus.env
    user("up", "--cpus", 4)
    program = [PYTHON, user.write("survivor.py", SURVIVOR), user.outside("go"), 600 if is_killed else 6]
    job = user("submit", "--gpus", 2, "--procs", 2, "--grace", 600, "--", *program).stdout.strip()
    gpus.set(1, pids=eventually(lambda: user.log(job, "--rank", 1, "--raw"))[0], **card)
    user.outside("go").touch()
    user("wait", job, status=1)
    log = user("logs", job).stdout
    assert ("waiting in a collective operation" in log, "saved" in log) == (is_killed, not is_killed)
