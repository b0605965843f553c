"""Non-image observations: their readers, their spaces, and whether they are privileged."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from wayfare.actions import ACTION_NAMES, LEFT, NO_ACTION, RIGHT, STOP
from wayfare.envs.base import BaseEnvironment
from wayfare.envs.category_image import CATEGORY_SENSOR, build_category_sensors
from wayfare.envs.continuous.instances import observe_instances
from wayfare.envs.observation_registry import REGISTERED_TERMS, create_checked_term
from wayfare.envs.sensor_suite import ObservationReader, ObservationTerm, SensorSuite
from wayfare.envs.text import UnicodeText
from wayfare.envs.topdown_map import MAP_SIZE, render_topdown_map
from wayfare.envs.types import ImageBatch, Observations
from wayfare.errors import InputError
from wayfare.sim.camera import OUTPUTS, Sensor
from wayfare.sim.navmesh.format import MAX_COORDINATE
from wayfare.tasks import Task

STANDARD_OBSERVATIONS = ("gps", "compass", "instruction", "answer")


def _make_box_factory(*high: float) -> Callable[[], Space]:
    return lambda: spaces.Box(-np.array(high, np.float32), np.array(high, np.float32))


def _make_status_term(name: str, *high: float, privileged: bool = False) -> ObservationTerm:
    return ObservationTerm(lambda env, slots: env.status[name].take(slots, 0), _make_box_factory(*high), privileged)


def _build_action_id_space() -> Space:
    return spaces.Discrete(len(ACTION_NAMES) + 1, start=NO_ACTION)


def _read_poses(env: BaseEnvironment, slots: np.ndarray) -> np.ndarray:
    return np.stack([env.pose(slot) for slot in slots.tolist()])


def _read_gps_3d(env: BaseEnvironment, slots: np.ndarray) -> np.ndarray:
    """Return habitat-lab's three-dimensional GPS: meters right, up and backward from the start pose."""
    forward, right = env.status["gps"][slots].T
    heights = [env.pose(slot)[1] - np.float32(env.episodes[slot].start_position[1]) for slot in slots.tolist()]
    return np.stack([right, heights, -forward], 1, dtype=np.float32)


def _read_topdown_maps(env: Any, slots: np.ndarray) -> np.ndarray:
    maps = [render_topdown_map(env.navmesh(slot), env.pose(slot)) for slot in slots.tolist()]
    return np.array(maps, np.uint8).reshape(-1, MAP_SIZE, MAP_SIZE, 1)


def _read_instructions(env: BaseEnvironment, slots: np.ndarray) -> tuple[str, ...]:
    return tuple([env.episodes[slot].instruction for slot in slots.tolist()])


def _read_answers(env: BaseEnvironment, slots: np.ndarray) -> tuple[str, ...]:
    return tuple(map(env.dialog.answers.__getitem__, slots.tolist()))


def _read_categories(env: BaseEnvironment, slots: np.ndarray) -> np.ndarray:
    category_ids = [env.episodes[slot].category_id for slot in slots.tolist()]
    return np.array([[-1 if category_id is None else category_id] for category_id in category_ids], np.int64)


def _read_trajectory_id(env: BaseEnvironment, slot: int) -> int | str:
    route = env.episodes[slot].route
    return int(route) if route.isdecimal() else route


def _read_replay_actions(env: BaseEnvironment, slots: np.ndarray) -> np.ndarray:
    # RxR's ground truth turns 30 degrees at a time, and InternNav's body 15.
    repeats = round((env.task.benchmark.layout.truth_turn or 0) / env.task.body.turn)
    next_actions = []
    for slot in slots.tolist():
        episode = env.episodes[slot]
        action_count = env.status["actions"].item(slot)
        if not (episode.truth and episode.truth.actions):
            raise InputError(
                f"Episode {episode.key} has no ground-truth actions to replay. Put the split's `_gt.json.gz` "
                "beside its episode file, or give --ground-truth-file; R2R-CE's is in the preprocessed release."
            )
        actions = episode.truth.actions
        if repeats > 1:
            actions = [action for action in actions for _ in range(repeats if action in (LEFT, RIGHT) else 1)]
        next_actions.append(actions[action_count] if action_count < len(actions) else STOP)
    return np.array(next_actions)


def map_over_slots(read: Callable[[Any, int], object]) -> ObservationReader:
    """Convert a reader of one slot to a reader of a batch."""
    return lambda env, slots: tuple([read(env, slot) for slot in slots.tolist()])


