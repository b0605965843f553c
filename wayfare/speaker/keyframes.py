"""Renders and caches a route's keyframes: an image and a trajectory-prompt mask at each event boundary."""

import io
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wayfare.speaker.compression import Event, compress_trajectory, get_keyframe_indices, group_events, segment_actions
from wayfare.speaker.config import SpeakerConfig
from wayfare.speaker.routes import RecordedRoute, SpeakerRoute, get_front_view_slices
from wayfare.speaker.trajectory_prompts import TrajectoryPrompts
from wayfare.utils.cache import get_cache_directory
from wayfare.utils.files import compute_digest, write_atomically

_CACHE_DIRECTORY = "keyframes-2"
"""The suffix versions the cache format and the rendering."""
_CHECKSUM_BYTES = 4


class KeyframeSequence(NamedTuple):
    """N keyframes, and the N - 1 events between them."""

    events: list[Event]
    images: np.ndarray
    """uint8 [N, H, W, 3]"""
    masks: np.ndarray
    """bool [N, 3, H, W]: the ribbon, the arrow and the endpoint."""


def build_keyframes(route: SpeakerRoute, config: SpeakerConfig, cache: bool = False) -> KeyframeSequence:
    """Compress a route and render its keyframes. With `cache`, a recorded route's keyframes are cached on disk."""
    keyframes = (
        _read_cached_keyframes(route, config)
        if cache and isinstance(route, RecordedRoute)
        else _render_keyframes(route, config)
    )
    if config.overlay:
        TrajectoryPrompts(route.poses, keyframes.events).draw_overlays(
            keyframes.images, keyframes.masks, get_keyframe_indices(keyframes.events), config.view.camera
        )
    return keyframes


def compress_route(route: SpeakerRoute, config: SpeakerConfig) -> list[Event]:
    """Compress a route, with mean-subtracted thumbnails as the visual features."""

    def get_features(indices: list[int]) -> np.ndarray:
        thumbnails = route.render_thumbnails(indices)
        return thumbnails - thumbnails.mean((1, 2, 3), keepdims=True)

    return compress_trajectory(route.motion, config.compression, get_features)


def _render_keyframes(route: SpeakerRoute, config: SpeakerConfig) -> KeyframeSequence:
    events = compress_route(route, config)
    indices = get_keyframe_indices(events)
    trajectory_prompts = TrajectoryPrompts(route.poses, events)
    images, camera, camera_poses, depths = route.render_views(indices, config.view)
    masks = np.zeros((len(indices), 3, *images.shape[1:3]), bool)
    masks[..., *get_front_view_slices(images, camera)] = trajectory_prompts.build_masks(
        indices, camera, camera_poses, depths
    )
    return KeyframeSequence(events, images, masks)


def cache_keyframes(route: RecordedRoute, config: SpeakerConfig) -> Path:
    """Write a route's keyframes, without overlays, to the cache unless they are present. Return the file's path."""
    key = compute_digest(f"{route.digest} {config.view} {config.compression}".encode())
    path = get_cache_directory(f"{_CACHE_DIRECTORY}/{key[:2]}") / key
    if not path.is_file():
        keyframes = _render_keyframes(route, config)
        content = io.BytesIO()
        for array in (get_keyframe_indices(keyframes.events), keyframes.images, np.packbits(keyframes.masks)):
            np.save(content, array)
        write_atomically(path, content.getvalue() + _compute_checksum(content.getvalue()))
    return path


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES, "little")


def _read_cached_keyframes(route: RecordedRoute, config: SpeakerConfig) -> KeyframeSequence:
    path = cache_keyframes(route, config)
    content = path.read_bytes()
    payload = content[:-_CHECKSUM_BYTES]
    if not payload or _compute_checksum(payload) != content[-_CHECKSUM_BYTES:]:
        # A power loss can truncate or zero a file. The next use stores it again.
        path.unlink(missing_ok=True)
        return _render_keyframes(route, config)
    file = io.BytesIO(payload)
    indices, images, mask_bits = (np.load(file) for _ in range(3))
    masks = np.unpackbits(mask_bits, count=images.size).view(bool).reshape(-1, 3, *images.shape[1:3])
    return KeyframeSequence(group_events(segment_actions(route.motion, config.compression), indices), images, masks)
