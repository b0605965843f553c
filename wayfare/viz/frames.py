"""Composes an episode's video frames: the agent's view, the map, the instruction, the dialog and live metrics."""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import cv2
import numpy as np

from wayfare.actions import ACTION_NAMES, ASK, TELEPORT, VELOCITY, WAYPOINT
from wayfare.sim import Camera, Scene, Sensor
from wayfare.sim.sensors import render_sensors
from wayfare.speaker.compression import CompressionConfig, RouteMotion, compress_trajectory
from wayfare.speaker.trajectory_prompts import METRIC_DEPTH_RANGE, TrajectoryPrompts
from wayfare.tasks import Record, Task
from wayfare.tasks.records import RecordedDialogTurn
from wayfare.utils.progress import METRIC_LABELS
from wayfare.viz import colors
from wayfare.viz.colors import Color, create_solid_image
from wayfare.viz.noise import RecordedNoise
from wayfare.viz.outcomes import SUCCESS, UNSCORED, classify_outcome, get_success_radius
from wayfare.viz.overlays import OverlayState
from wayfare.viz.scene_context import MapAnnotations, SceneContext
from wayfare.viz.text import draw_label, draw_text, fit_text, get_line_height, measure_width, wrap_text
from wayfare.viz.topdown import TopDownMap

WIDTH = 1280
HEIGHT = 720
ACTION_LABELS = {action: name.replace("_", " ") for action, name in enumerate(ACTION_NAMES)} | {
    ASK: "ask",
    WAYPOINT: "jump",
    VELOCITY: "velocity",
    TELEPORT: "teleport",
}

_MARGIN = 16
_GAP = 12
_HEADER_HEIGHT = 56
_VIEW_HEIGHT = 480
_MAX_VIEW_WIDTH = 720
_LEGEND_HEIGHT = 26
_VIEW_BOTTOM = _HEADER_HEIGHT + _VIEW_HEIGHT
_TEXT_TOP = _VIEW_BOTTOM + _GAP
_RENDER_BATCH_SIZE = 8
_QUESTION_SECONDS = 1.0
_MAX_ANSWER_SECONDS = 6
_OUTCOME_SECONDS = 2.0
_READING_WORDS_PER_SECOND = 9
_INSTANCE_PRIVILEGES = frozenset({"instances", "semantic"})
"""The privileged observations that reveal where objects are in the image."""


class VideoFrame(NamedTuple):
    """One composed frame."""

    image: np.ndarray
    """uint8 [HEIGHT, WIDTH, 3]. The array is reused for the next frame."""
    min_duration: float
    """The seconds that a viewer needs to read it."""
    pose_index: int


class _DialogLine(NamedTuple):
    speaker: str
    speaker_color: Color
    font_size: int
    text: str
    text_color: Color


def get_display_sensor(task: Task) -> Sensor:
    """Return the sensor whose view is displayed: the task's first RGB camera, or else its first camera."""
    default = Sensor(name="rgb", output="rgb", camera=Camera())
    return min(task.sensors, key=lambda sensor: sensor.output != "rgb", default=default)


