"""The processes that train together: ranks, devices and collectives."""

import contextlib
import ctypes
import datetime
import os
import platform
from collections.abc import Callable

import torch
from torch import distributed

from wayfare.errors import InputError
from wayfare.models.loading import resolve_device
from wayfare.train.config import TrainConfig
from wayfare.train.parallelize import ParallelModel
from wayfare.train.precision import resolve_precision

_COLLECTIVE_TIMEOUT = datetime.timedelta(hours=6)
"""The process group's timeout. It must exceed the duration of validation on rank 0."""


def _disable_malloc_trimming() -> None:
    """Stop glibc from returning activation memory to the OS after each step. The repeated page faults are slow."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1
        mmap_threshold = -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 32 << 20)


class DistributedContext:
    """One process's view of the process group. Without torchrun, the group has one process."""

    parallel_model: ParallelModel
    """Set once the trainer has built its model."""

    def __init__(self, config: TrainConfig) -> None:
        self.device: torch.device = resolve_device(config.device)
        """`str(device)` is also what an `Engine` takes."""
        is_distributed = distributed.is_initialized() or int(os.environ.get("WORLD_SIZE", 1)) > 1
        if is_distributed and self.device.type == "cuda":
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
            torch.cuda.set_device(self.device)
        if is_distributed and not distributed.is_initialized():
            distributed.init_process_group(
                "nccl" if self.device.type == "cuda" else "gloo", timeout=_COLLECTIVE_TIMEOUT
            )
        self.rank = distributed.get_rank() if is_distributed else 0
        self.world_size = distributed.get_world_size() if is_distributed else 1
        self.is_main = self.rank == 0
        if config.batch_size % self.world_size:
            raise InputError(
                f"batch_size must be a multiple of the world size {self.world_size}, got {config.batch_size}."
            )
        if self.device.type == "cpu":
            _disable_malloc_trimming()
        self.precision = self.run_on_main(lambda: resolve_precision(config, self.device))
        """The autocast dtype's name, which is the same on all ranks."""

    def get_local_range(self, count: int) -> range:
        """Return this rank's contiguous shard of `range(count)`."""
        return range(count * self.rank // self.world_size, count * (self.rank + 1) // self.world_size)

    def all_gather[T](self, value: T) -> list[T]:
        """Return every rank's `value`, in rank order. This is a collective."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def all_reduce_sum(self, values: torch.Tensor) -> torch.Tensor:
        """Return the sum over ranks of a tensor on `device`. This is a collective."""
        if self.world_size == 1:
            return values
        total = values.clone()
        distributed.all_reduce(total)
        return total

    def run_on_main[T](self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0 while the other ranks wait, and return its result on all ranks."""
        results = [function()] if self.is_main else []
        return self.all_gather(results)[0][0]

    def autocast(self, cached: bool = True) -> torch.autocast:
        """Return an autocast context for `precision`. With `cached`, it caches each weight that it casts."""
        is_enabled = self.precision == "bfloat16"
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_enabled, cache_enabled=cached)

    def use_inference_mode(self) -> contextlib.AbstractContextManager[None]:
        """Unshard the weights, in evaluation mode and without gradients. Entering is a collective.

        Within it, each process may call the model any number of times.
        """
        return self.parallel_model.inference()
