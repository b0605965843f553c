"""NaviLLM samples from room tours: each frame is a view, and the next frame is the target candidate."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from wayfare.data.tours import ActionTrajectory, DescriptionTrajectory, Tours, TourView
from wayfare.data.video.decoding import read_image
from wayfare.errors import InputError
from wayfare.models.navillm.config import NavillmModelConfig
from wayfare.models.navillm.encoders import FeatureWidths
from wayfare.models.navillm.features import ViewSource
from wayfare.models.navillm.network import Navillm
from wayfare.models.navillm.prompts import GENERATION_PROMPTS
from wayfare.models.navillm.samples import (
    DIRECTION_WIDTH,
    IGNORE_INDEX,
    NEIGHBOR,
    OFFSET_WIDTH,
    STOP,
    NavillmSample,
    NavillmStep,
    encode_directions,
    encode_offsets,
)
from wayfare.sim.angles import to_spherical
from wayfare.sim.graph.features import FeatureFile
from wayfare.train.inputs import select_frame_indices
from wayfare.train.navillm.config import TOUR_ACTIONS, NavillmMixtureEntry, ToursConfig
from wayfare.utils.files import compute_digest
from wayfare.utils.fingerprints import Fingerprint, fingerprint_path, hash_file

_SINGLE_VIEW = (0,)
_ENCODING_BATCH_SIZE = 1024


@dataclass(frozen=True)
class ImageFileSource:
    """An image file, as a source with one view."""

    path: str

    @property
    def key(self) -> str:
        try:
            file_status = Path(self.path).stat()
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}. Restore the tour's frames.") from None
        return f"{self.path} {file_status.st_size} {file_status.st_mtime_ns}"

    def rgb(self, views: Sequence[int]) -> np.ndarray:
        return read_image(self.path)[None]


class TourSampleSource:
    """Builds samples from the action trajectories or the description trajectories of room tours."""

    def __init__(
        self, entry: NavillmMixtureEntry, tours: Tours, config: ToursConfig, model_config: NavillmModelConfig
    ) -> None:
        self._trajectories: Sequence[ActionTrajectory | DescriptionTrajectory] = tours.descriptions
        if entry.task == TOUR_ACTIONS:
            needs_poses = config.clips == "reconstructed" or model_config.geometry == "explicit"
            self._trajectories = [
                trajectory for trajectory in tours.actions if trajectory.has_geometry or not needs_poses
            ]
        if not self._trajectories:
            raise InputError(
                f"{config.path} has no {entry.task} that this run can use. Remove that entry from `mix`. Clips "
                "without a reconstruction require `tours.clips: all`, and `model.geometry` implicit or both."
            )
        if bool(config.features) == bool(model_config.scene_encoder):
            raise InputError("Tours require exactly one of `model.scene_encoder` and `tours.features`.")
        self._features_path = config.features
        self._feature_file = FeatureFile(config.features, leading=()) if config.features else None
        self.texts = [
            trajectory.instruction if isinstance(trajectory, ActionTrajectory) else trajectory.text
            for trajectory in self._trajectories
        ]
        poses = [[(view.frame, view.pose) for view in _list_views(trajectory)] for trajectory in self._trajectories]
        self.digest = compute_digest(msgspec.json.encode([self.texts, poses]))
        first_trajectory = self._trajectories[0]
        self.widths = FeatureWidths(
            self._read_features(first_trajectory.video, _list_views(first_trajectory)[0]).shape[1]
            if self._feature_file
            else 0
        )
        """The widths of the precomputed features."""

    def fingerprint_inputs(self, label: str) -> Fingerprint:
        """Hash the precomputed features, or else the frames."""
        if self._features_path:
            return fingerprint_path("tours.features", self._features_path)
        paths = list(dict.fromkeys(view.image for trajectory in self._trajectories for view in _list_views(trajectory)))
        hashes = (hash_file(Path(paths[index])).encode() for index in select_frame_indices(len(paths)))
        return {f"images of {label}": compute_digest(*hashes)}

    def iter_view_sources(self, model: Navillm) -> Iterator[tuple[Sequence[ViewSource], Sequence[int]]]:
        """Yield batches of the frames to encode, with their view indices."""
        paths = list(dict.fromkeys(view.image for trajectory in self._trajectories for view in _list_views(trajectory)))
        for start in range(0, len(paths), _ENCODING_BATCH_SIZE):
            yield [ImageFileSource(path) for path in paths[start : start + _ENCODING_BATCH_SIZE]], _SINGLE_VIEW

    def build_samples(
        self, model: Navillm, indices: Sequence[int], rngs: Sequence[np.random.Generator], student_forcing: bool
    ) -> list[NavillmSample]:
        """Return the trajectories at `indices`. A video's path is fixed, so `student_forcing` is ignored."""
        return [
            self._build_sample(model, self._trajectories[index], rng) for index, rng in zip(indices, rngs, strict=True)
        ]

    def _build_sample(
        self, model: Navillm, trajectory: ActionTrajectory | DescriptionTrajectory, rng: np.random.Generator
    ) -> NavillmSample:
        if isinstance(trajectory, ActionTrajectory):
            negatives = {decision.step: decision.negatives for decision in trajectory.decisions}
            steps = self._iter_steps(model, trajectory, trajectory.path, negatives, rng)
            return NavillmSample(task="r2r", text=trajectory.instruction, steps=list(steps))
        # The history consists of chosen candidates, so the first frame is duplicated to make it one.
        steps = self._iter_steps(model, trajectory, trajectory.views[:1] + trajectory.views, {}, rng)
        task = trajectory.kind if trajectory.kind in GENERATION_PROMPTS else "video_desc_roomobj"
        return NavillmSample(
            task=task, text=trajectory.text, steps=list(itertools.islice(steps, len(trajectory.views)))
        )

    def _iter_steps(
        self,
        model: Navillm,
        trajectory: ActionTrajectory | DescriptionTrajectory,
        path: Sequence[TourView],
        negatives: Mapping[int, Sequence[TourView]],
        rng: np.random.Generator,
    ) -> Iterator[NavillmStep]:
        encoders = model.eyes
        frames = _list_views(trajectory)
        image_sources = [ImageFileSource(view.image) for view in frames]
        frame_features = (
            encoders.scene.encode_single_views(image_sources, _SINGLE_VIEW)
            if encoders.scene
            else [self._read_features(trajectory.video, view) for view in frames]
        )
        features = dict(zip(frames, frame_features, strict=True))
        geometry_inputs = {
            view: inputs[0]
            for view, inputs in zip(frames, encoders.get_geometry_inputs(image_sources, _SINGLE_VIEW), strict=True)
            if inputs
        }
        # Poses come from the reconstruction, which implicit geometry must not depend on.
        has_poses = model.settings.geometry != "implicit" and all(view.pose for view in frames)
        previous_view_count = 0
        for step_index, current_view in enumerate(path):
            candidates = [*path[step_index + 1 : step_index + 2], *negatives.get(step_index, ())]
            order = rng.permutation(len(candidates)).tolist()
            step_views = [current_view, *(candidates[index] for index in order)]
            view_count = len(step_views)
            target = 1 + order.index(0) if step_index + 1 < len(path) else 0
            context_inputs = (
                [geometry_inputs[view] for view in (*path[:step_index], *step_views)] if geometry_inputs else []
            )
            yield NavillmStep(
                features=np.concatenate([features[view] for view in step_views]),
                is_open=np.arange(view_count) > 0,
                # As on a graph, where a neighbor's embedding is the mean of its views plus the current view of it.
                view_weights=np.pad(np.diag([1.0, *[2.0] * len(candidates)]), ((0, 0), (previous_view_count, 0))),
                kinds=np.array([STOP, *[NEIGHBOR] * len(candidates)]),
                spatial=encoders.encode_implicit_geometry(
                    context_inputs[:step_index], context_inputs[step_index], context_inputs[step_index + 1 :]
                )
                if context_inputs
                else None,
                chosen=target,
                target=target if candidates else IGNORE_INDEX,
                **_compute_explicit_geometry(path[: step_index + 1], step_views, has_poses),
            )
            previous_view_count += view_count

    def _read_features(self, video: str, view: TourView) -> np.ndarray:
        assert self._feature_file
        return self._feature_file.read(f"{video}_output_frame_{view.frame:04d}")[None].astype(np.float16)

    def close(self) -> None:
        if self._feature_file:
            self._feature_file.close()


