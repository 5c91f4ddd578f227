"""The program of the jobs of `muster node test`. It needs only PyTorch.

`devices` tests one node's GPUs, and `links` the network between the nodes of a gang. Each measurement is
printed as MARK and a NodeTest.Measurement in JSON. Each is made in a child process, so that a GPU or a link
that crashes or hangs costs only its own result.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist

MARK = "measured:"
NODE = os.environ["MUSTER_NODE"]
GPUS = [uuid for uuid in os.environ.get("MUSTER_GPU_UUIDS", "").split(",") if uuid]
ON_CPU = not GPUS or "simulated" in GPUS[0]
CHUNK_BYTES = 256 << 20
DEVICE_SECONDS = 180
LINK_SECONDS = 60

Measurement = dict[str, Any]
# Returns a speed, and raises if something is wrong.
Test = Callable[[], float]


def report(measurement: Measurement) -> None:
    os.write(1, f"\n{MARK} {json.dumps({'node': NODE, **measurement})}\n".encode())


def measure_at_once(tests: list[tuple[Measurement, Test]], seconds: float) -> None:
    def run(test: Test, pipe: Connection) -> None:
        try:
            pipe.send({"speed": test()})
        except Exception as error:
            pipe.send({"error": (str(error).strip() or repr(error)).splitlines()[0][:300]})

    children = []
    for measurement, test in tests:
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=run, args=(test, writer))
        child.start()
        writer.close()
        children.append((measurement, child, reader))
    deadline = time.monotonic() + seconds
    for measurement, child, reader in children:
        try:
            answered = reader.poll(max(deadline - time.monotonic(), 0))
            outcome = reader.recv() if answered else {"error": f"it did not finish in {seconds:.0f} s"}
        except EOFError:
            outcome = {"error": "the process that tested it crashed"}
        report({**measurement, **outcome})
        # The other end of a link may still need this one.
        child.join(5 if "speed" in outcome else 0)
        child.kill()


def device_of(index: int) -> torch.device:
    if ON_CPU:
        return torch.device("cpu")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def pattern(size: int, key: int, device: torch.device) -> torch.Tensor:
    """`size` bytes, in which every bit of a word varies."""
    return torch.arange(size // 4, dtype=torch.int32, device=device) * 1640531527 ^ key


def best_seconds(work: Callable[[], object], devices: list[torch.device], repeats: int) -> float:
    """The shortest time that `work` takes."""

    def now() -> float:
        for device in devices:
            if device.type == "cuda":
                torch.cuda.synchronize(device)
        return time.perf_counter()

    times = []
    for _ in range(repeats):
        start = now()
        work()
        times.append(now() - start)
    return min(times)


def test_memory(device: torch.device) -> None:
    size = 1 << 20 if ON_CPU else CHUNK_BYTES
    # Six chunks are left for the comparison's own tensors.
    count = 4 if ON_CPU else int(torch.cuda.mem_get_info(device)[0] * 0.9) // size - 6
    chunks = [torch.empty(size // 4, dtype=torch.int32, device=device) for _ in range(count)]
    for flip in (0, -1):
        for key, chunk in enumerate(chunks):
            chunk.copy_(pattern(size, key ^ flip, device))
        for key, chunk in enumerate(chunks):
            if not torch.equal(chunk, pattern(size, key ^ flip, device)):
                raise RuntimeError("its memory does not keep what is written to it")


def test_gpu(index: int) -> float:
    """Returns TFLOPS. The numbers are small integers, so that even half precision must be exact."""
    device = device_of(index)
    if not ON_CPU and not torch.version.hip:
        # Older releases of PyTorch do not give the UUID.
        uuid = str(getattr(torch.cuda.get_device_properties(index), "uuid", ""))
        if not GPUS[index].endswith(uuid):
            raise RuntimeError(f"CUDA gives a job GPU-{uuid} in its place")
    test_memory(device)
    side, kind, seconds = (256, torch.float32, 0.2) if ON_CPU else (4096, torch.float16, 10)
    left, right = (torch.randint(-2, 3, (side, side)).double() for _ in range(2))
    a, b = left.to(device, kind), right.to(device, kind)
    first = a @ b
    probe = torch.randint(1, 1 << 20, (side,)).double()
    is_right = torch.equal(first.cpu().double() @ probe, left @ (right @ probe))
    times: list[float] = []
    products: list[torch.Tensor] = []
    end = time.monotonic() + seconds
    while is_right and (not times or time.monotonic() < end):
        times.append(best_seconds(lambda: products.extend(a @ b for _ in range(16)), [device], 1))
        is_right = all(torch.equal(product, first) for product in products)
        products.clear()
    if not is_right:
        raise RuntimeError("it multiplies matrices wrongly")
    # The speed that it keeps up once it is warm.
    late = sorted(times[len(times) // 2 :])
    return 16 * 2 * side**3 / late[len(late) // 2] / 1e12


def test_copy(source: int, target: int) -> float:
    """Returns GB/s."""
    devices = [device_of(source), device_of(target)]
    size = 1 << 20 if ON_CPU else CHUNK_BYTES
    sent = pattern(size, source, devices[0])
    received = torch.zeros_like(sent, device=devices[1])
    seconds = best_seconds(lambda: received.copy_(sent), devices, 5)
    if not torch.equal(received, pattern(size, source, devices[1])):
        raise RuntimeError("what arrives is not what was sent")
    return size / seconds / 1e9


def test_devices() -> None:
    measure_at_once(
        [({"test": "gpu", "gpu": uuid}, partial(test_gpu, at)) for at, uuid in enumerate(GPUS)],
        DEVICE_SECONDS,
    )
    for source, from_gpu in enumerate(GPUS):
        for target, gpu in enumerate(GPUS):
            if source != target:
                copy = {"test": "copy", "gpu": gpu, "from_node": NODE, "from_gpu": from_gpu}
                measure_at_once([(copy, partial(test_copy, source, target))], LINK_SECONDS)


def connect(serves: bool = False) -> dist.Store:
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    return dist.TCPStore(address, port, None, serves, timedelta(seconds=LINK_SECONDS), wait_for_workers=False)


def test_link(name: str, side: int, rail: int) -> float:
    """Sends both ways, and returns the GB/s at which this side receives."""
    device = device_of(rail)
    dist.init_process_group(
        "gloo" if ON_CPU else "nccl",
        store=dist.PrefixStore(name, connect()),
        rank=side,
        world_size=2,
        timeout=timedelta(seconds=LINK_SECONDS / 2),
    )

    def together(seconds: float) -> float:
        """The longer of both sides' times."""
        shared = torch.tensor([seconds], device=device)
        dist.all_reduce(shared, dist.ReduceOp.MAX)
        return float(shared)

    def send(data: torch.Tensor, sender: int) -> None:
        dist.broadcast(data, sender)
        # A sender is otherwise done when the data is in a buffer.
        together(0)

    together(0)
    speed, is_intact = 0.0, True
    for sender in (0, 1):
        size, seconds = 1 << 16, 0.0
        while size < CHUNK_BYTES and seconds < 0.05:
            size *= 4
            data = pattern(size, sender, device) * int(side == sender)
            seconds = together(best_seconds(partial(send, data, sender), [device], 3))
            is_intact &= torch.equal(data, pattern(size, sender, device))
        if side != sender:
            speed = size / seconds / 1e9
    if not is_intact:
        raise RuntimeError("what arrives is not what was sent")
    return speed


