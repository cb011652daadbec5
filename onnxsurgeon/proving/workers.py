"""Runs one task per part side by side: in processes of this machine, or on a Dask cluster."""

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
from onnxsurgeon.proving.queues import lanes

A = TypeVar("A")
T = TypeVar("T")
Task = Callable[[Path, CircuitArtifacts, A], T]
Order = tuple[int, CircuitArtifacts, A]  # a part's number, its template, and the task's argument

CONNECT_SECONDS = 15
ORDERS_PER_THREAD = 2  # under way at once, so that the weights stay on disk until their turn


def cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


class Workers(Protocol):
    @property
    def count(self) -> int: ...

    def run(self, task: Task[A, T], orders: Iterable[Order[A]]) -> Iterator[tuple[int, T]]:
        """Each part's number and result, as it comes."""


class LocalWorkers:
    """As many as there are cores and free memory for."""

    def __init__(self, home: Path, bytes_each: float) -> None:
        self._home = home
        self.count = max(min(cores(), int(psutil.virtual_memory().available // bytes_each)), 1)

    def run(self, task: Task[A, T], orders: Iterable[Order[A]]) -> Iterator[tuple[int, T]]:
        waiting, running = iter(orders), dict[Job[T], tuple[Order[A], bool]]()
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
                        raise failed(order[0], failure.message) from None
                    start(order, is_retry=True)


class ClusterWorkers:
    """Dask hands a dead worker's tasks to another. TLS is set in Dask's own configuration."""

    def __init__(self, address: str, stack: ExitStack) -> None:
        require_extra("distributed", "cluster")
        import distributed

        try:
            self._client = stack.enter_context(
                distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
            )
        except (OSError, ValueError, TypeError) as error:
            raise BadInput(
                f"cannot reach a scheduler at {address}: {error}.", "Start one with `dask scheduler`."
            ) from None
        # In one order for every command, so that `prove` finds the keys where `setup` made them.
        threads = sorted(self._client.nthreads().items())
        self._homes = [[address] for address, count in threads for _ in range(count)] or [[]]
        self._kits: dict[str, Any] = {}
        self.count = len(self._homes)

    def run(self, task: Task[A, T], orders: Iterable[Order[A]]) -> Iterator[tuple[int, T]]:
        import distributed

        listed = list(orders)
        seconds = {artifacts.name: SECONDS.of(artifacts.layout) for _, artifacts, _ in listed}
        dealt = lanes([artifacts.name for _, artifacts, _ in listed], seconds, self.count)
        waiting = [deque(listed[at] for at in lane) for lane in dealt]
        running, under_way = distributed.as_completed(loop=self._client.loop), dict[Any, tuple[int, int]]()

        def start(lane: int) -> None:
            if any(waiting):
                number, artifacts, argument = (
                    waiting[lane].popleft() if waiting[lane] else max(waiting, key=len).pop()
                )
                running.add(future := self._submit(self._homes[lane], task, artifacts, argument))
                under_way[future] = number, lane

        for lane in [*range(self.count)] * ORDERS_PER_THREAD:
            start(lane)
        for future in running:
            number, lane = under_way.pop(future)
            try:
                result = future.result()
            except Exception as error:  # of the worker's, or one of Dask's own
                raise failed(number, getattr(error, "message", str(error))) from None
            start(lane)
            yield number, result

    def _submit(self, home: list[str], task: Task[A, T], artifacts: CircuitArtifacts, argument: A) -> Any:
        """The home is a wish. Dask gives the task to another worker if that one is idle, or this one dead."""
        wish = {"workers": home, "allow_other_workers": True} if home else {}
        submit = partial(self._client.submit, pure=False, **wish)
        if (
            artifacts.name not in self._kits
        ):  # as a task, which the scheduler can run again, unlike scattered data
            self._kits[artifacts.name] = submit(_Sealed(artifacts).open)
        return submit(_on_a_worker, task, self._kits[artifacts.name], _Sealed(argument), retries=1)


class _Sealed:
    """Keeps Dask from searching a value for tasks, and from showing a secret in its logs."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


def _on_a_worker(task: Task[A, T], artifacts: CircuitArtifacts, argument: _Sealed) -> T:
    """In a child, since ezkl would keep the worker from answering the scheduler."""
    import distributed

    return call(
        task, Path(distributed.get_worker().local_directory, "onnxsurgeon"), artifacts, argument.open()
    )


def failed(part: int, cause: str) -> CannotFix:
    advice = "Compile with a lower --memory." if "memory" in cause else "Mend that and run the command again."
    return CannotFix(f"ezkl failed on part {part}: {cause}.", advice)
