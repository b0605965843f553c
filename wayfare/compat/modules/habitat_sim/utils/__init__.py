"""habitat-sim's utilities."""

import contextlib
import os
from collections.abc import Iterator

from _wayfare_support import UnsupportedObject, raise_unsupported, register_module

from . import common
from .common import quat_from_angle_axis, quat_rotate_vector

__all__ = ["common", "quat_from_angle_axis", "quat_rotate_vector"]


def _check_profiling_disabled(*arguments: object, **options: object) -> None:
    """Habitat's profiling calls do nothing unless HABITAT_PROFILING is set."""
    if os.environ.get("HABITAT_PROFILING", "0") != "0":
        raise_unsupported("HABITAT_PROFILING", "NVTX profiling")


@contextlib.contextmanager
def _profile_range(msg: str) -> "Iterator[None]":
    _check_profiling_disabled()
    yield


def _register_unsupported_module(name: str, feature: str, *members: str) -> None:
    module = f"{__name__}.{name}"
    register_module(module, **{member: UnsupportedObject(f"{module}.{member}", feature) for member in members})


register_module(
    f"{__name__}.profiling_utils",
    RangeContext=_profile_range,
    **dict.fromkeys(("configure", "on_start_step", "range_push", "range_pop"), _check_profiling_disabled),
)
_register_unsupported_module("datasets_download", "the dataset downloader", "main")
_register_unsupported_module("settings", "the example settings", "default_sim_settings", "make_cfg")
_register_unsupported_module(
    "viz_utils", "Habitat's video utilities", "depth_to_rgb", "display_video", "get_fast_video_writer", "is_notebook",
    "make_video", "observation_to_image", "semantic_to_rgb",
)  # fmt: skip
