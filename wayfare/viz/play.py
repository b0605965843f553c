"""`play`: a person controls the agent from a browser. The result is an ordinary run."""

import base64
import dataclasses
import functools
import io
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wayfare.actions import ASK, PARAMETRIZED_MOVES, Action, Ask
from wayfare.agents import BatchAgent
from wayfare.envs import BaseEnvironment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.config import EnvConfig, to_name_tuple
from wayfare.envs.observations import get_slot_observation, to_numpy
from wayfare.errors import InputError, WayfareError
from wayfare.runs import EvalConfig, Rollout, evaluate
from wayfare.runs.builders import create_rollout
from wayfare.runs.episode_filters import restrict_dataset
from wayfare.runs.results import RunResult
from wayfare.tasks import Dataset, Episode, Record, Task
from wayfare.viz.frames import get_display_sensor
from wayfare.viz.outcomes import classify_outcome
from wayfare.viz.overlays import OverlayState
from wayfare.viz.scene_context import RunContext
from wayfare.viz.server import PageState, PlaySession
from wayfare.viz.summaries import format_metric, get_metric_label, get_metric_unit
from wayfare.viz.topdown import TopDownMap
from wayfare.viz.videos import match_episode_names

_AGENT_NAME = "wayfare.viz.play:Human"
"""Stored in `run.json` and compared on resume, so it must not change if the class is renamed or moved."""
_MAP_SIZE = (800, 600)
_DISPLAYED_METRICS = ("spl", "ndtw", "ne", "path_length")


@dataclass(frozen=True, kw_only=True)
class PlayConfig(EnvConfig):
    """Control the agent from a browser, and store a run. Repeating the command resumes at the next episode."""

    out: Path
    """The run's directory."""
    episodes: tuple[str, ...] = ()
    """Play only these episodes: ids, or scan/id where ids repeat."""
    port: int = 0
    """The port on 127.0.0.1. By default any free port."""
    seed: int = 0
    """Each episode's seed is derived from this and its id."""
    overwrite: bool = False
    """Delete the run in the output directory, and start again."""
    allow_changes: bool = False
    """Resume even if a scene or the oracle has changed. The result then counts the episodes of each version."""


class Human(BatchAgent):
    """Sends each observation to the page, and waits for the action. It has no privileged observations."""

    default_slots = 1

    def __init__(self, session: PlaySession, task: Task, run_directory: Path) -> None:
        self._session = session
        self._task = task
        self._run_directory = run_directory
        self._camera_name = get_display_sensor(task).name
        self.sensors = (self._camera_name,)
        self.last_record: Record | None = None
        """The latest episode of this session, which may have errored."""

    def reset(self, slot: int, seed: int) -> None:
        if self.last_record:
            self._session.request_move({**self.summarize_episode(self.last_record), "more": True})
        self._step_count = 0
        self._pending_question = ""
        self._dialog: list[tuple[str, str]] = []
        self._gps_trajectory: list[list[float]] = []

    def act(self, slots: np.ndarray, observations: dict[str, Any]) -> list[Action]:
        task = self._task
        observation = get_slot_observation(observations, 0)
        if self._pending_question:
            self._dialog.append((self._pending_question, observation["answer"]))
            self._pending_question = ""
        self._gps_trajectory.append(np.round(observation["gps"].tolist(), 2).tolist())
        point_goal = observation.get("pointgoal_with_gps_compass")
        allowed_actions = [action for action in task.actions if action not in PARAMETRIZED_MOVES]
        state = {
            "image": _encode_data_url(to_numpy(observation[self._camera_name])),
            "title": task.name,
            "instruction": observation["instruction"] if point_goal is None else _describe_point_goal(*point_goal),
            "dialog": self._dialog,
            "steps": self._step_count,
            "maxSteps": task.max_steps,
            "budget": task.dialog_budget,
            "trajectory": self._gps_trajectory,
            "compass": float(observation["compass"][0]),
            "actions": allowed_actions,
        }
        action = self._session.request_move(state, allowed_actions)
        if task.is_step(ASK if isinstance(action, str) else action):
            self._step_count += 1
        if isinstance(action, str):
            self._pending_question = action
            return [Ask(action)]
        return [action]

    @functools.cached_property
    def _run_context(self) -> RunContext:
        return RunContext(self._run_directory)

    def summarize_episode(self, record: Record) -> PageState:
        """Return the page's state for an episode that has ended: its outcome and map, or its error."""
        if record.status == "errored":
            return _create_error_state(record.episode.key, record.error)
        # Serialization keeps only the goal nearest to the final pose, so the map matches that of the report.
        record = Record.from_json(record.to_json(), self._run_directory)
        hfov = get_display_sensor(self._task).camera.hfov
        top_down = TopDownMap(
            self._run_context.get_scene_context(record), record, _MAP_SIZE, hfov, self._task.success_distance
        )
        for pose_index in range(len(record.actions)):
            top_down.reveal_visible_area(pose_index)
        return {
            "image": _encode_data_url(top_down.render(len(record.actions), OverlayState(record.poses[0]))),
            "title": record.episode.key,
            "outcome": classify_outcome(
                self._task, record, top_down.annotations.targets, top_down.annotations.distractors
            ),
            "dialog": [(turn.question, turn.answer) for turn in record.dialog],
            "scores": [
                (get_metric_label(name), f"{format_metric(name, record.metrics[name])} {get_metric_unit(name)}")
                for name in _DISPLAYED_METRICS
                if name in record.metrics
            ],
        }


