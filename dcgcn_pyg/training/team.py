"""The processes that train together under `torchrun`. A process alone is a team of one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed

from dcgcn_preprocess.devices import choose_device
from dcgcn_preprocess.errors import InputError

Result = TypeVar("Result")


@dataclass(frozen=True)
class Team:
    """Its messages go through gloo on the host, so that they never make a GPU wait."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The leader alone touches the run folder, so machines need not share a file system."""
        return self.rank == 0

    def from_leader(self, task: Callable[[], Result]) -> Result:
        """The leader does the task. All get its result, or its `InputError`."""
        if self.size == 1:
            return task()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [task()]
            except InputError as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome, src=0)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return outcome[0]

    def total(self, values: torch.Tensor) -> torch.Tensor:
        """The sum over the team, on the host."""
        values = values.to("cpu", copy=True)
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def largest(self, *numbers: int) -> list[int]:
        if self.size == 1:
            return list(numbers)
        values = torch.tensor(numbers, dtype=torch.int64)
        distributed.all_reduce(values, distributed.ReduceOp.MAX)
        return values.tolist()

    def device(self, name: str) -> torch.device:
        device = choose_device(name)
        if device.type != "cuda" or self.size == 1:
            return device
        index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
        if index >= count:
            raise InputError(
                "torchrun", f"started more processes than the {count} GPUs", "Start one for each."
            )
        torch.cuda.set_device(index)
        return torch.device("cuda", index)

    def synchronized(self, model: torch.nn.Module, device: torch.device) -> torch.nn.Module:
        """The model, averaging its gradients over the team."""
        if self.size == 1:
            return model
        group = distributed.new_group(backend="nccl") if device.type == "cuda" else None
        return torch.nn.parallel.DistributedDataParallel(
            model, process_group=group, gradient_as_bucket_view=True
        )


@contextmanager
def joined() -> Iterator[Team]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team()
        return
    distributed.init_process_group("gloo")
    try:
        yield Team(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