def partners(me: int, count: int) -> Iterator[int]:
    """One for each round, so that all pairs meet. In one round, `me` is its own partner, and rests."""
    return ((turn - me) % count for turn in range(count))


def test_links(nodes: list[str]) -> None:
    """`nodes` are the gang's. Those that cannot reach the first rank say so, and the others go on."""
    rank, size = int(os.environ["MUSTER_NODE_RANK"]), int(os.environ["MUSTER_NUM_NODES"])
    try:
        store = connect(serves=rank == 0)
    except RuntimeError:
        report({"test": "rendezvous", "error": "they cannot connect"})
        return
    store.set(f"at/{NODE}", json.dumps(GPUS))
    if rank == 0:
        deadline = time.monotonic() + LINK_SECONDS
        while len(there := [node for node in nodes if store.check([f"at/{node}"])]) < size:
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)
        store.set("present", json.dumps({node: json.loads(store.get(f"at/{node}")) for node in there}))
    store.set_timeout(timedelta(seconds=4 * LINK_SECONDS))
    present = json.loads(store.get("present"))
    names = list(present)
    if NODE not in present:
        report({"test": "rendezvous", "error": "it connected too late"})
        return
    me = names.index(NODE)
    rails = 1 if ON_CPU else len(GPUS)
    for turn, other in enumerate(partners(me, len(names))):
        tests: list[tuple[Measurement, Test]] = []
        for rail in range(rails if other != me else 0):
            link = {"test": "link", "from_node": names[other]}
            if not ON_CPU:
                link.update(gpu=GPUS[rail], from_gpu=present[names[other]][rail])
            tests.append((link, partial(test_link, f"{turn}/{min(me, other)}/{rail}", int(me > other), rail)))
        measure_at_once(tests, LINK_SECONDS)
        # Without this wait, a node would give up on a partner that is still held up by a bad link.
        if store.add(f"arrived/{turn}", 1) == len(names):
            store.set(f"over/{turn}", "")
        store.wait([f"over/{turn}"])
    # The first rank has the store, and so leaves last.
    store.set(f"left/{NODE}", "")
    if rank == 0:
        store.wait([f"left/{node}" for node in names])


if __name__ == "__main__":
    # A pool of threads does not survive a fork.
    torch.set_num_threads(1)
    if sys.argv[1] == "devices":
        test_devices()
    else:
        test_links(sys.argv[2:])
