"""Has PyTorch's DDP sum its gradients through a job's reducers.

It needs nothing of the SDK, so a copy of this file does as well. trainer/reducer/wire.h has the protocol.
"""

# No postponed annotations here: DDP compares a hook's with the classes themselves.
import ctypes
import hmac
import os
import selectors
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_MAGIC = b"MRD1"
_FRAME = struct.Struct("<II")
_ERROR = 1
_TYPES = {"torch.float32": 0, "torch.bfloat16": 1, "torch.float16": 2}
# A reducer knows who is late, so its word gets time to arrive.
_LEEWAY_S = 3
# To run further ahead of the sums would only fill the links' queues.
_MOST_AHEAD_BYTES = 128 << 10


class ReducerError(RuntimeError):
    """A reducer or another worker has gone, is late, or sums something else."""


class _Link:
    def __init__(self, address: str, rank: int, workers: int, timeout_s: float) -> None:
        self.address = address
        self.patience_s = timeout_s + _LEEWAY_S
        self.socket = self._connect(time.monotonic() + timeout_s)
        self.unsent: list[memoryview] = []
        self.unreceived = memoryview(b"")
        self._frame_left = 0
        challenge = self._read(20)
        if not challenge.startswith(_MAGIC):
            raise self.error("speaks another protocol")
        numbers = struct.pack("<III", rank, workers, round(1000 * timeout_s))
        key = os.environ["MUSTER_JOB_TOKEN"].encode()
        self.socket.sendall(numbers + hmac.digest(key, challenge[4:] + numbers, "sha256"))
        self._read_frame()

    def error(self, what: str) -> ReducerError:
        return ReducerError(f"the reducer at {self.address} {what}")

    def _connect(self, deadline: float) -> socket.socket:
        host, _, port = self.address.rpartition(":")
        while True:
            try:
                link = socket.create_connection((host.strip("[]"), int(port)), self.patience_s)
            except OSError as error:
                if time.monotonic() >= deadline:
                    raise self.error(f"cannot be reached: {error}") from None
                time.sleep(0.02)
                continue
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return link

    def _receive_into(self, room: memoryview) -> int:
        try:
            count = self.socket.recv_into(room)
        except socket.timeout:
            raise self.error("does not answer") from None
        except OSError:
            count = 0
        if count == 0:
            raise self.error("has gone")
        return count

    def _read(self, count: int) -> bytes:
        whole = bytearray(count)
        room = memoryview(whole)
        while room:
            room = room[self._receive_into(room) :]
        return bytes(whole)

    def _read_frame(self) -> int:
        kind, size = _FRAME.unpack(self._read(_FRAME.size))
        if kind == _ERROR:
            raise self.error("says: " + self._read(min(size, 4096)).decode(errors="replace"))
        return int(size)

    def receive_some(self) -> None:
        if self._frame_left == 0:
            self._frame_left = self._read_frame()
            return
        count = self._receive_into(self.unreceived[: self._frame_left])
        self._frame_left -= count
        self.unreceived = self.unreceived[count:]

    def send_some(self) -> None:
        try:
            self.unsent[0] = self.unsent[0][self.socket.send(self.unsent[0][: self._room()]) :]
        except OSError:
            # Reading finds out why.
            self.unsent.clear()
        self.unsent = [part for part in self.unsent if part]

    def _room(self) -> int:
        return _MOST_AHEAD_BYTES - len(self.unreceived) + sum(map(len, self.unsent))

    def interest(self) -> int:
        return selectors.EVENT_WRITE * bool(self.unsent and self._room()) | selectors.EVENT_READ * bool(
            self.unreceived
        )


class Reducers:
    """The connections of one worker. All workers must sum the same tensors in the same order."""

    def __init__(self, rank: int, workers: int, timeout: float = 600) -> None:
        self._links = [
            _Link(address, rank, workers, timeout) for address in os.environ["MUSTER_REDUCERS"].split(",")
        ]
        self._sequence = 0
        self._failure: Exception | None = None

    def sum(self, tensor: Any) -> None:  # noqa: ANN401
        """In place, for a contiguous tensor on the CPU. After an error, every call raises it."""
        if str(tensor.dtype) not in _TYPES or not tensor.is_cpu or not tensor.is_contiguous():
            raise ValueError("reducers sum contiguous tensors of fp32, bf16 or fp16 on the CPU")
        if self._failure:
            raise self._failure
        count, size, parts = tensor.numel(), tensor.element_size(), len(self._links)
        data = memoryview((ctypes.c_char * (count * size)).from_address(tensor.data_ptr())).cast("B")
        for at, link in enumerate(self._links):
            begin, end = count * at // parts, count * (at + 1) // parts
            request = struct.pack("<QQII", count, end - begin, _TYPES[str(tensor.dtype)], self._sequence)
            # A part's sum comes only after that part has been sent, so it can take its place.
            link.unreceived = data[begin * size : end * size]
            link.unsent = [memoryview(request), link.unreceived]
        self._sequence = (self._sequence + 1) % 2**32
        try:
            self._exchange()
        except ReducerError as error:
            self._failure = error
            raise

    def _exchange(self) -> None:
        while busy := [link for link in self._links if link.interest()]:
            with selectors.PollSelector() as selector:
                for link in busy:
                    selector.register(link.socket, link.interest(), link)
                ready = selector.select(busy[0].patience_s)
            if not ready:
                raise busy[0].error("does not answer")
            for key, events in ready:
                if events & selectors.EVENT_READ:
                    key.data.receive_some()
                if events & selectors.EVENT_WRITE:
                    key.data.send_some()


def use_reducers(model: Any, *, dtype: Any = None, timeout: float = 600) -> bool:  # noqa: ANN401
    """Call it on every rank, with one DistributedDataParallel. False if the job has no reducers.

    With a `dtype` of torch.bfloat16 or torch.float16, gradients travel as that. `timeout` is in seconds.
    """
    if not os.environ.get("MUSTER_REDUCERS"):
        return False
    import torch

    workers = model.process_group.size()
    reducers = Reducers(model.process_group.rank(), workers, timeout)
    thread = ThreadPoolExecutor(1, "muster-reducers")

    def sum_from_gpu(gradients: Any, filled: Any) -> None:  # noqa: ANN401
        """With a stream of their own and pinned memory, the copies do not queue behind the backward pass."""
        side = torch.cuda.Stream(gradients.device)
        side.wait_event(filled)
        with torch.cuda.stream(side):
            host = torch.empty(gradients.shape, dtype=dtype or gradients.dtype, pin_memory=True)
            reducers.sum(host.copy_(gradients.to(host.dtype)))
            gradients.copy_(host.to(gradients.device))
        side.synchronize()

    def average(gradients: Any, filled: Any, future: Any) -> None:  # noqa: ANN401
        try:
            if filled:
                sum_from_gpu(gradients, filled)
            else:
                host = gradients.to(dtype or gradients.dtype)
                reducers.sum(host)
                gradients.copy_(host)
            future.set_result(gradients)
        except Exception as error:
            future.set_exception(error)

    def hook(state: None, bucket: torch.distributed.GradBucket) -> torch.futures.Future[torch.Tensor]:
        # Dividing first keeps fp16 from overflowing.
        gradients = bucket.buffer().div_(workers)
        filled = torch.cuda.current_stream(gradients.device).record_event() if gradients.is_cuda else None
        future = torch.futures.Future(devices=[gradients.device] if gradients.is_cuda else None)
        thread.submit(average, gradients, filled, future)
        # DDP hears of an exception only if a callback raises it.
        return future.then(lambda done: done.wait())

    model.register_comm_hook(None, hook)
    return True
