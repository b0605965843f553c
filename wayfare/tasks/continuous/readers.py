"""The episode files of Habitat's navigation datasets, VLN-CE and VL-LN Bench, read as habitat-lab reads them.

Unknown keys are ignored, except those that give an episode a kind of goal that the task does not score.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from wayfare.errors import InputError
from wayfare.sim.navmesh.format import MAX_COORDINATE
from wayfare.sim.scenes.layout import get_scene_name
from wayfare.tasks.episode_fields import EpisodeSource
from wayfare.tasks.episodes import Episode, GroundTruth, TargetObject
from wayfare.tasks.splits import SplitRequest
from wayfare.utils.files import parse_json

Number = Annotated[float, msgspec.Meta(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
Point = tuple[Number, Number, Number]
Id = int | str

_UNSUPPORTED_KEYS = {
    "goal_image_id": "InstanceImageNav (image goals)",
    "tasks": "GOAT-Bench (a sequence of subtasks)",
    "distractors": "MultiON (an ordered sequence of goals)",
    "question": "EQA (embodied question answering)",
    "rigid_objs": "Rearrangement",
}
"""By a key of an episode, the benchmark that it identifies."""


class _AgentState(msgspec.Struct):
    position: Point


class _ViewPoint(msgspec.Struct):
    agent_state: _AgentState


class _Goal(msgspec.Struct):
    position: Point
    object_id: Id | None = None
    object_category: str | None = None
    bbox: tuple[Number, Number, Number, Number, Number, Number] | None = None
    view_points: list[_ViewPoint] | None = None


class _Instruction(msgspec.Struct):
    instruction_text: str
    instruction_tokens: list[int | str] | None = None
    instruction_id: Id | None = None
    instance_id: list[str] | None = None
    language: str | None = None


class _EpisodeInfo(msgspec.Struct):
    role: Any = None


class _Episode(msgspec.Struct):
    episode_id: Id
    scene_id: Annotated[str, msgspec.Meta(min_length=1)]
    start_position: Point
    start_rotation: tuple[Number, Number, Number, Number]
    scene_dataset_config: str | None = None
    info: _EpisodeInfo | None = None
    goals: list[_Goal] | None = None
    instruction: _Instruction | None = None
    trajectory_id: Id | None = None
    reference_path: list[Point] | None = None
    object_category: str | list[str] | None = None
    children_object_categories: list[str] | None = None
    goal_image_id: object = None
    tasks: object = None
    distractors: object = None
    question: object = None
    rigid_objs: object = None


class EpisodeFile(msgspec.Struct):
    """The parsed content of a main file or of a per-scene file."""

    episodes: list[_Episode]
    goals_by_category: dict[str, list[_Goal]] | None = None
    category_to_task_category_id: dict[str, int] | None = None
    content_scenes_path: str | None = None
    generated: dict[str, Any] | None = None


def parse_episode_file(content: bytes, path: Path) -> EpisodeFile:
    """Parse and validate a file. Errors name `path` and the field."""
    if b'"scan"' in content[:65536] and content[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
        raise InputError(f"{path} holds episodes on viewpoint graphs. Use --task r2r, reverie, soon or cvdn.")
    # RxR's word times are not used, and a NaN among them would send the whole file to the slow parser.
    return parse_json(content.replace(b'_time": NaN', b'_time": 0'), EpisodeFile, path)


class _Goals(NamedTuple):
    positions: list[Point]
    targets: list[TargetObject] | None = None


class EpisodeBuilder:
    """Builds the episodes of one split. As in habitat-lab, its files share their tables of goals and categories.

    Args:
        request: Determines the goal type of the episodes, and RxR's roles. With several roles, each episode's
            `info.role` decides.
        ground_truths: The ground truth by stored episode id.
    """

    def __init__(self, request: SplitRequest, ground_truths: dict[str, GroundTruth]) -> None:
        self._request = request
        self._roles = request.roles
        self._ground_truths = ground_truths
        self._goals_by_category: dict[str, list[_Goal]] = {}
        # Episodes that seek the same objects share one list of view points.
        self._shared_goals: dict[tuple[str, ...], _Goals] = {}
        self._next_index_by_scan: dict[str, int] = {}
        self._path = Path()
        self._source: EpisodeSource | None = None
        self.category_ids: dict[str, int] = {}
        """habitat-lab observes the table of the last file that has one."""
        self.has_followers = False
        """Whether any episode's `info.role` is "follower"."""

    def build_episodes(self, file: EpisodeFile, path: Path) -> list[Episode]:
        """Return a file's episodes, in order."""
        self._path = path
        self._source = self._request.get_episode_source(path)
        self.category_ids |= file.category_to_task_category_id or {}
        for stored in file.episodes:
            self._check_supported(stored, file)
        ids = [str(stored.episode_id) for stored in file.episodes]
        scans = [get_scene_name(stored.scene_id) for stored in file.episodes]
        if self._request.layout.goals == "category":
            ids = self._number_episodes(scans)
            if file.goals_by_category is None:
                file.goals_by_category = _collect_inline_goals(file.episodes)
        if file.goals_by_category:
            self._goals_by_category |= file.goals_by_category
            self._shared_goals.clear()
        return list(map(self._build_episode, file.episodes, ids, scans, range(len(ids))))

    def _number_episodes(self, scans: Sequence[str]) -> list[str]:
        """ObjectNav's stored ids repeat, so habitat-lab numbers each file from 0. A scan's later files continue."""
        first_index = max((self._next_index_by_scan.get(scan, 0) for scan in scans), default=0)
        self._next_index_by_scan |= dict.fromkeys(scans, first_index + len(scans))
        return [str(first_index + index) for index in range(len(scans))]

    def _create_error(self, stored: _Episode, problem: str) -> InputError:
        return InputError(f"{self._path}: episode {stored.episode_id} {problem}")

    def _check_supported(self, stored: _Episode, file: EpisodeFile) -> None:
        for key, name in _UNSUPPORTED_KEYS.items():
            if getattr(stored, key) is not None:
                raise self._create_error(stored, f"has `{key}`, so this is {name}, which Wayfare does not run.")
        if isinstance(stored.object_category, list):
            problem = "has several `object_category` values, as in MultiON, which Wayfare does not run."
            raise self._create_error(stored, problem)
        is_handle = stored.scene_dataset_config not in (None, "default") and not Path(stored.scene_id).suffix
        if is_handle or stored.scene_id.endswith(".scene_instance.json"):
            raise self._create_error(
                stored,
                f"has `scene_id` {stored.scene_id!r:.200}, a scene instance as in HSSD, ProcTHOR or ReplicaCAD. "
                "Wayfare does not run those benchmarks: it needs each scene as one mesh file.",
            )
        goal_type = self._request.layout.goals
        if goal_type != "instance" and stored.instruction and stored.instruction.instance_id:
            raise self._create_error(stored, "seeks the object in `instruction.instance_id`. Use --task iign or ign.")
        if goal_type != "category" and stored.children_object_categories:
            raise self._create_error(stored, "has `children_object_categories`. Use --task ovon.")
        if goal_type == "point" and (file.goals_by_category or any(goal.view_points for goal in stored.goals or ())):
            problem = "seeks an object's `view_points`, not a point. Use --task objectnav, objectnav-hm3d-v2 or ovon."
            raise self._create_error(stored, problem)

    def _build_episode(self, stored: _Episode, episode_id: str, scan: str, index: int) -> Episode:
        if self._request.has_instructions and stored.instruction is None:
            raise self._create_error(
                stored, 'has no `instruction`. Add it as {"instruction_text": "..."}, or check the task.'
            )
        category = str(stored.object_category or "")
        instruction = stored.instruction or _Instruction(f"Find the {category.replace('_', ' ')}." if category else "")
        goals = self._get_goals(stored, instruction)
        if self._request.layout.goals == "category" and not category:
            raise self._create_error(stored, "has no `object_category`. Add it, or check the task.")
        return Episode(
            id=episode_id,
            scan=scan,
            scene=stored.scene_id,
            start_position=stored.start_position,
            start_rotation=self._get_rotation(stored),
            goals=goals.positions,
            targets=goals.targets,
            category=category,
            category_id=self.category_ids.get(category),
            instruction=instruction.instruction_text,
            instruction_id=_format_id(instruction.instruction_id),
            language=instruction.language or "",
            role=self._get_role(stored),
            route=_format_id(stored.trajectory_id),
            reference_path=stored.reference_path,
            tokens=_get_token_ids(instruction.instruction_tokens),
            truth=self._ground_truths.get(str(stored.episode_id)),
            _source=self._source,
            _source_index=index,
        )

    def _get_role(self, stored: _Episode) -> str:
        if not self._roles:
            return ""
        role = stored.info.role if stored.info else None
        if role not in ("guide", "follower"):
            role = "follower" if "follower" in self._path.name else "guide"
        if role == "follower":
            self.has_followers = True
        return role if role in self._roles else self._roles[0]

    def _get_rotation(self, stored: _Episode) -> tuple[float, float, float, float]:
        x, y, z, w = stored.start_rotation
        norm = math.hypot(y, w)
        if math.hypot(x, z) > 1e-3 or abs(norm - 1) > 1e-2:
            cause = " It has w first (w, x, y, z), as NavSpace's files do." if norm < 1e-3 < math.hypot(x, z) else ""
            raise InputError(
                f"{self._path}: the `start_rotation` of episode {stored.episode_id} is not a rotation about +Y.{cause} "
                "Expected a unit quaternion [0, sin(yaw / 2), 0, cos(yaw / 2)]."
            )
        # Habitat takes a nearly unit quaternion as it is, so only one that it would refuse is normalized.
        return (0.0, y, 0.0, w) if abs(norm - 1) < 1e-5 else (0.0, y / norm, 0.0, w / norm)

    def _get_goals(self, stored: _Episode, instruction: _Instruction) -> _Goals:
        goal_type = self._request.layout.goals
        if goal_type == "point":
            return _Goals([goal.position for goal in stored.goals or ()])
        categories = dict.fromkeys([stored.object_category, *(stored.children_object_categories or ())])
        keys = tuple(_get_goals_key(stored, category) for category in categories)
        # habitat-lab replaces an ObjectNav episode's own goals with those of the table.
        is_inline = bool(stored.goals) and (goal_type == "instance" or keys[0] not in self._goals_by_category)
        if not is_inline and keys in self._shared_goals:
            return self._shared_goals[keys]
        objects = list((stored.goals if is_inline else self._goals_by_category.get(keys[0])) or ())
        # OVON counts the objects of every child category, and skips one that has none in the scene.
        for key in keys[1:]:
            objects += self._goals_by_category.get(key, [])
        view_points = [point.agent_state.position for goal in objects for point in goal.view_points or ()]
        if not view_points:
            problem = f"has no `view_points`, in `goals` or under {keys[0]!r:.200} in `goals_by_category`. Add them."
            raise self._create_error(stored, problem)
        ids = instruction.instance_id or [_format_id(goal.object_id) for goal in objects]
        if goal_type == "instance" and not (len(ids) == len(objects) and ids[0] and objects[0].bbox):
            raise self._create_error(stored, "needs an `instruction.instance_id` and a `bbox` for each goal. Add them.")
        targets = [
            TargetObject(id=name, position=goal.position, bounds=_get_corners(goal.bbox) if goal.bbox else None)
            for name, goal in zip(ids, objects, strict=True)
        ]
        goals = _Goals(view_points, targets)
        if not is_inline and goal_type == "category":
            self._shared_goals[keys] = goals
        return goals