MAX_DISTANCE = 4 * MAX_COORDINATE
OBSERVATION_TERMS = {
    "gps": _make_status_term("gps", MAX_DISTANCE, MAX_DISTANCE),
    "compass": _make_status_term("compass", math.pi),
    "instruction": ObservationTerm(_read_instructions, UnicodeText),
    "answer": ObservationTerm(_read_answers, UnicodeText),
    "objectgoal": ObservationTerm(
        _read_categories, lambda: spaces.Box(-1, np.iinfo(np.int32).max, (1,), np.int64), privileged=True
    ),
    "heading": _make_status_term("heading", math.pi),
    "gps_3d": ObservationTerm(_read_gps_3d, _make_box_factory(MAX_DISTANCE, MAX_DISTANCE, MAX_DISTANCE)),
    "collided": ObservationTerm(
        lambda env, slots: env.status["collided"][slots, None], lambda: spaces.Box(0, 1, (1,), np.bool_)
    ),
    "action_count": ObservationTerm(
        lambda env, slots: env.status["actions"][slots, None].astype(np.int64),
        lambda: spaces.Box(0, np.iinfo(np.int32).max, (1,), np.int64),
    ),
    "topdown_map": ObservationTerm(
        _read_topdown_maps, lambda: spaces.Box(0, 255, (MAP_SIZE, MAP_SIZE, 1), np.uint8), privileged=True
    ),
    "instruction_tokens": ObservationTerm(
        map_over_slots(lambda env, slot: list(env.episodes[slot].tokens or ())), None
    ),
    "trajectory_id": ObservationTerm(map_over_slots(_read_trajectory_id), None),
    "pointgoal_with_gps_compass": _make_status_term(
        "pointgoal_with_gps_compass", MAX_DISTANCE, math.pi, privileged=True
    ),
    "pose": ObservationTerm(
        _read_poses, _make_box_factory(MAX_DISTANCE, MAX_DISTANCE, MAX_DISTANCE, math.pi, MAX_DISTANCE), privileged=True
    ),
    "navmesh": ObservationTerm(map_over_slots(lambda env, slot: env.navmesh(slot)), None, privileged=True),
    "episode": ObservationTerm(map_over_slots(lambda env, slot: env.episodes[slot]), None, privileged=True),
    "summary": ObservationTerm(
        map_over_slots(lambda env, slot: env.dataset.summary_folders.get(env.episodes[slot].scan)),
        None,
        privileged=True,
    ),
    "instances": ObservationTerm(observe_instances, None, privileged=True),
    "expert_action": ObservationTerm(lambda env, slots: env.expert(slots), _build_action_id_space, privileged=True),
    "replay_action": ObservationTerm(_read_replay_actions, _build_action_id_space, privileged=True),
}


def register_observation(
    name: str, read: ObservationReader, space: Space | Callable[[], Space] | None = None, privileged: bool = False
) -> None:
    """Add an observation that an agent or a task can request by name. A repeated call replaces the earlier one.

    Args:
        name: The observation's key.
        read: Takes the environment and int64 [N] slot indices, and returns N values, as an array or a sequence.
        space: The Gymnasium space of one value, or a function that returns it. Each value is checked against it, and
            converted to its dtype. Without a space, the observation is unavailable through Gymnasium.
        privileged: Whether it reveals what a robot cannot sense. A result lists its agent's privileges.

    Raises:
        InputError: `name` is not an identifier or is built in, `read` is not callable, or `space` is not a space.
    """
    if not (isinstance(name, str) and name.isidentifier()):
        raise InputError(f"An observation's name must be a Python identifier, got {name!r:.80}.")
    if name in (*OBSERVATION_TERMS, *OUTPUTS, CATEGORY_SENSOR):
        raise InputError(f"Observation {name!r} is built in. Register yours under another name.")
    REGISTERED_TERMS[name] = create_checked_term(name, read, space, privileged)


def resolve_sensors(
    task: Task,
    requested: Iterable[str],
    available_terms: Mapping[str, ObservationTerm] = OBSERVATION_TERMS,
    default_names: Iterable[str] = STANDARD_OBSERVATIONS,
) -> SensorSuite:
    """Resolve the names in an agent's `sensors`. "rgb" stands for every RGB camera, and likewise for the others."""
    requested = tuple(requested)
    category_sensors = build_category_sensors(task)
    camera_names = [name for sensor in (*task.sensors, *category_sensors) for name in (sensor.name, sensor.output)]
    built_in_names = dict.fromkeys([*camera_names, *available_terms])
    for name in (*requested, *task.observations):
        if name in REGISTERED_TERMS and name in built_in_names:
            raise InputError(f"{task.name} already has a sensor {name!r}. Register yours under another name.")
        if name not in REGISTERED_TERMS and name not in built_in_names:
            choices = ", ".join([*built_in_names, *REGISTERED_TERMS])
            raise InputError(f"{task.name} has no sensor {name!r}. Choose from: {choices}.")
    available_terms = {**REGISTERED_TERMS, **available_terms}
    cameras = tuple(sensor for sensor in task.sensors if sensor.name in requested or sensor.output in requested)
    if CATEGORY_SENSOR in requested:
        cameras += category_sensors
    terms = {
        name: available_terms[name]
        for name in (*default_names, *task.observations, *requested)
        if name in available_terms
    }
    privileges = {name for name, term in terms.items() if term.privileged and name not in task.observations}
    privileges |= {"semantic" for sensor in cameras if sensor.output == "semantic"}
    return SensorSuite(cameras, terms, tuple(sorted(privileges)))


def get_slot_observation(observations: Observations, index: int) -> Observations:
    """Extract one slot's observation from a batch."""
    return {name: values[index] for name, values in observations.items()}


def to_numpy(frames: ImageBatch) -> np.ndarray:
    """Return frames as a NumPy array, copying a tensor to the CPU."""
    return frames if isinstance(frames, np.ndarray) else frames.cpu().numpy()


def _build_frame_space(sensor: Sensor, views: tuple[int, ...]) -> Space:
    size = (*views, sensor.camera.height, sensor.camera.width)
    limits = sensor.depth_range
    if sensor.output == "rgb":
        return spaces.Box(0, 255, (*size, 3), np.uint8)
    if sensor.output == "semantic":
        return spaces.Box(0, np.iinfo(np.int32).max, (*size, 1), np.int32)
    low, high = (0, 1) if limits.normalize else (limits.low, limits.high)
    return spaces.Box(low, high, (*size, 1), np.float32)


def build_observation_space(selection: SensorSuite, views: tuple[int, ...] = ()) -> spaces.Dict:
    """Return the space of one slot's observation. `views` is prepended to the shape of each camera's frame."""
    entries = {sensor.name: _build_frame_space(sensor, views) for sensor in selection.cameras}
    for name, term in selection.terms.items():
        if term.space is None:
            raise InputError(f"Sensor {name!r} has no Gymnasium space. Leave it out, or use wayfare.envs.Environment.")
        entries[name] = term.space()
    return spaces.Dict(entries)
