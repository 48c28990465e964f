"""Runs a batch on a Dask cluster. Dask places the jobs, and each reserves on its worker's machine."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from dataclasses import replace
from typing import Any, NamedTuple

from accelprobe import files
from accelprobe.allocation.batching.execution import Execution, Order
from accelprobe.allocation.batching.joblog import Attempt
from accelprobe.allocation.batching.local import INTERRUPTED, STOP_SIGNALS
from accelprobe.allocation.batching.progress import Options, Progress
from accelprobe.allocation.floor import Floor
from accelprobe.allocation.queueing import Waiter
from accelprobe.allocation.request import Request
from accelprobe.allocation.reserving import Reservation
from accelprobe.allocation.rooms import largest_size
from accelprobe.errors import AcceleratorError, InputError, ReservationTimeout, import_extra
from accelprobe.logs import warn
from accelprobe.usage import signals, task

_CONNECT_SECONDS = 15
_TURN_SECONDS = 1.0  # how long a job waits on one machine before Dask may try another
_SURVEY_SECONDS = 2.0
_LOG_LIMIT = 16 << 20
# On a worker: the jobs that run there, by batch.
_executions: dict[Execution, str] = {}
_stopped: set[str] = set()


class _Returned(NamedTuple):
    attempt: Attempt
    log: bytes
    record: bytes | None


class ClusterBatch:
    def __init__(self, progress: Progress, cluster: Any) -> None:
        self._progress, self._options, self._cluster = progress, progress.options, cluster
        self._distributed = import_extra("distributed", "dask[distributed]")
        self._id = os.urandom(6).hex()
        self._offers: dict[str, int | str] = {}  # by worker: its largest size, or why it has none
        self._submitted: dict[Any, Order] = {}
        self._stopping = threading.Event()

    def run(self) -> None:
        client = self._cluster
        if isinstance(client, str):
            try:
                client = self._distributed.Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"cannot reach a Dask scheduler at {self._cluster}: {error}") from None
        try:
            with signals.handling(STOP_SIGNALS, lambda *_: self._stopping.set()):
                self._work(client)
        except OSError as error:
            self._progress.stopped_by = f"the Dask scheduler was lost: {error}"
        finally:
            if self._submitted and client.status == "running":
                client.cancel(list(self._submitted))
                client.run(_stop, self._id, on_error="ignore")
            if client is not self._cluster:
                client.close()

    def _work(self, client: Any) -> None:
        progress, surveyed, last_news = self._progress, 0.0, time.monotonic()
        while (progress.pending or self._submitted) and not progress.stopped_by:
            if time.monotonic() - surveyed > _SURVEY_SECONDS:
                self._survey(client, first=not surveyed)
                surveyed = time.monotonic()
            sizes = {worker: size for worker, size in self._offers.items() if isinstance(size, int)}
            if self._offers and not sizes and not self._submitted:
                progress.stopped_by = f"no worker can run these jobs: {next(iter(self._offers.values()))}"
            while sizes and progress.pending and len(self._submitted) < self._options.at_once:
                self._submit(client, progress.pending.popleft(), sizes)
            self._stopping.wait(0.05)
            for future in [future for future in self._submitted if future.done()]:
                self._take(future, max(sizes.values(), default=0))
            timeout = self._options.timeout
            if self._submitted:
                last_news = time.monotonic()
            elif timeout is not None and not sizes and time.monotonic() - last_news > timeout:
                progress.stopped_by = f"no worker joined within {timeout:g} s"
            if self._stopping.is_set():
                progress.stopped_by = INTERRUPTED

    def _survey(self, client: Any, first: bool) -> None:
        """Workers come and go, as under dask-jobqueue."""
        if client.status != "running":
            raise OSError(f"the connection is {client.status}")
        workers = list(client.nthreads())
        if first and not workers:
            warn("waiting for a Dask worker")
        if new := [worker for worker in workers if worker not in self._offers]:
            answers = client.run(_offer, self._options.request, workers=new, on_error="return")
            self._offers.update({name: size if isinstance(size, int) else str(size) for name, size in answers.items()})
        self._offers = {worker: offer for worker, offer in self._offers.items() if worker in workers}

    def _submit(self, client: Any, order: Order, sizes: dict[str, int]) -> None:
        able = [worker for worker, size in sizes.items() if size >= (order.memory_mib or 0)]
        # A preference only, so that the job can move when those workers are lost.
        place = {"workers": able, "allow_other_workers": True} if len(able) < len(self._offers) else {}
        key = f"accelprobe-{self._id}-{order.job.key}-{order.attempt}"
        future = client.submit(_execute, self._id, order, self._options, os.getcwd(), key=key, **place)
        self._submitted[future] = order

    def _take(self, future: Any, largest_mib: int) -> None:
        order = self._submitted.pop(future)
        log, record = self._progress.log_of(order), self._progress.record_of(order)
        try:
            returned = future.result(timeout=_CONNECT_SECONDS)
        except TimeoutError:  # its worker was lost with the result, and Dask runs it again
            self._submitted[future] = order
            return
        except Exception as error:
            failed = Attempt(order.job.key, order.job.text, order.attempt, 1, time.time())
            returned = _Returned(failed, f"accelprobe: {type(error).__name__}: {error}\n".encode(), None)
        with open(log, "ab") as output:
            output.write(returned.log)
        if record and returned.record:
            files.write_file(record, returned.record)
        self._progress.note(order, replace(returned.attempt, log=log), largest_mib)


def _offer(request: Request) -> int | str:
    """On a worker."""
    with Floor(request) as floor:
        try:
            rooms = floor.candidates(request, floor.look()[1].rooms)
        except AcceleratorError as error:
            return str(error)
    return max(largest_size(rooms, request.gpus), request.memory_mib or 0)


def _execute(batch: str, order: Order, options: Options, cwd: str) -> _Returned:
    """On a worker."""
    from distributed import Reschedule, secede

    name, request = options.name or order.job.program, options.request._replace(memory_mib=order.memory_mib)
    try:
        with Floor(request) as floor:
            waiter = Waiter(floor, request, f"{name} {order.job.label}", None, quiet=True)
            reservation = Reservation(floor.inventory, *waiter.acquire(_TURN_SECONDS))
    except AcceleratorError as error:
        time.sleep(0 if isinstance(error, ReservationTimeout) else _TURN_SECONDS)
        raise Reschedule from None
    secede()  # the GPUs limit how many jobs run, not the worker's threads
    with reservation, tempfile.TemporaryDirectory(prefix="accelprobe-") as folder:
        log, record = os.path.join(folder, "log"), os.path.join(folder, "record.json")
        recording = task.Recording(record, name, options.interval) if options.records else None
        execution = Execution(order, reservation, log, recording, cwd if os.path.isdir(cwd) else None)
        _executions[execution] = batch
        try:
            if batch in _stopped:
                execution.end(forcibly=True)
            attempt = execution.wait()
        finally:
            del _executions[execution]
        return _Returned(attempt, _tail(log), _tail(record) if os.path.exists(record) else None)


def _tail(path: str) -> bytes:
    with open(path, "rb") as file:
        file.seek(skipped := max(0, os.path.getsize(path) - _LOG_LIMIT))
        return f"[accelprobe: the first {skipped} bytes are left out]\n".encode() * bool(skipped) + file.read()


def _stop(batch: str) -> None:
    """On a worker."""
    _stopped.add(batch)
    for execution, owner in list(_executions.items()):
        if owner == batch:
            execution.end(forcibly=False)