def _list_views(trajectory: ActionTrajectory | DescriptionTrajectory) -> list[TourView]:
    if isinstance(trajectory, DescriptionTrajectory):
        return list(trajectory.views)
    return [*trajectory.path, *(view for decision in trajectory.decisions for view in decision.negatives)]


def _compute_explicit_geometry(
    visited_views: Sequence[TourView], step_views: Sequence[TourView], has_poses: bool
) -> dict[str, np.ndarray]:
    """Return a step's view directions and offsets. A candidate's direction is its camera's viewing direction."""
    if not has_poses:
        return {
            "view_directions": np.full((len(step_views), DIRECTION_WIDTH), np.nan, np.float32),
            "offsets": np.full((len(step_views), OFFSET_WIDTH), np.nan, np.float32),
        }
    visited_poses = np.array([view.pose for view in visited_views])
    poses = np.array([view.pose for view in step_views])
    current_pose = visited_poses[-1]
    yaw, pitch = (poses[:, 3:] - current_pose[3:]).T
    distances = np.linalg.norm(poses[:, :3] - current_pose[:3], axis=1)
    candidate_offsets = encode_offsets(yaw, pitch, [distances, distances, np.arange(len(step_views)).clip(max=1)])
    start_yaw, start_pitch, start_distance = to_spherical(visited_poses[:1, :3] - current_pose[:3]).T
    path_length = np.linalg.norm(np.diff(visited_poses[:, :3], axis=0), axis=1).sum(keepdims=True)
    start_offsets = encode_offsets(
        (start_yaw - current_pose[3]) * (start_distance > 0),
        start_pitch,
        [start_distance, path_length, np.array([len(visited_poses) - 1])],
    )
    return {
        "view_directions": encode_directions(yaw, pitch),
        "offsets": np.concatenate([candidate_offsets, start_offsets.repeat(len(step_views), 0)], axis=1),
    }
