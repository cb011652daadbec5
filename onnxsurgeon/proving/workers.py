"""Runs one task for each part, side by side: in processes of this machine, or on a Dask cluster."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import psutil

from onnxsurgeon.backends.child import BackendFailure, Job, call, require_extra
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
        import distributed

        listed = list(orders)
        seconds = {artifacts.name: SECONDS.of(artifacts.layout) for _, artifacts, _ in listed}
        dealt = deal([artifacts.name for _, artifacts, _ in listed], seconds, self.count)
        waiting = [deque(listed[at] for at in queue) for queue in dealt]
        running = distributed.as_completed(loop=self._client.loop)
        under_way: dict[Any, tuple[int, int]] = {}  # each future's part and queue

        def start(queue: int) -> None:
            if any(waiting):
                order = waiting[queue].popleft() if waiting[queue] else max(waiting, key=len).pop()
                running.add(future := self._submit(queue, task, *order[1:]))
                under_way[future] = order[0], queue

        for queue in [*range(self.count)] * ORDERS_PER_THREAD:
            start(queue)
        for future in running:
            number, queue = under_way.pop(future)
            try:
                result = future.result()
            except Exception as error:  # the task's own error, or one of Dask's
                raise _failed(number, getattr(error, "message", str(error))) from None
            start(queue)
            yield number, result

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

    home = Path(distributed.get_worker().local_directory, "onnxsurgeon")
    return call(task, home, artifacts, argument.open())


def _failed(part: int, cause: str) -> CannotFix:
    advice = "Compile with a lower --memory." if "memory" in cause else "Mend that and run the command again."
    return CannotFix(f"ezkl failed on part {part}: {cause}.", advice)
