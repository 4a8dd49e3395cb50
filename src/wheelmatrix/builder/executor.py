"""Running a graph of steps in one pool of threads."""

import graphlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field

from wheelmatrix.util import log, process


@dataclass(eq=False)
class Step:
    """A piece of work, and the steps that must end before it starts."""

    name: str
    work: Callable[[], object]
    after: Sequence["Step"] = ()
    lane: str = ""
    """Each lane has threads of its own, so that long steps cannot hold up short ones."""
    on_ready: Callable[[], object] = lambda: None
    """Called when the step could start, before any step that became ready with it does."""
    _once: process.Once = field(default_factory=process.Once)

    def complete(self) -> None:
        """Do the work now, or wait for the thread that does it.

        A step may call this of an earlier one, for a dependency that shows only while the graph runs.
        """
        self._once("work", self._run)

    def _run(self) -> None:
        for step in self.after:
            step.complete()
        process.check_stopped()
        log.debug(f"step: {self.name}")
        self.work()


def run(steps: Sequence[Step], width: int, token: process.CancellationToken) -> None:
    """Run the steps, up to ``width`` of each lane at once. Of those that are ready, the first listed starts.

    An interrupt, or an error in one step, stops all of them before it is raised.
    """
    running: dict[Future[None], Step] = {}
    lanes = {step.lane for step in steps}
    with process.ThreadPool(width * max(1, len(lanes))) as pool:
        try:
            _schedule(steps, width, pool, running)
        except BaseException as error:
            token.cancel()
            if isinstance(error, process.Stopped):
                # A step that was merely stopped must not hide one that failed.
                for future in running:
                    if not isinstance(future.exception(), process.Stopped):
                        future.result()
            raise


def _schedule(
    steps: Sequence[Step], width: int, pool: process.ThreadPool, running: dict[Future[None], Step]
) -> None:
    position = {step: index for index, step in enumerate(steps)}
    graph = graphlib.TopologicalSorter({step: step.after for step in steps})
    graph.prepare()
    waiting: dict[str, list[int]] = defaultdict(list)
    while graph.is_active():
        for step in graph.get_ready():
            step.on_ready()
            heapq.heappush(waiting[step.lane], position[step])

        busy = Counter(step.lane for step in running.values())
        for lane, queue in waiting.items():
            for _ in range(min(len(queue), width - busy[lane])):
                step = steps[heapq.heappop(queue)]
                running[pool.submit(step.complete)] = step

        ended, _ = wait(running, return_when=FIRST_COMPLETED)
        for future in ended:
            future.result()
            graph.done(running.pop(future))
