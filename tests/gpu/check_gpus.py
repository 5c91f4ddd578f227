"""Checks Muster against this machine's NVIDIA GPUs, and prints a report to paste into a bug.

Run it with a Python that has PyTorch, as root if you can, while nobody else uses the GPUs. It starts a
cluster of its own in a temporary directory, and needs neither a network nor a compiler.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PRELUDE = "import os, time, torch\n"
# NCCL lets ranks share a GPU only if it takes them for different hosts.
JOIN = """
import torch.distributed as dist
if torch.cuda.device_count() < int(os.environ["WORLD_SIZE"]):
    os.environ["NCCL_HOSTID"] = "host" + os.environ["RANK"]
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("nccl")
"""
# Rank 2 fails once rank 0 is ready. Rank 1 keeps its connections open, like a peer that is cut off.
SURVIVORS = f"""
import signal
ready, over = (os.path.join(os.environ["TMPDIR"], name) for name in ("ready", "over"))
def await_file(path):
    while not os.path.exists(path):
        time.sleep(0.2)
if os.environ["RANK"] == "2":
    await_file(ready)
    time.sleep(1)
    os._exit(1)
os.environ["WORLD_SIZE"] = "2"
{JOIN}
total = torch.ones(1024, 1024, device="cuda")
dist.all_reduce(total)
float((total @ total).max())
if dist.get_rank() == 1:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    await_file(over)
    os._exit(0)
def save(*_):
    end = time.monotonic() + 8
    while time.monotonic() < end:
        float((total @ total).max())
    print("=> saved", flush=True)
    open(over, "w").close()
    os._exit(0)