def _create_error_state(title: str, error: str) -> PageState:
    return {"title": title, "outcome": "Errored", "error": error, "dialog": [], "scores": []}


def _describe_point_goal(distance: float, bearing: float) -> str:
    side = "left" if bearing > 0 else "right"
    return f"The goal is {distance:.1f} m away, {abs(math.degrees(bearing)):.0f}° to the {side}."


def _encode_data_url(image: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=92, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


class _PlayRollout(Rollout):
    """Passes every record to the `Human`, because the record of an errored episode is not stored."""

    def run(self, jobs: Iterable[tuple[Episode, int]]) -> Iterator[Record]:
        assert isinstance(self.agent, Human)
        for record in super().run(jobs):
            self.agent.last_record = record
            yield record


@dataclass(frozen=True, kw_only=True)
class _PlayEvalConfig(EvalConfig):
    """An evaluation of a `Human` on episodes that may be selected by id."""

    episodes: tuple[str, ...] = ()


@build_dataset.register
def _build_play_dataset(config: _PlayEvalConfig, task: Task) -> Dataset:
    """Read the selected episodes."""
    requested = to_name_tuple(config.episodes)
    if not requested:
        return build_dataset.dispatch(EvalConfig)(config, task)
    dataset = build_dataset.dispatch(EvalConfig)(dataclasses.replace(config, limit=None), task)
    selected = [episode for episode in dataset.episodes if match_episode_names(episode, requested)]
    unmatched = set(requested).difference(*(match_episode_names(episode, requested) for episode in selected))
    if unmatched:
        raise InputError(f"{config.split} has no episode {', '.join(sorted(unmatched))}. Check --episodes and --split.")
    return restrict_dataset(dataset, selected[: config.limit])


@create_rollout.register
def _create_play_rollout(config: _PlayEvalConfig, env: BaseEnvironment, agent: BatchAgent) -> Rollout:
    return _PlayRollout(env, agent)


def play_episodes(config: PlayConfig, announce: Callable[[str], object] = print) -> RunResult:
    """Serve episodes until all have been played.

    Args:
        config: The task, the episodes and the output directory.
        announce: Called with the page's URL when the first episode is ready.

    Returns:
        The content of the run's `result.json`. If an episode errored, `complete` is false and `errors` has the cause.

    Raises:
        InputError: The task is on a graph or has no RGB camera, an episode is unknown, or the port is unavailable.
    """
    task = build_task(config)
    if task.on_graph:
        raise InputError(f"Task {task.name} is on viewpoint graphs, which play does not support. Use r2r-ce or iign.")
    if not any(sensor.output == "rgb" for sensor in task.sensors):
        raise InputError(f"Task {task.name} has no RGB camera, which play requires. Add one to its sensors.")
    run_directory = Path(config.out).expanduser()
    settings = {name: value for name, value in vars(config).items() if name not in ("port", "out")}
    eval_config = _PlayEvalConfig(**settings, out=run_directory, agent=_AGENT_NAME, quiet=True)
    with PlaySession(config.port, announce) as session:
        if config.episodes:
            # The limit marks the result as a subset of the split.
            eval_config = dataclasses.replace(eval_config, limit=len(build_dataset(eval_config, task).episodes))
        human = Human(session, task, run_directory)
        try:
            result = evaluate(eval_config, human)
        except WayfareError as error:
            if session.is_open:
                session.show_final_state({**_create_error_state(task.name, str(error)), "more": False})
            raise
        if human.last_record:
            session.show_final_state({**human.summarize_episode(human.last_record), "more": False})
    return result
