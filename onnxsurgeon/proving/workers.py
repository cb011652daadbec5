"""Runs one task for each part, side by side: in processes of this machine, or on a Dask cluster."""

import itertools
import logging
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

import psutil

from onnxsurgeon.backends.child import BackendFailure, Job, call, require_extra
from onnxsurgeon.backends.system import require_posix
from onnxsurgeon.compiler.constraints.cost import SECONDS
from onnxsurgeon.errors import BadInput, CannotFix
from onnxsurgeon.proving.artifacts import CircuitArtifacts
from onnxsurgeon.proving.queues import deal

A = TypeVar("A")
T = TypeVar("T")
# A function of `tasks`. It takes the worker's folder for keys, the part's template, and an argument of its own.
Task = Callable[[Path, CircuitArtifacts, A], T]
# One call of a task: the part's number, its template, and the task's argument.
Order = tuple[int, CircuitArtifacts, A]

CONNECT_SECONDS = 15
PATIENCE_SECONDS = 120  # A cluster may be without workers for so long.
POLL_SECONDS = 1  # While no part ends, the scheduler is asked for its workers so often.
# The orders that are sent ahead to each thread of a cluster. The weights of the others stay on disk until their turn.
ORDERS_PER_THREAD = 2


def cores() -> int:
    """Return the number of cores that this process may use."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


class Workers(Protocol):
    """A place where tasks run side by side."""

    count: int  # the number of tasks that run at once

    def run(self, task: Task[A, T], orders: Iterable[Order[A]]) -> Iterator[tuple[int, T]]:
        """Run the task for each order, and yield each part's number and result as soon as it is done."""