signal.signal(signal.SIGTERM, save)
open(ready, "w").close()
"""


class SkipError(Exception):
    """The check does not apply to this machine."""


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: {found!r}, and not {wanted!r}")


class Checks:
    """Each method whose name starts with `check_` returns what it saw, or raises."""

    def __init__(self, muster: str, python: str, home: Path, patience: float) -> None:
        self.program, self.python, self.home, self.patience = muster, python, home, patience
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("MUSTER_")}
        self.env["MUSTER_DIR"] = str(home / "cluster")
        self.env.pop("CUDA_VISIBLE_DEVICES", None)

    def call(self, *command: object, check: bool = True) -> str:
        words = [str(word) for word in command]
        done = subprocess.run(
            words, env=self.env, cwd=self.home, capture_output=True, text=True, timeout=self.patience
        )
        if check and done.returncode != 0:
            raise AssertionError(f"exit code {done.returncode}:\n{(done.stdout + done.stderr)[-1500:]}")
        return done.stdout

    def muster(self, *args: object, check: bool = True) -> str:
        return self.call(self.program, *args, check=check)

    def json(self, *args: object) -> Any:
        return json.loads(self.muster(*args, "--json", check=False))

    def command(self, code: str) -> list[str]:
        return [self.python, "-c", PRELUDE + textwrap.dedent(code)]

    def submit(self, code: str, *options: object) -> str:
        grace = () if "--grace" in options else ("--grace", 2)
        return self.muster("submit", *grace, *options, "--", *self.command(code)).strip()

    def outcome(self, job: str) -> Any:
        self.muster("wait", job, check=False)
        return self.json("show", job)

    def said(self, job: str) -> list[str]:
        """What the job has printed after "=>"."""
        lines = self.muster("logs", job).splitlines()
        return [line.partition("=> ")[2] for line in lines if "=> " in line]

    def results(self, job: str) -> list[str]:
        if self.outcome(job)["state"] != "SUCCEEDED":
            raise AssertionError(self.muster("explain", job) + self.muster("logs", "--tail", 15, job))
        return self.said(job)

    def wait_for(self, condition: Callable[[], Any], what: str) -> Any:
        deadline = time.monotonic() + self.patience
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise AssertionError(f"gave up waiting for {what}:\n{self.muster('gpus')}")
            time.sleep(0.2)
        return result

    def await_free(self) -> list[Any]:
        def all_free() -> Any:
            gpus = self.json("gpus")
            return gpus if all(gpu["state"] == "FREE" for gpu in gpus) else []

        return list(self.wait_for(all_free, "all GPUs to be free"))

    def check_inventory(self) -> str:
        fields = "--query-gpu=uuid,name,memory.total,driver_version"
        listed = self.call("nvidia-smi", fields, "--format=csv,noheader,nounits").splitlines()
        gpus = self.await_free()
        ours = [f"{gpu['uuid']}, {gpu['model']}, {gpu['memory_mib']}, {gpu['driver']}" for gpu in gpus]
        expect(ours, listed, "Muster's GPUs, beside nvidia-smi's")
        reading = gpus[0]["reading"]
        keys = ["utilization_percent", "memory_used_mib", "temperature_c", "power_w", "clock_mhz"]
        expect([key for key in keys if reading[key] is None], [], "readings that are missing")
        return f"{len(gpus)} x {gpus[0]['model']}, {gpus[0]['memory_mib']} MiB, driver {gpus[0]['driver']}"

    def check_numbers(self) -> str:
        """CUDA gives each job the GPU that Muster has given it."""
        code = """
            torch.ones(1, device="cuda")
            print("=>", int(os.environ["CUDA_VISIBLE_DEVICES"]), torch.cuda.device_count(), flush=True)
            print("=> GPU-%s" % torch.cuda.get_device_properties(0).uuid, flush=True)
            time.sleep(600)"""
        jobs = [self.submit(code, "--gpus", 1) for _ in self.await_free()]
        self.wait_for(lambda: all(len(self.said(job)) == 2 for job in jobs), "a job on each GPU")
        for job in jobs:
            counted, uuid = self.said(job)
            expect([uuid], self.json("show", job)["replicas"][0]["gpus"], "the GPU that CUDA gave a job")
            expect(counted.split()[1], "1", "the number of GPUs that it saw")
        self.wait_for(
            lambda: all(gpu["reading"]["processes"] for gpu in self.json("gpus")), "their processes"
        )
        expect({gpu["reason"] for gpu in self.json("gpus")}, {""}, "remarks on GPUs with jobs")
        return "CUDA_VISIBLE_DEVICES was " + " ".join(self.said(job)[0].split()[0] for job in jobs)

    def check_confinement(self) -> str:
        if "gpus" not in self.json("nodes")[0]["limits"]:
            raise SkipError("the agent cannot make cgroups for devices here")
        code = """
            del os.environ["CUDA_VISIBLE_DEVICES"]
            print("=>", torch.cuda.device_count() if torch.cuda.is_available() else 0)"""
        jobs = [self.submit(code, "--gpus", count) for count in (0, 1)]
        expect([self.results(job) for job in jobs], [["0"], ["1"]], "GPUs that jobs with 0 and 1 could open")
        return "without CUDA_VISIBLE_DEVICES, jobs opened only their own GPUs"

    def check_nccl(self) -> str:
        count = len(self.await_free())
        code = """
            total = torch.ones(1 << 20, device="cuda") * (dist.get_rank() + 1)
            dist.all_reduce(total)
            print("=>", int(total.min()), int(total.max()))
            dist.destroy_process_group()"""
        total = count * (count + 1) // 2
        sums = self.results(self.submit(JOIN + textwrap.dedent(code), "--gpus", count, "--procs", "gpu"))
        expect(sums, [f"{total} {total}"] * count, "the ranks' sums")
        return f"an all-reduce was right; ranks: {count}"

    def check_out_of_memory(self) -> str:
        job = self.submit("torch.empty(1 << 42, dtype=torch.uint8, device='cuda')", "--gpus", 1)
        failure = self.outcome(job)["failure"]
        expect((failure["signature"], failure["fault"]), ("cuda-out-of-memory", "MEMORY"), "the verdict")
        return "the verdict was cuda-out-of-memory"

    def check_foreign_process(self) -> str:
        uuid = self.await_free()[0]["uuid"]
        command = self.command("held = torch.ones(1, device='cuda'); time.sleep(600)")
        with subprocess.Popen(command, env={**self.env, "CUDA_VISIBLE_DEVICES": uuid}) as stranger:
            try:
                self.wait_for(lambda: self.json("gpus")[0]["state"] == "FOREIGN", "GPU 0 to be FOREIGN")
                reason = self.json("gpus")[0]["reason"]
            finally:
                stranger.kill()
        self.await_free()
        return f"GPU 0 was {reason}"

    def check_kernel_error(self) -> str:
        """The driver reports it as an Xid, which must not cost the GPU."""
        code = "print(torch.ones(4, device='cuda')[torch.tensor([9], device='cuda')])"
        expect(
            self.outcome(self.submit(code, "--gpus", 1))["failure"]["signature"], "kernel-error", "verdict"
        )
        self.await_free()
        return "the verdict was kernel-error, and the GPU stayed in service"

    def check_quiet_work(self) -> str:
        """Like a kernel that waits, it keeps the GPU busy and the memory idle."""
        code = """
            small = torch.ones(1024, 1024, device="cuda")
            end = time.monotonic() + 20
            while time.monotonic() < end:
                small @ small"""
        self.results(self.submit(code, "--gpus", 1, "--hang-timeout", 4))
        return "products of matrices that fit in the cache were not taken for a hang"

    def check_waiting_collective(self) -> str:
        code = """
            total = torch.ones(1 << 20, device="cuda")
            dist.all_reduce(total)
            print("=>", int(total.max()), flush=True)
            if dist.get_rank() == 1:
                time.sleep(600)
            dist.all_reduce(total)
            print(total.max())"""
        options = ["--gpus", min(len(self.await_free()), 3), "--procs", 3, "--hang-timeout", 4]
        job = self.submit(JOIN + textwrap.dedent(code), *options)
        ended = self.outcome(job)
        expect(self.said(job), ["3"] * 3, "the sums of three ranks")
        expect(
            (ended["reason"], ended["failure"]["rank"]), ("HANG", 1), "the job's end, and the rank at fault"
        )
        return "it was stopped as a hang, and the rank that did not come was named"

    def check_waiting_survivor(self) -> str:
        self.await_free()
        code = SURVIVORS + "dist.all_reduce(total)\nprint(total.max())"
        job = self.submit(code, "--gpus", 1, "--procs", 3, "--grace", 600)
        self.wait_for(lambda: self.json("show", job)["reason"] == "EXIT_CODE", "a rank to fail")
        start = time.monotonic()
        self.wait_for(lambda: "waiting in a collective" in self.muster("logs", job), "rank 0 to be killed")
        self.muster("signal", "KILL", job)
        return f"a rank that waited for a failed peer was killed after {time.monotonic() - start:.0f} s"

    def check_working_survivor(self) -> str:
        self.await_free()
        job = self.submit(SURVIVORS + "time.sleep(600)", "--gpus", 1, "--procs", 3, "--grace", 30)
        self.outcome(job)
        expect(self.said(job), ["saved"], "the survivor's last words")
        return "a rank that computed after its peer's failure kept its grace"

    def check_warm_restart(self) -> str:
        """The optimizer imports a thousand modules, after CUDA has started."""
        if Path(self.python).read_bytes().startswith(b"#!"):
            raise SkipError("--python is a script, which starts cold")
        code = """
            model = torch.nn.Linear(8, 1).cuda()
            torch.optim.Adam(model.parameters())
            print("=>", time.time(), flush=True)
            if os.environ["MUSTER_ATTEMPT"] == "0":
                time.sleep(25)
                print("=>", time.time(), flush=True)
                os._exit(1)"""
        (self.home / "warm.py").write_text(PRELUDE + textwrap.dedent(code))
        self.await_free()
        job = self.muster(
            "submit", "--gpus", 1, "--warm", "--max-restarts", 1, self.python, "warm.py"
        ).strip()
        counts = set()
        while (shown := self.json("show", job))["attempt"] == 0 and shown["state"] != "FAILED":
            counts.add(self.json("gpus")[0]["reading"]["processes"])
            time.sleep(0.5)
        (resumed,) = self.results(job)
        failed = self.muster("logs", job, "--attempt", 0).rpartition("=> ")[2].split()[0]
        expect(max(counts), 1, "the most processes on the GPU")
        note = self.muster("logs", job, "--raw").splitlines()[0]
        expect(re.sub(r"\d+", "N", note), "muster: warm start, with N modules imported ahead", "the log")
        return f"the model was back on the GPU after {float(resumed) - float(failed):.1f} s"

    def check_two_jobs_on_one_gpu(self) -> str:
        """Each takes most of its half, and is refused more than that."""
        code = """
            mib = int(os.environ["MUSTER_GPU_MEMORY_MIB"])
            held = torch.empty(int(mib * 0.6) << 20, dtype=torch.uint8, device="cuda")
            try:
                torch.empty(int(mib * 0.45) << 20, dtype=torch.uint8, device="cuda")
                print("=> not capped", flush=True)
            except RuntimeError:
                print("=> capped", flush=True)
            time.sleep(600)"""
        self.await_free()
        jobs = [self.submit(code, "--gpus", 0.5) for _ in range(2)]
        self.wait_for(lambda: all(map(self.said, jobs)), "both jobs")
        (gpu,) = (gpu for gpu in self.json("gpus") if gpu["tenants"])
        expect([tenant["job"] for tenant in gpu["tenants"]], jobs, "the GPU's jobs")

        def used() -> list[int]:
            tenants = self.json("gpus")[gpu["index"]]["tenants"]
            return [tenant["memory_used_mib"] or 0 for tenant in tenants]

        self.wait_for(lambda: min(used()) > gpu["memory_mib"] / 4, "each job's memory to be counted")
        return f"they had {used()} MiB; PyTorch was {self.said(jobs[0])[0]}"

    def check_letting_go(self) -> str:
        self.await_free()
        self.muster("node", "drain", "node-0")
        self.wait_for(lambda: all("let go" in gpu["reason"] for gpu in self.json("gpus")), "the agent")
        self.muster("node", "resume", "node-0")
        self.await_free()
        return "the agent closed the drained node's GPUs, and opened them again"

    def check_node_test(self) -> str:
        self.await_free()
        test = self.json("node", "test", "--python", self.python)
        expect([each["error"] for each in test["measurements"] if each["error"]], [], "errors")
        expect([each["message"] for each in test["findings"] if each["check"] == "untested"], [], "gaps")
        speeds = [f"{each['speed']:.0f}" for each in test["measurements"] if each["test"] == "gpu"]
        return "; ".join([f"TFLOPS: {' '.join(speeds)}", *(each["message"] for each in test["findings"])])

    def run_all(self) -> int:
        """Returns how many checks have failed."""
        failed = 0
        for name in (name for name in vars(Checks) if name.startswith("check_")):
            start = time.monotonic()
            try:
                verdict, text = "ok", getattr(self, name)()
            except SkipError as reason:
                verdict, text = "skipped", str(reason)
            except Exception as error:
                verdict, text = "FAILED", f"{type(error).__name__}: {error}"
                failed += 1
            title = name.removeprefix("check_").replace("_", " ")
            print(f"{verdict:8}{title:21}{time.monotonic() - start:4.0f} s  {text}", flush=True)
            self.muster("cancel", "--all", check=False)
            self.muster("node", "resume", "node-0", check=False)
        return failed


def main() -> int:
    packaged = Path(__file__).resolve().parents[2] / "bin" / "muster"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--muster", default=packaged if packaged.exists() else "muster", help="the program")
    parser.add_argument("--python", default=sys.executable, help="a Python with PyTorch (default: this one)")
    parser.add_argument("--patience", type=float, default=90, help="seconds to wait for one step")
    args = parser.parse_args()
    programs = [shutil.which(str(name)) for name in (args.muster, args.python, "nvidia-smi")]
    if None in programs:
        parser.error(f"cannot find {(args.muster, args.python, 'nvidia-smi')[programs.index(None)]}")
    muster, python, _ = (os.path.abspath(str(program)) for program in programs)
    with tempfile.TemporaryDirectory(prefix="muster-gpus-") as home:
        checks = Checks(muster, python, Path(home), args.patience)
        versions = "print('PyTorch', torch.__version__, 'for CUDA', torch.version.cuda)"
        print(checks.muster("--version").strip(), "on", platform.platform(), "as uid", os.geteuid())
        print(checks.call(*checks.command(versions)).strip(), flush=True)
        try:
            # Enough CPUs for a job on each GPU, and no simulated GPU.
            checks.muster("up", "--cpus", max(os.cpu_count() or 1, 16))
            if not checks.json("gpus"):
                print("Muster finds no GPU:", checks.muster("nodes"), sep="\n")
                return 1
            failed = checks.run_all()
            if failed:
                lines = (Path(home) / "cluster" / "node-0.log").read_text(errors="replace").splitlines()
                print("\nThe end of the agent's log:", *lines[-30:], sep="\n")
        finally:
            checks.muster("down", check=False)
    print(f"{failed} failed" if failed else "none failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
