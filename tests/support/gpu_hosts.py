"""Helpers for tests of hosts with stand-in GPUs."""

import json
import os
import stat
from pathlib import Path

import pytest
from harness import PROGRAMS, PYTHON

# Shell code that prints the UUIDs of the GPUs that the stand-in for CUDA gives it.
CUDA_SEES = (
    f'{PYTHON} -S -c \'import ctypes as c; seen = c.CDLL("libcuda.so.1").standInVisibleGpus;'
    " seen.restype = c.c_char_p; print(seen().decode().strip())'"
)


def states(user, node):
    return [gpu["state"] for gpu in user.json("gpus", node)]


def node_of(user, name):
    return next(node for node in user.json("nodes") if node["name"] == name)


def need_limit(user, node, limit):
    if limit not in node_of(user, node)["limits"]:
        pytest.skip(f"here, an agent cannot make cgroups that limit {limit}")


def make_device(path, major, minor):
    """No driver here has these numbers, so an open that is allowed finds no device."""
    os.mknod(path, stat.S_IFCHR | 0o666, os.makedev(major, minor))


def python_with_cuda(user):
    path = user.write("cuda-python", f'#!/bin/sh\nexec {PYTHON} {PROGRAMS}/cuda_on_cpu.py "$@"\n')
    path.chmod(0o755)
    return path


def with_own_dev(user, *commands):
    """A prefix for an agent that has a /dev and a /run of its own, after these shell commands."""
    (user.home / "run" / "cdi").mkdir(parents=True, exist_ok=True)
    boot = f"""mount --bind {user.home}/run /run; mkdir -p dev; mount -t tmpfs none dev
        cp -a /dev/[nfrtuz]* dev; mkdir dev/shm; mount --move dev /dev; {"; ".join(commands)}; exec "$@" """
    return ["env", f"--chdir={user.home}", "unshare", "--mount", "sh", "-ec", boot, "-"]


def cdi_spec(devices, **edits):
    """As the container toolkit has written it since 1.19.1, which Podman 4 cannot read."""
    return json.dumps(
        {
            "cdiVersion": "0.7.0",
            "kind": "nvidia.com/gpu",
            "devices": [
                {"name": name, "containerEdits": {"deviceNodes": [node], "additionalGids": [44]}}
                for name, node in devices.items()
            ],
            "containerEdits": edits,
        }
    )


class AmdHost:
    """The files below /sys/class of a host with two sockets, in the format of the amdgpu driver."""

    MODELS = {"MI210": (0x740F, 90010, 64), "MI300X": (0x74A1, 90402, 192)}  # noqa: RUF012
    PARTS = {"SPX": 1, "DPX": 2, "QPX": 4, "CPX": 8}  # noqa: RUF012
    PCIE, XGMI = 2, 11

    def __init__(self, directory: Path, model, hives, mode="SPX"):
        """`hives` has the number of each card's XGMI hive."""
        self.dir = directory
        device_id, target, gib = self.MODELS[model]
        parts = self.PARTS[mode]
        gpus = [(card, part) for card in range(len(hives)) for part in range(parts)]
        self.minors = [128 + 8 * card + part for card, part in gpus]
        for socket in range(2):
            self.node(socket, "properties", cpu_cores_count=32, simd_count=0)
            self.write(f"kfd/kfd/topology/nodes/{socket}/gpu_id", 0)
        for at, (card, part) in enumerate(gpus):
            node = 2 + at
            self.write(f"kfd/kfd/topology/nodes/{node}/gpu_id", 5000 + at)
            self.write(f"drm/renderD{128 + 8 * card}/device/current_compute_partition", mode)
            self.node(
                node,
                "properties",
                cpu_cores_count=0,
                simd_count=1216 // parts,
                gfx_target_version=target,
                vendor_id=0x1002,
                device_id=device_id,
                location_id=(0x10 + card) << 8 | part,
                domain=0,
                drm_render_minor=self.minors[at],
                hive_id=hives[card],
                unique_id=0xF000000000000000 + card,
            )
            self.node(node, "mem_banks/0/properties", heap_type=1, size_in_bytes=(gib << 30) // parts)
            links = [("io_links", self.PCIE, 2 * card // len(hives), 20)]
            for other, (its_card, _) in enumerate(gpus):
                if other != at and hives[its_card] == hives[card]:
                    links.append(("io_links", self.XGMI, 2 + other, 13 if its_card == card else 15))
                elif other != at:
                    links.append(("p2p_links", self.PCIE, 2 + other, 72))
            for number, (kind, medium, to, weight) in enumerate(links):
                self.node(node, f"{kind}/{number}/properties", type=medium, node_to=to, weight=weight)

    def write(self, path, value):
        (self.dir / path).parent.mkdir(parents=True, exist_ok=True)
        (self.dir / path).write_text(f"{value}\n")

    def node(self, number, file, **values):
        text = "\n".join(f"{key} {value}" for key, value in values.items())
        self.write(f"kfd/kfd/topology/nodes/{number}/{file}", text)

    def prefix(self, user):
        renders = (f"mknod -m 666 /dev/dri/renderD{minor} c 226 {minor}" for minor in self.minors)
        return with_own_dev(
            user, f"mount --bind {self.dir} /sys/class", "mkdir /dev/dri", "mknod /dev/kfd c 1 3", *renders
        )
