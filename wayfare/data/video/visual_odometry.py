"""Estimates camera motion between frames from dense optical flow, which tolerates blur and textureless walls."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

_WIDTH = 160
_MIN_OVERLAP = 0.35
"""Minimum overlap of consecutive frames, as a fraction of the width. Larger turns are not tracked."""
_MIN_CORRELATION = 0.5
_CONFIDENT_CORRELATION = 0.75
"""Thresholds on the correlation between a frame and the previous frame warped by the flow."""
_HEADINGS = np.array([(math.sin(a), y, math.cos(a)) for a in np.radians(range(-60, 61, 20)) for y in (0, -0.3, 0.3)])
"""Candidate directions of travel, in camera axes: x right, y down, z forward."""


class FrameMotion(NamedTuple):
    """The camera's motion between two frames."""

    yaw: float = 0.0
    """Radians to the left."""
    advance: float = 0.0
    """Forward translation as a fraction of the scene's depth. Negative for backward motion."""
    is_valid: bool = False
    """False for the first frame, at a cut, and when tracking fails. `yaw` and `advance` are then 0."""

    @property
    def is_advancing(self) -> bool:
        """Whether the camera translated forward."""
        return self.advance > 0.01


def integrate_motions(motions: Sequence[FrameMotion], stride: float) -> np.ndarray:
    """Integrate motions into poses [N, 5] for `sim.render`, from the origin, with `stride` meters per advance.

    Monocular video has no scale, so distances are approximate. The yaw drifts.
    """
    turns = np.array([motion.yaw for motion in motions])
    steps = np.array([stride if motion.is_advancing else 0.0 for motion in motions])
    poses = np.zeros((len(motions), 5))
    poses[:, 3] = np.cumsum(turns)
    midpoint_yaws = poses[:, 3] - turns / 2
    poses[:, 0] = np.cumsum(-steps * np.sin(midpoint_yaws))
    poses[:, 2] = np.cumsum(-steps * np.cos(midpoint_yaws))
    return poses