class VideoComposer:
    """Composes the frames of one episode.

    Args:
        task: The run's task.
        stage: The episode's scene.
        record: The episode.
        title: The run's name, shown in the header.
        depth: Add a depth inset to the view.
        cues: Overlay the speaker's trajectory prompts on the view.
        marks: The map annotations. By default `marks_of(record, stage)`.
        privileges: The agent's privileged observations. Its boxes are labeled if these give it ground truth.
        noise: The run's noise, which is then applied to the view and marked on the map.
    """

    def __init__(
        self,
        task: Task,
        stage: SceneContext,
        record: Record,
        title: str,
        depth: bool = False,
        cues: bool = False,
        *,
        marks: MapAnnotations | None = None,
        privileges: Collection[str] = (),
        noise: RecordedNoise | None = None,
    ) -> None:
        self._noise = noise
        self._observed_poses = noise.compute_observed_poses(record) if noise else None
        self._task = task
        self._stage = stage
        self._record = record
        self._shows_depth = depth
        self._has_ground_truth_boxes = not _INSTANCE_PRIVILEGES.isdisjoint(privileges)
        self._sensor = get_display_sensor(task)
        self._cues = _create_cues(record) if cues else None
        step_lengths = np.linalg.norm(np.diff(record.poses[:, :3], axis=0), axis=1)
        self._path_lengths = np.r_[0, step_lengths.cumsum()]
        self._step_counts = np.cumsum([0, *(1 if task.is_step(action) else 0 for action in record.actions.tolist())])

        camera = self._sensor.camera
        scale = min(_VIEW_HEIGHT / camera.height, _MAX_VIEW_WIDTH / camera.width)
        view_width = max(round(camera.width * scale), 8)
        view_height = max(round(camera.height * scale), 8)
        self._camera = replace(camera, width=view_width, height=view_height)

        # Each panel is a view into the canvas.
        canvas = create_solid_image((HEIGHT, WIDTH), colors.BACKGROUND)
        view_top = _HEADER_HEIGHT + (_VIEW_HEIGHT - view_height) // 2
        map_left = _MARGIN + view_width + _GAP if stage.scene else _MARGIN
        map_bottom = _VIEW_BOTTOM - _LEGEND_HEIGHT
        instruction_right = 440 if record.dialog else WIDTH - _MARGIN
        self._canvas = canvas
        self._view_panel = canvas[view_top : view_top + view_height, _MARGIN : _MARGIN + view_width]
        self._map_panel = canvas[_HEADER_HEIGHT:map_bottom, map_left:-_MARGIN]
        self._metrics_panel = canvas[6 : _HEADER_HEIGHT - 4, WIDTH // 2 + 28 : -_MARGIN]
        self._dialog_panel = canvas[_TEXT_TOP:-_MARGIN, instruction_right + _GAP : -_MARGIN]
        map_height, map_width = self._map_panel.shape[:2]
        self._top_down = TopDownMap(
            stage, record, (map_width, map_height), camera.hfov, get_success_radius(task), marks
        )

        self._draw_header(title)
        self._draw_legend(canvas[map_bottom:_VIEW_BOTTOM, map_left:-_MARGIN])
        self._draw_instruction(canvas[_TEXT_TOP:-_MARGIN, _MARGIN:instruction_right])
        if record.dialog:
            self._draw_dialog([], is_answered=True)

    def iter_frames(self) -> Iterator[VideoFrame]:
        """Yield one frame for each pose, with the action taken there, and one more for each answer."""
        record = self._record
        layers = OverlayState(record.poses[0])
        turn_indices = {turn.index: turn_index for turn_index, turn in enumerate(record.dialog)}
        for pose_index, (rgb, depth) in enumerate(self._render_views()):
            layers.apply_extras(record.extras.get(pose_index, {}))
            self._map_panel[:] = self._top_down.render(pose_index, layers)
            if self._observed_poses is not None:
                self._top_down.draw_observed_pose(self._map_panel, self._observed_poses[pose_index])
            self._draw_noise_labels()
            self._draw_metrics(pose_index)
            main_panel = self._map_panel if rgb is None else self._view_panel
            if rgb is not None:
                self._view_panel[:] = rgb
                _draw_detections(self._view_panel, layers, self._has_ground_truth_boxes)
            if depth is not None:
                self._view_panel[8 : 8 + len(depth), -8 - depth.shape[1] : -8] = depth
            _draw_model_text(main_panel, layers.words)
            if pose_index == len(record.actions):
                self._draw_outcome(main_panel)
                yield VideoFrame(self._canvas, _OUTCOME_SECONDS, pose_index)
                return
            if rgb is not None:
                action_name = self._describe_action(pose_index)
                draw_label(main_panel, action_name, 8, 8, 13, colors.TEXT, colors.BACKGROUND)
            if pose_index in turn_indices:
                turns = record.dialog[: turn_indices[pose_index] + 1]
                self._draw_dialog(turns, is_answered=False)
                yield VideoFrame(self._canvas, _QUESTION_SECONDS, pose_index)
                self._draw_dialog(turns, is_answered=True)
                reading_seconds = 1 + len(turns[-1].answer.split()) / _READING_WORDS_PER_SECOND
                yield VideoFrame(self._canvas, min(reading_seconds, _MAX_ANSWER_SECONDS), pose_index)
            else:
                yield VideoFrame(self._canvas, 0, pose_index)

    def _render_views(self) -> Iterator[tuple[np.ndarray | None, np.ndarray | None]]:
        """Yield the RGB view and the color-mapped depth inset of each pose. Either is None if it is not shown."""
        scene = self._stage.scene
        camera = self._camera
        poses = self._record.poses
        if not scene:
            yield from itertools.repeat((None, None), len(poses))
            return
        inset_camera = replace(camera, width=max(camera.width * 3 // 10, 1), height=max(camera.height * 3 // 10, 1))
        for start in range(0, len(poses), _RENDER_BATCH_SIZE):
            indices = range(start, min(start + _RENDER_BATCH_SIZE, len(poses)))
            views = self._render_observed_frames(scene, indices, "rgb", camera)
            if self._cues:
                depths = self._render_clean_frames(scene, indices, "depth", camera)
                camera_poses = self._sensor.compute_camera_poses(poses[indices])
                masks = self._cues.build_masks(indices, camera, camera_poses, depths)
                self._cues.draw_overlays(views, masks, indices, camera)
            insets: list[np.ndarray | None] = [None] * len(indices)
            if self._shows_depth:
                depths = self._render_observed_frames(scene, indices, "depth", inset_camera)
                insets = [_colorize_depth(depth, self._sensor.depth_range.high) for depth in depths]
            yield from zip(views, insets, strict=True)

    def _render_clean_frames(
        self, scene: Scene, indices: range, output: Literal["rgb", "depth"], camera: Camera
    ) -> np.ndarray:
        """Return uint8 [N, H, W, 3] or, for depth, float32 [N, H, W] in meters."""
        sensor = replace(self._sensor, output=output, camera=camera, depth_range=METRIC_DEPTH_RANGE)
        frames: np.ndarray = render_sensors(scene, self._record.poses[indices], [sensor])[sensor.name]
        return frames if output == "rgb" else frames[..., 0]

    def _render_observed_frames(
        self, scene: Scene, indices: range, output: Literal["rgb", "depth"], camera: Camera
    ) -> np.ndarray:
        """Like `_render_clean_frames`, with the run's noise."""
        if self._noise:
            frames = self._noise.render_observed_frames(scene, self._record, indices, output, camera)
            if frames is not None:
                return frames
        return self._render_clean_frames(scene, indices, output, camera)

    def _describe_action(self, action_index: int) -> str:
        action = int(self._record.actions[action_index])
        if action == VELOCITY and action_index in self._record.velocities:
            linear, angular, _ = self._record.velocities[action_index]
            return f"{linear:.2f} m/s, {abs(math.degrees(angular)):.0f}°/s {'right' if angular < 0 else 'left'}"
        return ACTION_LABELS.get(action, "?")

    def _draw_noise_labels(self) -> None:
        panel = self._map_panel
        for row, label in enumerate(self._noise.labels if self._noise else ()):
            text = wrap_text(label, 11, panel.shape[1] // 2, 1)[0]
            draw_label(panel, text, panel.shape[1], 32 + 22 * row, 11, colors.MAP_TEXT, colors.MAP_BACKGROUND)

    def _draw_header(self, title: str) -> None:
        episode_key = wrap_text(self._record.episode.key, 19, 330, 1, bold=True)[0]
        x = draw_text(self._canvas, episode_key, _MARGIN, 15, 19, colors.TEXT, bold=True) + 14
        draw_text(self._canvas, wrap_text(title, 15, WIDTH // 2 + 16 - x, 1)[0], x, 19, 15, colors.MUTED_TEXT)

    def _draw_metrics(self, pose_index: int) -> None:
        record = self._record
        panel = self._metrics_panel
        values = {"STEP": str(self._step_counts[pose_index]), "PATH LENGTH": f"{self._path_lengths[pose_index]:.1f} m"}
        if record.episode.goals:
            distance = record.distances[pose_index]
            values["TO GOAL"] = f"{distance:.1f} m" if distance < math.inf else "no path"
        values["COLLISIONS"] = str(np.count_nonzero(record.collided[:pose_index]))
        if ASK in self._task.actions:
            question_count = sum(1 for turn in record.dialog if turn.index <= pose_index)
            budget = self._task.dialog_budget
            values["QUESTIONS"] = str(question_count) if budget is None else f"{question_count} of {budget}"
        panel[:] = create_solid_image(panel.shape, colors.BACKGROUND)
        for column, (name, value) in enumerate(reversed(values.items())):
            right = panel.shape[1] - 2 - 112 * column
            draw_text(panel, name, right - measure_width(name, 11), 2, 11, colors.MUTED_TEXT)
            draw_text(panel, value, right - measure_width(value, 19, True), 16, 19, colors.TEXT, bold=True)

    def _draw_legend(self, panel: np.ndarray) -> None:
        record = self._record
        marks = self._top_down.annotations
        layer_names = {name for extras in record.extras.values() for name in extras}
        goal_name = "target visible from here" if get_success_radius(self._task) is None else "goal"
        entries = (
            ("path", colors.PATH, True),
            ("reference" if record.episode.reference_path else "shortest", colors.REFERENCE, len(marks.reference)),
            (goal_name, colors.GOAL, len(marks.goals)),
            ("distractor", colors.DISTRACTOR, len(marks.distractors)),
            ("question", colors.QUESTION, record.dialog),
            ("GPS", colors.OBSERVED_POSE, self._observed_poses is not None),
            ("frontier", colors.FRONTIER, "frontiers" in layer_names),
            ("plan", colors.PLAN, "plan" in layer_names),
        )
        panel[:] = colors.MAP_BACKGROUND
        x = 14
        for name, color, is_shown in entries:
            if not is_shown:
                continue
            if name in ("reference", "shortest"):
                for offset in (0, 5, 10):
                    cv2.circle(panel, (x + offset, 12), 1, color, -1, cv2.LINE_AA)
            elif name in ("path", "plan"):
                cv2.line(panel, (x, 12), (x + 10, 12), color, 2, cv2.LINE_AA)
            elif name in ("goal", "distractor") and len(marks.targets):
                cv2.rectangle(panel, (x + 1, 8), (x + 9, 16), color, 2)
            else:
                cv2.circle(panel, (x + 6, 12), 4, color, -1, cv2.LINE_AA)
            x = draw_text(panel, name, x + 17, 3, 12, colors.MAP_TEXT) + 14

    def _draw_instruction(self, panel: np.ndarray) -> None:
        episode = self._record.episode
        panel[:] = colors.PANEL
        draw_text(panel, "INSTRUCTION", 14, 8, 11, colors.MUTED_TEXT)
        text = episode.instruction or episode.category or "Go to the goal's coordinates."
        font_size, lines = fit_text(text, panel.shape[1] - 28, len(panel) - 32, range(22, 10, -1))
        for row, line in enumerate(lines):
            draw_text(panel, line, 14, 27 + row * get_line_height(font_size), font_size, colors.TEXT)

    def _draw_dialog(self, turns: list[RecordedDialogTurn], is_answered: bool) -> None:
        """Draw the last turn in full, below as many earlier turns as fit."""
        panel = self._dialog_panel
        indent = 80
        panel[:] = colors.PANEL
        draw_text(panel, "DIALOG", 14, 8, 11, colors.MUTED_TEXT)
        width = panel.shape[1] - indent - 14
        remaining_height = len(panel) - 32
        lines: list[_DialogLine] = []
        for turn in reversed(turns):
            is_latest = turn is turns[-1]
            color = colors.TEXT if is_latest else colors.MUTED_TEXT
            max_font_size = 18 if is_latest else 14
            question_size, question = fit_text(turn.question, width, 40, range(max_font_size, 11, -1))
            remaining_height -= len(question) * get_line_height(question_size)
            max_answer_height = remaining_height if is_latest else HEIGHT
            answer_size, answer = fit_text(turn.answer, width, max_answer_height, range(max_font_size, 10, -1))
            remaining_height -= len(answer) * get_line_height(answer_size)
            if not is_latest and remaining_height < 0:
                break
            messages = [("Agent", colors.AGENT_NAME, question_size, question)]
            if is_answered or not is_latest:
                messages.append(("Oracle", colors.ORACLE_NAME, answer_size, answer))
            lines[:0] = [
                _DialogLine(speaker if row == 0 else "", speaker_color, font_size, text, color)
                for speaker, speaker_color, font_size, texts in messages
                for row, text in enumerate(texts)
            ]
        y = 27
        for line in lines:
            draw_text(panel, line.speaker, 14, y + line.font_size - 14, 14, line.speaker_color, bold=True)
            draw_text(panel, line.text, indent, y, line.font_size, line.text_color)
            y += get_line_height(line.font_size)

    def _draw_outcome(self, panel: np.ndarray) -> None:
        metrics = self._record.metrics
        marks = self._top_down.annotations
        episode_outcome = classify_outcome(self._task, self._record, marks.targets, marks.distractors)
        parts = [episode_outcome]
        parts += [f"{METRIC_LABELS[name]} {metrics[name]:.2f}" for name in ("spl", "ndtw") if metrics.get(name)]
        if "ne" in metrics:
            parts.append(f"NE {metrics['ne']:.1f} m")
        text = "  ·  ".join(parts)
        # The view of a portrait camera is too narrow for the largest size.
        font_size = next(
            (size for size in range(17, 10, -1) if measure_width(text, size, True) + 40 < panel.shape[1]), 10
        )
        background = {SUCCESS: colors.GOAL, UNSCORED: colors.BADGE}.get(episode_outcome, colors.FAILURE)
        draw_label(panel, text, 8, 8, font_size, colors.WHITE, background)


def _create_cues(record: Record) -> TrajectoryPrompts | None:
    motion = RouteMotion.from_poses(record.actions, record.poses)
    return (
        None
        if motion.is_stationary
        else TrajectoryPrompts(record.poses, compress_trajectory(motion, CompressionConfig()))
    )


def _colorize_depth(depth: np.ndarray, max_depth: float) -> np.ndarray:
    """Map depth in meters [H, W] to uint8 RGB [H, W, 3], in which nearer is brighter."""
    intensity = np.where(depth > 0, 255 - 255 * np.sqrt(np.minimum(depth / max_depth, 1)), 0)
    return cv2.applyColorMap(intensity.astype(np.uint8), cv2.COLORMAP_MAGMA)[..., ::-1]


def _draw_detections(view: np.ndarray, layers: OverlayState, is_ground_truth: bool) -> None:
    """Draw the agent's detection boxes and pixel goal."""
    max_pixel = np.array(view.shape[1::-1]) - 1
    for detection in layers.detections:
        corners = np.clip(np.reshape(detection.box, (2, 2)), 0, 1)
        top_left, bottom_right = np.rint(corners * max_pixel).astype(int).tolist()
        cv2.rectangle(view, top_left, bottom_right, colors.DETECTION, 2)
        parts = wrap_text(str(detection.label), 12, 200, 1)
        if is_ground_truth:
            parts.append("(ground truth)")
        elif detection.score is not None:
            parts.append(f"{detection.score:.2f}")
        if parts:
            draw_label(view, " ".join(parts), top_left[0], top_left[1] - 23, 12, colors.BACKGROUND, colors.DETECTION)
    if layers.pixel_goal:
        center = np.rint(np.clip(layers.pixel_goal, 0, 1) * max_pixel).astype(int).tolist()
        for radius, color, thickness in ((13, colors.WHITE, 4), (13, colors.PLAN, 2), (4, colors.PLAN, -1)):
            cv2.circle(view, center, radius, color, thickness, cv2.LINE_AA)


def _draw_model_text(panel: np.ndarray, text: str) -> None:
    """Draw the agent's `words` layer as a subtitle."""
    lines = wrap_text(text, 15, max(panel.shape[1] - 24, 60), 4)
    if lines:
        subtitle_area = panel[-len(lines) * get_line_height(15) - 12 :]
        subtitle_area[:] = cv2.convertScaleAbs(subtitle_area, alpha=0.28)
        for row, line in enumerate(lines):
            draw_text(subtitle_area, line, 12, 6 + row * get_line_height(15), 15, colors.WHITE)