def _get_goals_key(stored: _Episode, category: object) -> str:
    return f"{stored.scene_id.rpartition('/')[2]}_{category}"


def _collect_inline_goals(episodes: Sequence[_Episode]) -> dict[str, list[_Goal]]:
    """Build `goals_by_category` as habitat-lab does for a file without it, and set each episode's category."""
    goals_by_category: dict[str, list[_Goal]] = {}
    for stored in episodes:
        if stored.goals:
            stored.object_category = stored.goals[0].object_category or stored.object_category
            goals_by_category.setdefault(_get_goals_key(stored, stored.object_category), stored.goals)
    return goals_by_category


def _get_token_ids(tokens: list[Any] | None) -> list[int] | None:
    """habitat-lab also allows words as tokens, which are no vocabulary indices."""
    if not tokens or isinstance(tokens[0], int):
        return tokens
    return list(map(int, tokens)) if all(str(token).isdecimal() for token in tokens) else None


def _get_corners(box: tuple[float, ...]) -> tuple[Point, Point]:
    x0, y0, z0, x1, y1, z1 = box
    return (min(x0, x1), min(y0, y1), min(z0, z1)), (max(x0, x1), max(y0, y1), max(z0, z1))


def _format_id(value: Id | None) -> str:
    return "" if value is None else str(value)
