"""The reduction server, with the SDK's client."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import BIN, FOREVER, reserved_address
from muster.reducers import ReducerError, Reducers


@pytest.fixture
def addresses():
    with reserved_address() as first, reserved_address() as second:
        yield first, second


@pytest.fixture
def servers(addresses, monkeypatch):
    monkeypatch.setenv("MUSTER_JOB_TOKEN", "ours")
    monkeypatch.setenv("MUSTER_REDUCERS", ",".join(addresses))
    started = [
        subprocess.Popen(
            [BIN / "muster-reducer"], env={"MUSTER_JOB_TOKEN": "ours", "MUSTER_REDUCER_ADDRESS": each}
        )
        for each in addresses
    ]
    yield started
    for server in started:
        server.kill()
        server.wait()


def sum_all(workers, tensors):
    """Returns each worker's error."""
    with ThreadPoolExecutor(len(workers)) as pool:
        return [
            str(each.exception() or "")
            for each in [
                pool.submit(worker.sum, tensor) for worker, tensor in zip(workers, tensors, strict=True)
            ]
        ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_sums_are_taken_in_fp32_and_in_the_order_of_ranks(servers, dtype):
    workers = [Reducers(rank, 3) for rank in (2, 0, 1)]
    for count in [1, 17, 3_000_001]:
        parts = [
            (torch.randn(count) * 10 ** torch.randint(-7, 4, (count,)).float()).to(dtype) for _ in range(3)
        ]
        expected = (parts[1].float() + parts[2].float() + parts[0].float()).to(dtype)
        assert sum_all(workers, parts) == ["", "", ""]
        assert all(torch.equal(part, expected) for part in parts)


def test_workers_that_disagree_are_all_told(servers):
    workers = [Reducers(rank, 2) for rank in range(2)]
    for error in sum_all(workers, [torch.ones(10), torch.ones(12)]):
        assert "rank 0 has 10 values of fp32 in sum 0, and rank 1 has 12" in error


def test_a_dead_worker_a_silent_one_and_a_dead_reducer_are_errors(servers):
    first, second = (Reducers(rank, 2) for rank in range(2))
    for link in second._links:
        link.socket.close()
    with pytest.raises(ReducerError, match="rank 1 has gone"):
        first.sum(torch.ones(10))
    with pytest.raises(ReducerError, match="no word from rank 1 for 1 s"):
        Reducers(0, 2, timeout=1).sum(torch.ones(10))
    alone = Reducers(0, 1)
    servers[1].kill()
    servers[1].wait()
    with pytest.raises(ReducerError, match="has gone"):
        alone.sum(torch.ones(10))


def test_a_stranger_is_refused_and_disturbs_nobody(servers, monkeypatch):
    workers = [Reducers(rank, 2) for rank in range(2)]
    monkeypatch.setenv("MUSTER_JOB_TOKEN", "theirs")
    with pytest.raises(ReducerError, match="not a worker of this job"):
        Reducers(1, 2)
    parts = [torch.ones(5), torch.ones(5)]
    assert sum_all(workers, parts) == ["", ""]
    assert parts[0].tolist() == [2] * 5


def test_the_option_adds_a_service_that_is_no_rank_and_needs_no_files(unshared_cluster):
    user = unshared_cluster(nodes=3)
    user.write("mine", "here")
    lines = user.run("--reducers", 2, sh="echo $WORLD_SIZE $(cat mine) $MUSTER_REDUCERS").stdout.split()[-3:]
    assert (lines[:2], len(lines[2].split(","))) == (["1", "here"], 2)
    replicas = user.json("show", 1)["replicas"]
    assert [each["name"] for each in replicas][1:] == ["reducer-0", "reducer-1"]
    assert len({each["node"] for each in replicas}) == 3
    assert "drop --reducers" in user.run("--reducers", 1, "--runtime", "mpi", sh=FOREVER, status=None).stderr
