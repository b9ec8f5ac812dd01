"""The processes that work together under `torchrun`. Without it there is one, and torch is not loaded."""

import atexit
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.plugins import any_plugin

if TYPE_CHECKING:
    import torch

Result = TypeVar("Result")
Task = TypeVar("Task")
_PATIENCE = timedelta(days=1)  # The other ranks wait while the first lists or parses a whole data set.
_START, _WORK, _END = range(3)


@dataclass(frozen=True)
class World:
    """Its messages go through gloo on the host, so that they never make a GPU wait."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only rank 0 touches a run's or a cache's folder, so machines need not share a file system."""
        return self.rank == 0

    def on_main(self, task: Callable[[], Result]) -> Result:
        """Rank 0 does the task, and the others help with what it `share`s. All get its result or error."""
        if self.size == 1:
            return task()
        if self.is_main:
            outcome = _attempted(task)
            self._scatter([(_END, None)] + [(_END, outcome)] * (self.size - 1))
            return _raised(outcome)
        work: Any = None
        while (order := self._scatter(None))[0] != _END:
            if order[0] == _START:
                work = _attempted(order[1])
            else:
                self._gather(work if isinstance(work, InputError) else _attempted(_each, work, order[1]))
        return _raised(order[1])

    def share(self, start: Callable[[], Callable[[Task], Result]], tasks: Iterable[Task]) -> Iterator[Result]:
        """Within `on_main`: each task's result, in order. Each rank calls `start` for its own worker."""
        if self.size == 1:
            yield from map(start(), tasks)
            return
        self._scatter([(_START, start)] * self.size)
        work, remaining = start(), iter(tasks)
        while dealt := list(islice(remaining, self.size)):
            self._scatter([(_WORK, None)] + [(_WORK, dealt[rank : rank + 1]) for rank in range(1, self.size)])
            for results in self._gather(_attempted(_each, work, dealt[:1])):
                yield from _raised(results)

    def _scatter(self, orders: list[Any] | None) -> Any:
        from torch import distributed

        own: list[Any] = [None]
        distributed.scatter_object_list(own, orders)
        return own[0]

    def _gather(self, own: object) -> list[Any]:
        from torch import distributed

        results: list[Any] = [None] * self.size
        distributed.gather_object(own, results if self.is_main else None)
        return results

    def sum(self, values: "torch.Tensor") -> "torch.Tensor":
        """The sum over the ranks, on the host."""
        from torch import distributed

        values = values.to("cpu", copy=True)
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def of_each_rank(self, own: Result) -> list[Result]:
        from torch import distributed

        results = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(results, own)
        return results

    def max(self, *numbers: int) -> list[int]:
        if self.size == 1:
            return list(numbers)
        import torch

        values = torch.tensor(numbers, dtype=torch.int64)
        torch.distributed.all_reduce(values, torch.distributed.ReduceOp.MAX)
        return values.tolist()

    def device(self, name: str) -> "torch.device":
        import torch

        from dcgcn_preprocess.base.devices import choose_device

        device = choose_device(name)
        if device.type != "cuda" or self.size == 1:
            return device
        if device.index is not None:
            raise InputError(f"--device {name}", "would put every rank on one GPU", "Give --device cuda.")
        index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
        if index >= count:
            raise InputError(
                "torchrun", f"started more processes than the {count} GPUs", "Start one for each."
            )
        torch.cuda.set_device(index)
        return torch.device("cuda", index)

    def synchronized(self, model: "torch.nn.Module", device: "torch.device") -> "torch.nn.Module":
        """The model, averaging its gradients over the ranks."""
        if self.size == 1:
            return model
        import torch

        group = torch.distributed.new_group(backend="nccl") if device.type == "cuda" else None
        # Looking for unused weights takes time, and our own models have none.
        return torch.nn.parallel.DistributedDataParallel(
            model, process_group=group, gradient_as_bucket_view=True, find_unused_parameters=any_plugin()
        )


def _attempted(task: Callable[..., Result], *arguments: Any) -> Result | InputError:
    try:
        return task(*arguments)
    except InputError as error:
        return error


def _raised(outcome: Result | InputError) -> Result:
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _each(work: Callable[[Task], Result], tasks: list[Task]) -> list[Result]:
    return list(map(work, tasks))


def current_world() -> World:
    """The process group lasts as long as the process, so that a script can do several jobs."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return World()
    from torch import distributed

    if not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=_PATIENCE)
        atexit.register(_leave_group)
    return World(distributed.get_rank(), distributed.get_world_size())


def _leave_group() -> None:
    from torch import distributed

    if distributed.is_initialized():
        # gloo's thread needs the interpreter to free the last message, and torch 2.6 holds it while waiting.
        time.sleep(0.2)
        distributed.destroy_process_group()
