"""Refuses a batch of frames that cannot fit in memory, before any is rendered."""

import os
import sys
from collections.abc import Iterable

from wayfare.errors import InputError
from wayfare.sim import Sensor

_BYTES_PER_PIXEL = {"rgb": 3, "depth": 4, "semantic": 4}
_FRAME_COPIES = 4
"""The renderer's output, its conversion, the observation that the agent still holds, and room for all else."""


def _get_memory_limit() -> float:
    """Return the bytes that this process may use: the machine's memory, or its address-space limit if that is less."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return memory if address_space == resource.RLIM_INFINITY else min(memory, address_space)


def check_frame_memory(cameras: Iterable[Sensor], view_count: int) -> None:
    """Check that one batch of observations takes at most a quarter of the memory that this process may use.

    Args:
        cameras: The sensors that are observed.
        view_count: How many frames each gives at once: the slots, times the views of a slot.

    Raises:
        InputError: If it takes more.
    """
    size = view_count * sum(
        sensor.camera.width * sensor.camera.height * _BYTES_PER_PIXEL[sensor.output] for sensor in cameras
    )
    limit = _get_memory_limit() / _FRAME_COPIES
    if size > limit:
        raise InputError(
            f"One batch of frames takes {size / 2**30:,.1f} GiB, over the limit of {limit / 2**30:,.1f} GiB, which is "
            "a quarter of the memory that this process may use. Lower --slots or --resolution."
        )