class LocalWorkers:
    """Child processes of this machine, as many as its cores and its free memory allow. They share `home`."""

    def __init__(self, home: Path, bytes_each: float) -> None:
        self._home = home
        self.count = max(min(cores(), int(psutil.virtual_memory().available // bytes_each)), 1)

    def run(self, task: Task[A, T], orders: Iterable[Order[A]]) -> Iterator[tuple[int, T]]:
        """Yield each part's number and result. A part whose process dies is tried once more."""
        waiting = iter(orders)
        running: dict[Job[T], tuple[Order[A], bool]] = {}  # each job's order, and whether it is a retry
        with ExitStack() as stack:

            def start(order: Order[A], is_retry: bool = False) -> None:
                running[stack.enter_context(Job(task, self._home, *order[1:]))] = order, is_retry

            while True:
                for order in itertools.islice(waiting, self.count - len(running)):
                    start(order)
                if (job := Job.first_to_end(running)) is None:
                    return
                order, is_retry = running.pop(job)
                try:
                    yield order[0], job.result()
                except BackendFailure as failure:
                    if is_retry or job.process.poll() is None:  # only a worker that died gets a second try
                        raise _failed(order[0], failure.message) from None
                    start(order, is_retry=True)


def connect(address: str, stack: ExitStack) -> "ClusterWorkers":
    """Connect to a Dask scheduler until `stack` is closed. TLS is set in Dask's own configuration."""
    require_extra("distributed", "cluster")
    import distributed

    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        advice = "Start one with `dask scheduler`."
        raise BadInput(f"cannot reach a scheduler at {address}: {error}.", advice) from None
    # Sorted, so that every command deals alike, and `prove` finds the keys where `setup` made them.
    threads = sorted(stack.enter_context(client).nthreads().items())
    return ClusterWorkers(client, [worker for worker, count in threads for _ in range(count)])


class ClusterWorkers:
    """The workers of a Dask cluster, with a queue of parts for each of their threads. They see the secret input.

    `owners` holds the address of the worker that each queue is meant for. A cluster that has no workers yet gets
    one queue, for whichever worker comes.
    """

    def __init__(self, client: Any, owners: list[str]) -> None:
        self._client = client
        self._owners = owners
        self._sent_artifacts: dict[str, Any] = {}  # Dask's future for each template, by its name
        self.count = max(len(owners), 1)

    def run(self, task: Task[A, T], orders: Iterable[Order[A]]) -> Iterator[tuple[int, T]]:
        """Yield each part's number and result. A thread whose queue is empty takes from the end of the longest."""
        listed = list(orders)
        seconds = {artifacts.name: SECONDS.of(artifacts.layout) for _, artifacts, _ in listed}
        dealt = deal([artifacts.name for _, artifacts, _ in listed], seconds, self.count)
        waiting = [deque(listed[at] for at in queue) for queue in dealt]
        ended: SimpleQueue[Any] = SimpleQueue()
        under_way: dict[Any, tuple[int, int]] = {}  # each future's part and queue

        def start(queue: int) -> None:
            if any(waiting):
                order = waiting[queue].popleft() if waiting[queue] else max(waiting, key=len).pop()
                future = self._submit(queue, task, *order[1:])
                under_way[future] = order[0], queue
                future.add_done_callback(ended.put)

        for queue in [*range(self.count)] * ORDERS_PER_THREAD:
            start(queue)
        while under_way:
            number, queue = under_way.pop(future := self._next(ended))
            try:
                result = future.result()
            except Exception as error:  # the task's own error, or one of Dask's
                raise _failed(number, getattr(error, "message", str(error))) from None
            start(queue)
            yield number, result

    def _next(self, ended: SimpleQueue[Any]) -> Any:
        """Wait for the next future that ends. Warn when the cluster has no workers, and give up if none comes."""
        deadline = None
        while True:
            with suppress(Empty):
                return ended.get(timeout=POLL_SECONDS)
            if self._has_workers():
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + PATIENCE_SECONDS
                notice = "the cluster has no workers; waiting up to %d seconds for one"
                logging.getLogger(__name__).warning(notice, PATIENCE_SECONDS)
            elif time.monotonic() > deadline:
                raise BadInput(
                    f"the cluster has had no workers for {PATIENCE_SECONDS} seconds.",
                    "Start some with `dask worker`, and run the command again.",
                )

    def _has_workers(self) -> bool:
        with suppress(OSError):  # The scheduler is gone, and Dask is about to cancel the futures.
            return self._client.status == "running" and bool(self._client.nthreads())
        return False

    def _submit(self, queue: int, task: Task[A, T], artifacts: CircuitArtifacts, argument: A) -> Any:
        """Submit a task for the queue's owner. Dask moves it if another worker is idle, or if the owner dies."""
        wish = {"workers": [self._owners[queue]], "allow_other_workers": True} if self._owners else {}
        submit = partial(self._client.submit, pure=False, **wish)
        # The artifacts are sent once, as a task. The scheduler can run that again, which it cannot for scattered data.
        if artifacts.name not in self._sent_artifacts:
            self._sent_artifacts[artifacts.name] = submit(_Sealed(artifacts).open)
        return submit(_on_a_worker, task, self._sent_artifacts[artifacts.name], _Sealed(argument), retries=1)


class _Sealed:
    """Keeps Dask from searching a value for tasks, and from showing a secret in its logs."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


def _on_a_worker(task: Task[A, T], artifacts: CircuitArtifacts, argument: _Sealed) -> T:
    """Run the task in a child process, since ezkl would keep the worker from answering the scheduler."""
    import distributed

    home = lasting_home(Path(distributed.get_worker().local_directory))
    return call(task, home, artifacts, argument.open())


def lasting_home(local_directory: Path) -> Path:
    """Return the folder for a worker's keys. It lies beside the worker's own, which Dask deletes at each restart.

    The workers of one machine share it. Its name can be foreseen, so it is refused if another user can write to it.
    """
    require_posix()
    home = local_directory.with_name(f"onnxsurgeon-{os.getuid()}")
    home.mkdir(mode=0o700, exist_ok=True)
    status = home.lstat()
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise BadInput(f"other users can write to {home}, so give the worker another --local-directory")
    return home


def _failed(part: int, cause: str) -> CannotFix:
    advice = "Compile with a lower --memory." if "memory" in cause else "Mend that and run the command again."
    return CannotFix(f"ezkl failed on part {part}: {cause}.", advice)
