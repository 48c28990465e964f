"""Runs a batch on this machine. The batch holds one place in the queue at a time, so others get their turn."""

from __future__ import annotations

import contextlib
import queue
import threading
import time

from accelprobe._util import outliving, warn
from accelprobe.allocation.allocator import Allocator
from accelprobe.allocation.capacity import largest_size
from accelprobe.allocation.queueing import Waiter
from accelprobe.batching.execution import GRACE_SECONDS, Execution, Outcome, Submission, send
from accelprobe.batching.progress import INTERRUPTED, Progress
from accelprobe.model import AcceleratorError, ReservationTimeout
from accelprobe.sources.choosing import open_source
from accelprobe.system import supervisor

STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


class _Stopped(BaseException):
    """Leaves the queue when a signal has come."""


class LocalBatch:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._options, self._storage = progress, progress.options, progress.storage
        self._running: set[Execution] = set()
        self._finished: queue.SimpleQueue[tuple[Execution, Outcome]] = queue.SimpleQueue()
        self._suspension = supervisor.Suspension(lambda name: send(name, self._running))
        self._signals = 0
        self._has_begun = False

    def run(self) -> None:
        # A signal only sets a flag, so that it cannot fall between a job's start or end and the note of it.
        with supervisor.handling(STOP_SIGNALS, self._count_signal), supervisor.keeping_exit_statuses():
            try:
                with (
                    self._suspension.installed(),
                    contextlib.closing(Allocator(open_source(), self._options.request)) as allocator,
                ):
                    self._work(allocator)
            except _Stopped:
                self._progress.stopped_by = INTERRUPTED
            finally:
                self._end_the_rest()

    def _count_signal(self, *_: object) -> None:
        self._signals += 1

    def _work(self, allocator: Allocator) -> None:
        """Whatever goes wrong in starting jobs, those that are running are seen to their end."""
        try:
            self._start_all(allocator)
        except Exception as error:
            if not self._has_begun and not isinstance(error, AcceleratorError):
                raise
            self._progress.stop(error, len(self._running))
        while self._running:
            self._pause(0.1)

    def _start_all(self, allocator: Allocator) -> None:
        progress, request = self._progress, self._options.request
        capacities = allocator.candidates(request, allocator.look()[1])
        progress.packing.largest_mib, progress.packing.devices = largest_size(capacities, request.gpus), len(capacities)
        if warning := allocator.split_ledger_warning():
            warn(warning)
        while progress.pending or self._running:
            ready = progress.pending and len(self._running) < progress.most_at_once()
            self._pause(0 if ready else 0.1)
            if ready and not self._start(allocator, progress.pending[0]):
                self._pause(0.25)

    def _sized(self, submission: Submission) -> Submission:
        for execution in self._running if submission.is_auto else ():
            self._progress.packing.see(execution.submission, execution.own_peak())
        return self._progress.packing.sized(submission)

    def _start(self, allocator: Allocator, pending: Submission) -> bool:
        submission = self._sized(pending)
        options, name = self._options, self._options.name or submission.job.program
        request = options.request._replace(memory_mib=submission.memory_mib)
        behind_ourselves = bool(self._running)
        try:
            waiter = Waiter(allocator, request, name, None, self._pause, quiet=behind_ourselves)
            hold = waiter.acquire(options.timeout)
        except ReservationTimeout:
            if not behind_ourselves:
                raise
            return False
        handed: queue.SimpleQueue[Execution | None] = queue.SimpleQueue()
        execution = None
        try:
            if self._storage.can_take_a_job():
                # The thread comes first: a job must not start if nobody can wait for it.
                threading.Thread(target=self._await, args=(handed,), daemon=True).start()
                recording = options.recording(self._storage.new_record(submission), name, submission.job)
                execution = Execution(submission, hold, self._storage.log_of(submission), recording)
                self._progress.pending.remove(pending)
                self._running.add(execution)
                self._has_begun = True
        finally:
            handed.put(execution)
            if not execution:
                hold.lease.close()
        return bool(execution)

    def _await(self, handed: queue.SimpleQueue[Execution | None]) -> None:
        if execution := handed.get():
            self._finished.put((execution, execution.wait(self._options.job_timeout)))

    def _pause(self, seconds: float) -> None:
        self._collect(seconds)
        self._suspension.obey()
        if self._signals:
            raise _Stopped

    def _collect(self, seconds: float) -> None:
        """Returns early when a job ends."""
        try:
            while True:
                execution, outcome = self._finished.get(timeout=seconds) if seconds else self._finished.get_nowait()
                self._running.discard(execution)
                with outliving(f"noting the end of {execution.submission.job.label}"):
                    self._progress.note(execution.submission, outcome)
                seconds = 0
        except queue.Empty:
            return

    def _end_the_rest(self) -> None:
        """Politely at first; at once after a second Ctrl-C."""
        for name in ("SIGTERM", "SIGKILL"):
            send(name, self._running)
            deadline = time.monotonic() + GRACE_SECONDS
            while self._running and time.monotonic() < deadline and (name == "SIGKILL" or self._signals < 2):
                self._collect(0.05)
