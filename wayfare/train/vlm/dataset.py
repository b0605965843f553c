"""Converts trajectories to supervised chats, identical to those that the agent builds at the same steps."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wayfare.actions import FORWARD, LEFT, REFUSAL, RIGHT, STOP
from wayfare.agents.base import ImageArray
from wayfare.agents.vlm import DialogTurn, Pixel, PromptConfig, Prompter
from wayfare.data.demonstrations import Trajectory
from wayfare.geometry.odometry import compute_odometry
from wayfare.models.resizing import resize_to_copy
from wayfare.models.vlm import Picture, Turn
from wayfare.tasks import Task
from wayfare.train.frame_cache import FrameCache
from wayfare.train.vlm.config import SamplesConfig
from wayfare.utils.files import compute_digest

type MoveLabel = Pixel | list[int]
"""The target of one decision: a pixel goal, or a list of actions."""
type Relabeler = Callable[[Trajectory, Sequence[int]], dict[int, Trajectory]]
"""Returns, by step, a trajectory that follows the expert from that step. Steps where the expert fails are omitted."""

_MIN_LONG_TURN_ACTIONS = 3
"""The agent is not queried in the middle of a turn of this many actions, so no decision is labeled there."""
_MAX_FORWARD_ACTIONS = 4
"""The maximum number of FORWARD actions in a reply that has no pixel goal."""
_FRAME_OVERHEAD_BYTES = 400
"""The memory that a cached frame uses besides its pixels."""


class VlmSample(NamedTuple):
    """The decisions at `steps` of one trajectory."""

    trajectory: Trajectory
    steps: Sequence[int]
    relabeler: Relabeler | None = None
    """Supplies the labels if the trajectory's actions are a learner's."""


def _count_turn_actions(actions: Sequence[int], step: int) -> int:
    """Count the consecutive turns in one direction that start at `step`."""
    end = step
    while end < len(actions) and actions[end] == actions[step] and actions[end] in (LEFT, RIGHT):
        end += 1
    return end - step


def select_decision_steps(trajectory: Trajectory, config: SamplesConfig, prompt_config: PromptConfig) -> list[int]:
    """Return the steps of a demonstration to train on, in order. A step is repeated to upweight it."""
    resolved_prompt = prompt_config.resolve_prompt()
    actions = trajectory.actions.tolist()
    repeats_by_step = {}
    step = 0
    while step < len(actions) - 1:
        repeats_by_step[step] = 1
        turn_length = _count_turn_actions(actions, step)
        if turn_length >= _MIN_LONG_TURN_ACTIONS:
            step += min(turn_length, resolved_prompt.max_moves)
            continue
        stride_end = step + config.stride
        step += 1
        while step < stride_end and _count_turn_actions(actions, step) < _MIN_LONG_TURN_ACTIONS:
            step += 1
    repeats_by_step[len(actions) - 1] = config.stop_repeats
    if resolved_prompt.dialog:
        for turn in trajectory.dialog:
            repeats_by_step[turn.step] = max(repeats_by_step.get(turn.step, 0), config.dialog_repeats)
    return [step for step in sorted(repeats_by_step) for _ in range(repeats_by_step[step])]


def split_into_samples(
    trajectory: Trajectory, steps: Sequence[int], max_decisions: int, relabeler: Relabeler | None = None
) -> list[VlmSample]:
    """Split `steps` round-robin into the fewest samples of at most `max_decisions`, so each spans the trajectory."""
    sample_count = -(-len(steps) // max_decisions)
    return [VlmSample(trajectory, steps[start::sample_count], relabeler) for start in range(sample_count)]


class ChatDataset:
    """Renders frames and computes labels on demand. Trajectories with equal scene, task and poses share them.

    Args:
        prompt_config: The agent's prompt format.
        config: The labeling options.
        device: The device that renders and stores frames.
        cache_gb: The capacity of the cache of level frames, which are those without camera tilt.
    """

    def __init__(self, prompt_config: PromptConfig, config: SamplesConfig, device: str, cache_gb: float = 0) -> None:
        self._prompt_config = prompt_config
        self._resolved_prompt = prompt_config.resolve_prompt()
        self._config = config
        self._device = device
        self._prompters: dict[Task, Prompter] = {}
        self._label_cache: dict[tuple[str, str], dict[int, MoveLabel | None]] = {}
        self.frame_cache = FrameCache[str, dict[int, ImageArray]](cache_gb)

    def get_prompter(self, task: Task) -> Prompter:
        """Return the prompt builder of `task`. Prompts state the task's step size and turn angle."""
        if task not in self._prompters:
            self._prompters[task] = Prompter(task, self._prompt_config)
        return self._prompters[task]

    def preload_sample(self, sample: VlmSample) -> None:
        """Cache a sample's labels and level frames, so that they need no loaded scene later."""
        self._get_level_frames(sample.trajectory, self._get_labels(sample), sample.trajectory.dialog)

    def build_chats(self, sample: VlmSample, rng: random.Random) -> list[list[Turn]]:
        """Return one chat per step of `sample`, except for the steps where its relabeler fails."""
        trajectory = sample.trajectory
        prompter = self.get_prompter(trajectory.task)
        labels = self._get_labels(sample)
        steps = [step for step in sample.steps if step in labels]
        dialog = self._apply_random_budget(trajectory.dialog, rng) if prompter.has_dialog else []
        poses = (
            compute_odometry(trajectory.poses) * (1, -1, 1)
        ).tolist()  # An image's pose has its y axis to the left.
        level_frames = self._get_level_frames(trajectory, steps, dialog)
        level_images = {step: Picture(rgb, pose=poses[step]) for step, rgb in level_frames.items()}
        tilted_images = {}
        pixel_steps = [step for step in steps if isinstance(labels[step], Pixel)]
        if pixel_steps and prompter.look_down_steps:
            frames = trajectory.frames(pixel_steps, look_down=prompter.look_down_degrees, device=self._device)["rgb"]
            tilted_images = {
                step: Picture(rgb, pose=poses[step]) for step, rgb in zip(pixel_steps, frames, strict=True)
            }
        get_image = level_images.__getitem__
        return [
            prompter.example(
                trajectory.instruction, step, get_image, dialog, labels[step], rng, tilted_images.get(step)
            )
            for step in steps
        ]

    def iter_tokenizer_texts(self, trajectories: Iterable[Trajectory]) -> Iterator[str]:
        """Yield the text to fit a tokenizer to. Nothing is rendered."""
        blank_image = Picture(np.zeros((1, 1, 3), np.uint8))
        rng = random.Random(0)
        for trajectory in trajectories:
            prompter = self.get_prompter(trajectory.task)
            actions = trajectory.actions.tolist()
            label = _get_action_label(actions, rng.randrange(len(actions)))[: self._resolved_prompt.max_moves]
            chat = [
                prompter.build_opening_turn(
                    trajectory.instruction, len(trajectory), lambda _: blank_image, trajectory.dialog, rng
                ),
                prompter.build_reply_turn(label),
                prompter.build_reply_turn([STOP]),
            ]
            yield from (part for turn in chat for part in turn.parts if isinstance(part, str))

    def _compute_cache_key(self, trajectory: Trajectory) -> str:
        prompter = self.get_prompter(trajectory.task)
        task_index = list(self._prompters.values()).index(prompter)
        return compute_digest(f"{trajectory.scan} {task_index}".encode(), trajectory.poses.tobytes())

    def _get_labels(self, sample: VlmSample) -> dict[int, MoveLabel]:
        trajectory, steps, relabeler = sample
        # A relabeler's labels also depend on the episode's goal, which the poses do not determine.
        cache_key = (self._compute_cache_key(trajectory), trajectory.key if relabeler else "")
        labels = self._label_cache.setdefault(cache_key, {})
        missing_steps = sorted(set(steps) - labels.keys())
        if missing_steps and relabeler:
            labels |= dict.fromkeys(missing_steps)
            for step, expert_trajectory in relabeler(trajectory, missing_steps).items():
                labels |= self._compute_labels(expert_trajectory, [step])
        elif missing_steps:
            labels |= self._compute_labels(trajectory, missing_steps)
        return {step: label for step in steps if (label := labels[step])}

    def _compute_labels(self, trajectory: Trajectory, steps: Sequence[int]) -> dict[int, MoveLabel]:
        """Return the reply at each of `steps` that makes the agent follow `trajectory`."""
        prompter = self.get_prompter(trajectory.task)
        actions = trajectory.actions.tolist()
        step_lengths = np.linalg.norm(np.diff(trajectory.poses[:, :3], axis=0), axis=1)
        labels: dict[int, MoveLabel] = {}
        for step in steps:
            is_near_end = self._config.stop_within and step_lengths[step:].sum() <= self._config.stop_within
            if is_near_end and actions[-1] == STOP:
                labels[step] = [STOP]
            else:
                labels[step] = _get_action_label(actions, step)[: self._resolved_prompt.max_moves]
        moving_steps = [step for step in labels if labels[step] != [STOP]]
        if self._resolved_prompt.mode == "pixel" and moving_steps:
            pixels = trajectory.pixel_goals(moving_steps, prompter.look_down_degrees).pixels.tolist()
            labels |= {step: Pixel(u, v) for step, (u, v) in zip(moving_steps, pixels, strict=True) if u >= 0}
        return labels

    def _get_level_frames(
        self, trajectory: Trajectory, decisions: Iterable[int], dialog: list[DialogTurn]
    ) -> dict[int, ImageArray]:
        """Return, by step, the current and history frames of the prompts at the steps `decisions`."""
        prompter = self.get_prompter(trajectory.task)
        cache_key = self._compute_cache_key(trajectory)
        steps = sorted(
            {step for decision in decisions for step in (*prompter.select_history_frames(decision, dialog), decision)}
        )
        frames = self.frame_cache.get(cache_key) or {}
        missing_steps = [step for step in steps if step not in frames]
        if missing_steps:
            width, height = prompter.frame_size
            rendered = zip(missing_steps, trajectory.frames(missing_steps, device=self._device)["rgb"], strict=True)
            frames = frames | {step: resize_to_copy(rgb, (width, height)) for step, rgb in rendered}
            self.frame_cache.put(cache_key, frames, len(missing_steps) * (3 * width * height + _FRAME_OVERHEAD_BYTES))
        return {step: frames[step] for step in steps}

    def _apply_random_budget(self, dialog: list[DialogTurn], rng: random.Random) -> list[DialogTurn]:
        budget = rng.randint(0, self._config.max_answers)
        return [turn if index < budget else turn._replace(answer=REFUSAL) for index, turn in enumerate(dialog)]


def _get_action_label(actions: list[int], step: int) -> list[int]:
    """Return the FORWARD actions from `step`, up to a limit, and the complete turn after them. If empty, STOP."""
    end = step
    while end < min(step + _MAX_FORWARD_ACTIONS, len(actions)) and actions[end] == FORWARD:
        end += 1
    return actions[step : end + _count_turn_actions(actions, end)] or [STOP]
