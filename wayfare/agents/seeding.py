"""Gives each episode its own state of the global random generators: those of `random`, NumPy and torch.

This file also runs in the interpreter of `--agent-python`, so it supports Python 3.8 and imports nothing from Wayfare.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.abc
import importlib.machinery
import importlib.util
import random
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import torch

_MT19937_STATE_BYTES = 624 * 4 + 4  # The key, and the position in it.
_CAN_SWAP_BIT_GENERATOR = hasattr(np.random, "set_bit_generator")  # NumPy 1.24 added it.


class _TorchSeeder(importlib.abc.MetaPathFinder):
    """Seeds torch as soon as it is imported, so that an agent may import it late and other agents never pay for it."""

    def __init__(self) -> None:
        self.seed: int | None = None
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            execute_module = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute_module(module)
                if self.seed is not None:
                    module.manual_seed(self.seed)

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec


_TORCH_SEEDER = _TorchSeeder()


def seed_global_generators(seed: int) -> None:
    """Seed `random`, `numpy.random` and torch on every device. If torch is not imported, it is seeded when it is."""
    seed %= 1 << 32
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    _seed_torch(seed)


def _seed_torch(seed: int | None) -> None:
    _TORCH_SEEDER.seed = seed
    if seed is None:
        return
    if torch_module := sys.modules.get("torch"):
        torch_module.manual_seed(seed)
    elif _TORCH_SEEDER not in sys.meta_path:
        sys.meta_path.insert(0, _TORCH_SEEDER)


@functools.lru_cache(maxsize=None)
def _has_cuda() -> bool:
    return bool(sys.modules["torch"].cuda.is_available())


def _read_raw_state(bit_generator: np.random.BitGenerator | None) -> bytes | None:
    if type(bit_generator) is not np.random.MT19937:
        return None
    return ctypes.string_at(bit_generator.ctypes.state_address, _MT19937_STATE_BYTES)


class _NumpyState(NamedTuple):
    """A snapshot of `numpy.random`. `get_state` and `set_state` take 50 µs each, so both are skipped if possible."""

    bit_generator: np.random.BitGenerator | None
    raw_state: bytes | None
    state: dict[str, Any]

    @classmethod
    def capture(cls, previous: _NumpyState | None) -> _NumpyState:
        bit_generator = np.random.get_bit_generator() if _CAN_SWAP_BIT_GENERATOR else None
        if previous and previous.bit_generator is bit_generator and previous.is_held_by_bit_generator():
            return previous
        return cls(bit_generator, _read_raw_state(bit_generator), dict(np.random.get_state(legacy=False)))  # noqa: NPY002

    def is_held_by_bit_generator(self) -> bool:
        """Return whether the bit generator alone has this state. A cached normal variate is stored outside it."""
        is_unchanged = self.raw_state is not None and self.raw_state == _read_raw_state(self.bit_generator)
        return is_unchanged and not self.state["has_gauss"]

    def restore(self) -> None:
        if self.bit_generator:
            np.random.set_bit_generator(self.bit_generator)
        if not self.is_held_by_bit_generator():
            np.random.set_state(self.state)  # noqa: NPY002


class GeneratorState(NamedTuple):
    """A snapshot of the global random generators."""

    python: tuple[object, ...]
    numpy: _NumpyState
    pending_torch_seed: int | None
    """What torch is seeded with, if it is imported after this snapshot."""
    torch_cpu: torch.Tensor | None
    torch_cuda: list[torch.Tensor] | None
    """None if CUDA was not initialized, which reading its state would do."""

    @classmethod
    def capture(cls, previous: GeneratorState | None = None) -> GeneratorState:
        """Read the generators, reusing the parts of a `previous` snapshot that have not changed."""
        torch_module = sys.modules.get("torch")
        uses_cuda = torch_module and torch_module.cuda.is_initialized()
        return cls(
            python=random.getstate(),
            numpy=_NumpyState.capture(previous.numpy if previous else None),
            pending_torch_seed=_TORCH_SEEDER.seed,
            torch_cpu=torch_module.get_rng_state() if torch_module else None,
            torch_cuda=torch_module.cuda.get_rng_state_all() if torch_module and uses_cuda else None,
        )

    def restore(self) -> None:
        """Write the generators."""
        random.setstate(self.python)
        self.numpy.restore()
        if self.torch_cpu is None:
            _seed_torch(self.pending_torch_seed)
            return
        torch_module = sys.modules["torch"]
        torch_module.set_rng_state(self.torch_cpu)
        if self.torch_cuda is not None:
            torch_module.cuda.set_rng_state_all(self.torch_cuda)
        elif _has_cuda():
            torch_module.cuda.manual_seed_all(torch_module.initial_seed())


@contextlib.contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed the global generators within the `with`, and restore them after it."""
    outer_state = GeneratorState.capture()
    seed_global_generators(seed)
    try:
        yield
    finally:
        outer_state.restore()


class SlotGenerators:
    """Swaps the global generators' state between slots. With one slot nothing is swapped, so a step costs no more."""

    def __init__(self) -> None:
        self._active_slot: int | None = None
        self._suspended: dict[int | None, GeneratorState] = {}
        """By slot. The caller's own state is under None."""
        self._bit_generators: defaultdict[int, np.random.MT19937] = defaultdict(np.random.MT19937)

    def start_episode(self, slot: int, seed: int) -> None:
        """Activate a slot, with newly seeded generators."""
        self._suspend_active(slot)
        if _CAN_SWAP_BIT_GENERATOR:
            np.random.set_bit_generator(self._bit_generators[slot])
        seed_global_generators(seed)

    def activate(self, slot: int | None) -> None:
        """Continue a slot's random streams, or with None the caller's."""
        if slot != self._active_slot:
            self._suspend_active(slot)
            self._suspended[slot].restore()

    def _suspend_active(self, next_slot: int | None) -> None:
        if next_slot != self._active_slot:
            self._suspended[self._active_slot] = GeneratorState.capture(self._suspended.get(self._active_slot))
            self._active_slot = next_slot
