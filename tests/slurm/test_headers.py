"""Real scripts' #SBATCH lines get from Muster what Slurm allocates for them."""

import json
import re
import subprocess

from corpus import read_headers
from harness import BIN, eventually
from real_slurm import RealSlurm

CPUS, MEMORY_MIB, GPUS_OF_A_TYPE, NODES = 256, 2_000_000, 8, 256
# Those of plug-ins that Debian's Slurm lacks.
PLUGIN_LINE = re.compile(r"#SBATCH --(container-|image)")


def values(headers, pattern):
    return sorted(
        {
            word
            for lines in headers
            for line in lines
            for found in re.findall(pattern, line.split(" #")[0])
            for word in re.findall(r"[\w.-]+", found)
        }
    )


def cluster_for(headers):
    """Its nodes are asleep, so a job is allocated, and never runs."""
    types = values(headers, r"(?:gres=gpu:|gpus\S*=)([a-z]\w+)")
    features = values(headers, r"(?:--constraint|-C)[= ](\S+)")
    gres = ",".join(f"gpu:{name}:{GPUS_OF_A_TYPE}" for name in types) + ",VRAM:no_consume:1T"
    names = ",".join([f"n[1-{NODES}]", *values(headers, r"--exclude=(\S+)")])
    sizes = f"CPUs={CPUS} RealMemory={MEMORY_MIB} TmpDisk=10000000"
    config = f"""
        GresTypes=gpu,VRAM
        SuspendProgram=/bin/true
        ResumeProgram=/bin/true
        SuspendTime=100000
        ResumeTimeout=10000
        NodeName={names} State=CLOUD {sizes} Gres={gres} Features={",".join(features)}
        PartitionName=usual Nodes=ALL Default=YES
    """
    config += "".join(
        f"\nPartitionName={name} Nodes=ALL"
        for name in values(headers, r"(?:--partition|-p)[= ](\S+)")
        if name != "default"
    )
    return RealSlurm(config), len(types) * GPUS_OF_A_TYPE


def seconds(limit):
    # Its backfill turns none into a year.
    if limit in ["UNLIMITED", "365-00:00:00"]:
        return 0
    days, _, clock = limit.rpartition("-")
    return int(days or 0) * 86400 + sum(
        int(part) * 60**power for power, part in enumerate(clock.split(":")[::-1])
    )


def count_gpus(fields):
    """For nodes that have never answered, Slurm lists the GPUs only of requests by node."""

    def count(key):
        return sum(map(int, re.findall(r"gpu(?::[a-z]\w*)?:(\d+)", fields.get(key, ""))))

    return count("JOB_GRES") or count("TresPerJob") or count("TresPerTask") * int(fields["NumTasks"])


def from_slurm(slurm, lines):
    """None if it refuses them."""
    # A reservation would keep its nodes from the other jobs.
    kept = [line for line in lines if not PLUGIN_LINE.match(line) and "--reservation" not in line]
    submitted = slurm.run("sbatch", "--parsable", input="\n".join(["#!/bin/sh", *kept, "true\n"]))
    if submitted.returncode != 0:
        print("Slurm refuses:", submitted.stderr.strip())
        return None
    job = submitted.stdout.strip()
    shown = eventually(
        lambda: re.search(
            "JobId.*JobState=CONFIGURING.*", slurm.run("scontrol", "-od", "show", "job", job).stdout
        )
    )[0]
    slurm.run("scancel", job)
    fields = dict(re.findall(r"(\S+?)=(\S+)", shown))
    size, unit = re.search(r"mem=([\d.]+)(\w)", fields["TRES"]).groups()
    return {
        "nodes": int(fields["NumNodes"]),
        "tasks": int(fields["NumTasks"]),
        "cpus": int(fields["NumCPUs"]),
        "memory_mib": round(float(size) * 1024 ** "MGT".index(unit)),
        "gpus": count_gpus(fields),
        "time_limit_s": seconds(fields["TimeLimit"]),
    }


def from_muster(lines, node_gpus, tmp_path):
    script = "\n".join(["#!/bin/sh", *lines, "true\n"])
    command = [BIN / "muster", "submit", "--dry-run", "--json", "--format=sbatch", "-"]
    read = subprocess.run(command, input=script, capture_output=True, text=True, cwd=tmp_path, env={})
    if read.returncode != 0:
        return read.stderr
    spec = json.loads(read.stdout)

    def total(of_role):
        return sum(role["replicas"] * of_role(role) for role in spec["roles"])

    def cpus(role):
        return CPUS if role["exclusive"] else role["cpus"]

    def memory(role):
        # Slurm has to give some: 1 MiB for each CPU.
        for_cpus = cpus(role) * (spec["slurm"]["memory_per_cpu_mib"] or (not role["memory_mib"]))
        return MEMORY_MIB if role["all_memory"] else max(role["memory_mib"], for_cpus)

    return {
        "nodes": total(lambda role: 1),
        "tasks": total(lambda role: role["tasks"]),
        "cpus": total(cpus),
        "memory_mib": total(memory),
        "gpus": total(lambda role: node_gpus if role["all_gpus"] else role["gpus"]),
        "time_limit_s": spec["time_limit_s"],
    }


def test_each_header_that_slurm_takes_asks_for_the_same(tmp_path):
    headers = read_headers()
    slurm, node_gpus = cluster_for(list(headers.values()))
    differences, compared = [], 0
    with slurm:
        for name, lines in headers.items():
            if (expected := from_slurm(slurm, lines)) is None:
                continue
            compared += 1
            if (actual := from_muster(lines, node_gpus, tmp_path)) != expected:
                differences.append(f"{name}\n  Slurm:  {expected}\n  Muster: {actual}\n  {lines}")
    print(f"compared {compared} of {len(headers)}")
    assert not differences, "\n".join(differences)
    assert compared > 0.9 * len(headers)