class VisualOdometer:
    """Tracks one video. `hfov` is its horizontal field of view in degrees; an error in it scales the yaw."""

    def __init__(self, hfov: float = 70.0) -> None:
        self._focal = _WIDTH / 2 / math.tan(math.radians(hfov) / 2)
        self._flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow.setFinestScale(1)
        self._previous_frame: np.ndarray | None = None

    def step(self, frame: np.ndarray) -> FrameMotion:
        """Return the motion from the previous uint8 [H, W, 3] frame to this one."""
        size = _WIDTH, max(round(_WIDTH * frame.shape[0] / frame.shape[1]), 48)
        gray = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        before = self._previous_frame
        self._previous_frame = gray
        if before is None or min(before.std(), gray.std()) < 2:
            return FrameMotion()
        # Optical flow handles only small displacements, so each candidate rotation is compensated first.
        hypotheses = []
        for turn in self._propose_turns(before, gray):
            hypotheses.append(self._compute_flow(before, gray, turn))
            if hypotheses[-1][0] > _CONFIDENT_CORRELATION:
                break
        correlation, turn, points, shifts = max(
            hypotheses, key=lambda hypothesis: hypothesis[0] - 0.1 * abs(hypothesis[1])
        )
        if correlation < _MIN_CORRELATION:
            return FrameMotion()
        yaw, advance = _fit_motion(points, shifts)
        return FrameMotion(turn + yaw, advance, True)

    def _propose_turns(self, before: np.ndarray, after: np.ndarray) -> list[float]:
        """Return candidate yaws: the two best cross-correlation peaks in cylindrical projection, then 0."""
        focal = self._focal / 2
        height, width = before.shape
        half_width = int(focal * math.atan(width / 2 / self._focal))
        angles = np.arange(-half_width, half_width) / focal
        columns = np.tile(self._focal * np.tan(angles) + width / 2, (height // 2, 1)).astype(np.float32)
        rows = (np.arange(-height // 4, height)[: height // 2, None] * 2 / np.cos(angles) + height / 2).astype("f4")
        first, second = (
            _apply_high_pass(cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), 6)
            for image in (before, after)
        )
        max_shift = int(2 * half_width * (1 - _MIN_OVERLAP))
        max_vertical_shift = height // 12

        def cross_correlate(reference: np.ndarray, template: np.ndarray) -> np.ndarray:
            return cv2.matchTemplate(
                np.pad(reference, ((max_vertical_shift, max_vertical_shift), (max_shift, max_shift))),
                template,
                cv2.TM_CCORR,
            )

        ones = np.ones_like(first)
        scores = (
            cross_correlate(second, first)
            / np.sqrt(np.abs(cross_correlate(second**2, ones) * cross_correlate(ones, first**2)) + 1)
        ).max(0)
        peaks = np.flatnonzero((scores[1:-1] > scores[:-2]) & (scores[1:-1] >= scores[2:])) + 1
        best = peaks[np.argsort(-scores[peaks])[:2]] - max_shift
        return list(dict.fromkeys([*(float(shift / focal) if abs(shift) > 2 else 0.0 for shift in best), 0.0]))

    def _compute_flow(
        self, before: np.ndarray, after: np.ndarray, turn: float
    ) -> tuple[float, float, np.ndarray, np.ndarray]:
        """Compensate for `turn` and compute flow. Return (correlation, turn, points [N, 2], shifts [N, 2])."""
        height, width = before.shape
        # Warp both frames to the midpoint orientation, and crop them to their overlap.
        half_width = self._focal * math.tan(max(math.atan(width / 2 / self._focal) - abs(turn) / 2, 0.15))
        size = max(2 * int(half_width), 32), height
        intrinsics, crop_intrinsics = (
            np.array([[self._focal, 0, w / 2], [0, self._focal, height / 2], [0, 0, 1]]) for w in (width, size[0])
        )
        first, second = (
            cv2.warpPerspective(
                frame,
                crop_intrinsics @ cv2.Rodrigues(np.array([0, angle, 0]))[0] @ np.linalg.inv(intrinsics),
                size,
                borderMode=cv2.BORDER_REPLICATE,
            )
            for frame, angle in ((before, turn / 2), (after, -turn / 2))
        )
        # Compute backward flow, since everything visible after a forward step was visible before it.
        flow = self._flow.calc(second, first, None)
        grid = np.dstack(np.meshgrid(np.arange(size[0]), np.arange(height))).astype(np.float32)
        observed, predicted = (
            _apply_high_pass(image, 3)
            for image in (
                second,
                cv2.remap(first, grid + flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE),
            )
        )
        correlation = float((observed * predicted).sum() / math.sqrt((observed**2).sum() * (predicted**2).sum() + 1))
        texture = cv2.blur(observed * predicted - (observed - predicted) ** 2, (7, 7))[3::6, 3::6]
        is_textured = texture >= np.median(texture)
        return (
            correlation,
            turn,
            (grid[3::6, 3::6][is_textured] - crop_intrinsics[:2, 2]) / self._focal,
            -flow[3::6, 3::6][is_textured] / self._focal,
        )


def _apply_high_pass(image: np.ndarray, sigma: float) -> np.ndarray:
    """Remove low spatial frequencies, which vary with exposure."""
    values = image.astype(np.float32)
    return values - cv2.GaussianBlur(values, (0, 0), sigma)


def _fit_motion(points: np.ndarray, shifts: np.ndarray) -> tuple[float, float]:
    """Fit yaw and advance to the `shifts` of `points` [N, 2], in normalized image coordinates.

    Translation moves each point radially from the focus of expansion, by an amount that depends on its unknown depth.
    The perpendicular component is linear in the rotation, and is fitted by iteratively reweighted least squares.
    """
    x, y = (points - shifts / 2).T
    rotation_jacobian = np.stack([np.stack([x * y, 1 + x * x, y], 1), np.stack([1 + y * y, x * y, -x], 1)], 1)
    radial = np.stack([x, y], 1) * _HEADINGS[:, None, 2:] - _HEADINGS[:, None, :2]
    radial_norm = np.linalg.norm(radial, axis=2, keepdims=True) + 1e-6
    perpendicular = radial[..., ::-1] * (1, -1) / radial_norm
    design = np.einsum("hnk,nkr->hnr", perpendicular, rotation_jacobian)
    targets = (perpendicular * shifts).sum(2)
    weights = np.ones_like(targets)
    for _ in range(5):
        weighted = (design * weights[..., None]).transpose(0, 2, 1)
        rotations = np.linalg.solve(weighted @ design + 1e-3 * np.eye(3), weighted @ targets[..., None])
        errors = np.abs(targets - (design @ rotations)[..., 0])
        weights = 1 / (1 + (errors / (np.median(errors, axis=1, keepdims=True) + 1e-4)) ** 2)
    # A prior toward forward motion resolves the ambiguity between lateral translation and rotation.
    best = np.argmin((np.median(errors, axis=1) + 1e-3) * (1 + np.abs(_HEADINGS[:, 0])))
    rotation = rotations[best, :, 0]
    expansion = ((shifts - rotation_jacobian @ rotation) * radial[best]).sum(1) / radial_norm[best, :, 0] ** 2
    return float(rotation[1]), float(np.median(expansion) * _HEADINGS[best, 2])
