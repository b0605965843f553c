"""Writes one clip's features and matches to a COLMAP database, with settings tuned for indoor video."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pycolmap

from wayfare.data.video.decoding import read_image
from wayfare.sim.camera import Camera

_MAX_FEATURES = 1000
_CONTRAST_THRESHOLD = 0.008
"""One fifth of SIFT's default. Textureless walls and doors otherwise yield too few features for tracking."""
_GRID_SIZE = 6
_MATCH_OFFSETS = (1, 2, 3, 5, 8)
"""Each frame is matched with the frames at these offsets."""
_RATIO_TEST_THRESHOLD = 0.85
_MIN_MATCHES = 15
_MAX_EPIPOLAR_ERROR_PIXELS = 2.0
_NUM_VISUAL_WORDS = 32
_MIN_LOOP_CLOSURE_GAP = 20
_LOOP_CLOSURES_PER_FRAME = 3
_MIN_LOOP_CLOSURE_INLIERS = 25


class KeypointFeatures(NamedTuple):
    points: np.ndarray
    """[N, 2] in pixels, where the first pixel's center is at 0.5."""
    descriptors: np.ndarray
    """uint8 [N, 128] RootSIFT, of length 512."""


def find_features(image: np.ndarray) -> KeypointFeatures:
    """Return the strongest features of each grid cell, so that one textured object cannot supply all of them."""
    sift = cv2.SIFT_create(contrastThreshold=_CONTRAST_THRESHOLD, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), None)
    if not keypoints:
        return KeypointFeatures(np.zeros((0, 2)), np.zeros((0, 128), np.uint8))
    points = cv2.KeyPoint_convert(keypoints) + 0.5
    responses = np.array([keypoint.response for keypoint in keypoints])
    cells = (points * _GRID_SIZE // image.shape[1::-1]) @ (1, _GRID_SIZE)
    order = np.lexsort((-responses, cells))
    ranks = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    selected = order[np.argsort((ranks + 1) / np.sqrt(responses[order]))[:_MAX_FEATURES]]
    root_descriptors = np.sqrt(descriptors[selected] / (descriptors[selected].sum(1, keepdims=True) + 1e-6))
    return KeypointFeatures(
        points[selected].astype(np.float64), np.minimum(512 * root_descriptors + 0.5, 255).astype(np.uint8)
    )


def match_features(first: KeypointFeatures, second: KeypointFeatures) -> np.ndarray:
    """Return the index pairs [N, 2] of mutual nearest neighbors that pass the ratio test."""
    if min(len(first.points), len(second.points)) < _MIN_MATCHES:
        return np.zeros((0, 2), np.uint32)
    cosines = _normalize_rows(first.descriptors) @ _normalize_rows(second.descriptors).T
    rows = np.arange(len(cosines))
    nearest = cosines.argmax(1)
    best = cosines[rows, nearest]
    is_mutual = best >= cosines.max(0)[nearest]
    cosines[rows, nearest] = 0
    selected = is_mutual & (1 - best < _RATIO_TEST_THRESHOLD**2 * (1 - cosines.max(1)))
    return np.stack([rows[selected], nearest[selected]], 1).astype(np.uint32)


def find_loop_closures(features: Sequence[KeypointFeatures]) -> set[tuple[int, int]]:
    """Return pairs of visually similar frames that are far apart in time. They constrain drift.

    Frames are compared by VLAD, with visual words clustered from the clip itself, so no vocabulary is downloaded.
    """
    sample = np.concatenate([frame_features.descriptors[::20] for frame_features in features])
    if len(sample) < _NUM_VISUAL_WORDS:
        return set()
    sample = _normalize_rows(sample)
    words = sample[:: len(sample) // _NUM_VISUAL_WORDS][:_NUM_VISUAL_WORDS]
    for _ in range(8):
        words = _normalize_rows(_assign_words(sample, words) @ sample)
    centroids = _assign_words(sample, words) @ sample / (_assign_words(sample, words).sum(1, keepdims=True) + 1e-6)
    vlad_vectors = []
    for frame_features in features:
        descriptors = _normalize_rows(frame_features.descriptors)
        assignments = _assign_words(descriptors, words)
        vlad_vectors.append(
            _normalize_rows(assignments @ descriptors - assignments.sum(1, keepdims=True) * centroids).ravel()
        )
    unit_vectors = _normalize_rows(np.array(vlad_vectors))
    similarity = unit_vectors @ unit_vectors.T
    times = np.arange(len(features))
    pairs = set()
    for frame in times[::2].tolist():
        is_candidate = np.abs(times - frame) > _MIN_LOOP_CLOSURE_GAP
        for _ in range(_LOOP_CLOSURES_PER_FRAME):
            if is_candidate.any():
                other = int(np.where(is_candidate, similarity[frame], -np.inf).argmax())
                pairs.add((min(frame, other), max(frame, other)))
                is_candidate &= np.abs(times - other) > _MATCH_OFFSETS[-1]
    return pairs


def fill_database(database: pycolmap.Database, image_paths: Sequence[Path], hfov: float) -> None:
    """Write one camera, and `image_paths` as images 1 to N with their verified matches."""
    features = [find_features(read_image(path)) for path in image_paths]
    height, width = read_image(image_paths[0]).shape[:2]
    intrinsics = [Camera(width, height, hfov).focal_length, width / 2, height / 2, 0]
    camera = pycolmap.Camera(model="SIMPLE_RADIAL", width=width, height=height, params=intrinsics, camera_id=1)
    sequential_pairs = {(index, index + gap) for gap in _MATCH_OFFSETS for index in range(len(image_paths) - gap)}
    with pycolmap.DatabaseTransaction(database):
        database.write_camera(camera, use_camera_id=True)
        for image_id, (path, frame_features) in enumerate(zip(image_paths, features, strict=True), 1):
            database.write_image(pycolmap.Image(name=path.name, camera_id=1, image_id=image_id), use_image_id=True)
            database.write_keypoints(image_id, frame_features.points.astype(np.float32))
        for first, second in sorted(sequential_pairs | find_loop_closures(features)):
            min_inliers = _MIN_MATCHES if (first, second) in sequential_pairs else _MIN_LOOP_CLOSURE_INLIERS
            inliers = _find_inlier_matches(features[first], features[second])
            if len(inliers) >= min_inliers:
                geometry_type = pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED
                database.write_two_view_geometry(
                    first + 1, second + 1, pycolmap.TwoViewGeometry(config=geometry_type, inlier_matches=inliers)
                )


def _find_inlier_matches(first: KeypointFeatures, second: KeypointFeatures) -> np.ndarray:
    """Return the inliers of one fundamental matrix. COLMAP's verification fits three models that its mapper ignores."""
    matches = match_features(first, second)
    if len(matches) < _MIN_MATCHES:
        return matches[:0]
    point_pairs = first.points[matches[:, 0]], second.points[matches[:, 1]]
    try:
        model, inlier_mask = cv2.findFundamentalMat(
            *point_pairs, cv2.USAC_DEFAULT, _MAX_EPIPOLAR_ERROR_PIXELS, 0.999, 2000
        )
    except cv2.error:  # It asserts on some degenerate matches, where it returns no model on others.
        model = None
    return matches[:0] if model is None else matches[inlier_mask.ravel() > 0]


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / (np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None] + 1e-6)


def _assign_words(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Return [words, descriptors], with 1 at each descriptor's nearest word."""
    return np.eye(len(words), dtype=np.float32)[:, (descriptors @ words.T).argmax(1)]
