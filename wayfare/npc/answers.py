"""Computes the ground-truth content of the oracle's answers, for both the rule-based and the LLM responder."""

import re
from typing import NamedTuple

import numpy as np

from wayfare.language.instruction_templates import choose_phrase, format_directions, format_room_phrase
from wayfare.language.scene_facts import ATTRIBUTES, STRUCTURAL_CATEGORIES, SceneFacts, SceneObject
from wayfare.npc.query import OracleQuery
from wayfare.sim import Camera
from wayfare.sim.angles import compute_camera_axes

CONFIRMATION_DISTANCE = 3.0
"""As in VL-LN, the target is confirmed only within this geodesic distance in meters of a view point."""
MIN_VISIBLE_FRACTION = 0.0002
"""Minimum fraction of the image that the target must cover: 62 pixels at 640×480."""
_MAX_DEPTH = 10.0
_BOX_TOLERANCE = 0.002
_FLOOR_CHANGE_THRESHOLD = 1.5
_DESCRIPTION_TOPICS = ("kind", *ATTRIBUTES, "room", "nearby")


class TargetFact(NamedTuple):
    """A true sentence about the target, and the `values` that a paraphrase must keep. If none, it is verbatim."""

    sentence: str
    values: tuple[str, ...] = ()


def split_words(text: str) -> list[str]:
    """Split text into lowercase words and numbers."""
    return re.findall(r"[^\W_]+", text.lower())


def compute_visible_fraction(depth: np.ndarray, camera: Camera, camera_pose: np.ndarray, bounds: np.ndarray) -> float:
    """Return the fraction of a depth image whose points lie inside a box.

    Args:
        depth: [H, W] in meters, with 0 for no surface.
        camera: The image's intrinsics.
        camera_pose: [5] or [6]: x, y, z, yaw, pitch and optionally roll.
        bounds: [2, 3]: the box's minimum and maximum corners in the world frame.
    """
    low, high = bounds - camera_pose[:3]
    # Include the box's near faces, which are the object, and exclude the far faces, which touch its support.
    margin = np.minimum(_BOX_TOLERANCE, (high - low) / 4)
    low = low + np.where(low < 0, margin, -_BOX_TOLERANCE)
    high = high - np.where(high > 0, margin, -_BOX_TOLERANCE)
    is_inside = (depth > 0) & (depth < _MAX_DEPTH)
    for axis, rays in enumerate(_compute_world_rays(camera, camera_pose)):
        offsets = depth * rays
        is_inside &= (offsets >= low[axis]) & (offsets <= high[axis])
    return float(is_inside.mean())


def _compute_world_rays(camera: Camera, camera_pose: np.ndarray) -> list[np.ndarray]:
    """Return the world x, y and z components of every pixel's ray, each float32 [H, W]."""
    axes = np.array(compute_camera_axes(*camera_pose[3:]))
    if not camera.is_pinhole:
        return list(np.moveaxis(camera.compute_rays() @ axes, -1, 0).astype(np.float32))
    # A pinhole camera's rays are separable, which is several times faster.
    right, down, forward = axes
    column_rays = np.outer(right, (np.arange(camera.width) + 0.5 - camera.width / 2) / camera.focal_length)
    row_rays = np.outer(down, (np.arange(camera.height) + 0.5 - camera.height / 2) / camera.focal_length)
    return list((column_rays + forward[:, None]).astype(np.float32)[:, None] + row_rays.astype(np.float32)[..., None])


class AnswerContext:
    """The ground truth for one question. It does not use the renderer after construction."""

    def __init__(self, query: OracleQuery, facts: SceneFacts, *, check_visibility: bool) -> None:
        """`check_visibility` renders the agent's depth image, which `describe_visibility` requires."""
        self._query = query
        self._facts = facts
        self._pose = np.array(query.pose, float)
        self._rng = np.random.default_rng(query.seed)
        self._target = facts.objects[(query.episode.targets or [])[0].id]
        self.category = query.episode.category or self._target.category
        self._is_confirmed = check_visibility and query.distance < CONFIRMATION_DISTANCE and self._is_in_view()

    def _is_in_view(self) -> bool:
        query = self._query
        depth = query.depth()
        camera_pose = query.camera_pose
        if camera_pose is None:
            camera_pose = self._pose + np.array([0, query.camera_height, 0, 0, 0])
        boxes = [target.bounds or self._facts.objects[target.id].bounds for target in query.episode.targets or []]
        return any(
            compute_visible_fraction(depth, query.camera, camera_pose, np.sort(box, axis=0)) >= MIN_VISIBLE_FRACTION
            for box in boxes
        )

    def describe_visibility(self) -> str:
        """State whether the target is both near and visible. The first word is "Yes" or "No"."""
        if self._is_confirmed:
            return choose_phrase(
                self._rng, "Yes, that is the one.", "Yes, that is the right one.", "Yes, you are looking at it."
            )
        return choose_phrase(
            self._rng,
            "No, it is not one that you see close by.",
            "No, nothing close in front of you is the one.",
            "No, you are not looking at it from close by.",
        )

    def describe_route(self) -> str:
        """Describe the start of the shortest path to the nearest view point."""
        navmesh = self._query.navmesh
        position = self._pose[:3]
        goals = self._get_goals()
        lengths = navmesh.distance(position, goals)
        if not np.isfinite(lengths).any():
            return "There is no way to it from where you are."
        return format_directions(
            navmesh.path(position, goals[lengths.argmin()]), self._pose[3], self._facts, navmesh, self._rng
        )

    def _get_goals(self) -> np.ndarray:
        return np.array(self._query.episode.goals).reshape(-1, 3)

    def get_facts(self, topics: tuple[str, ...]) -> list[TargetFact]:
        """Return a fact per topic. "description" gives all known facts, and the caption if it adds information."""
        requested_topics = [topic for topic in topics if topic != "description"]
        description_topics = _DESCRIPTION_TOPICS if "description" in topics else ()
        facts_by_topic = {topic: self._build_fact(topic) for topic in (*description_topics, *requested_topics)}
        facts = [fact for fact in facts_by_topic.values() if fact]
        missing = [topic for topic in requested_topics if not facts_by_topic[topic]]
        new_words = set(split_words(self._target.caption)).difference(*(split_words(fact.sentence) for fact in facts))
        if description_topics and len(new_words) > 2:
            facts.append(TargetFact(self._target.caption))
        for topic in missing:
            facts.append(
                TargetFact("I know of nothing near it." if topic == "nearby" else f"I do not know its {topic}.")
            )
        return facts or [TargetFact("I know nothing more about it.")]

    def _build_fact(self, topic: str) -> TargetFact | None:
        target = self._target
        if topic in ATTRIBUTES:
            value = target.attributes.get(topic)
            prefix = {"material": "It is made of", "placement": "It is"}.get(topic, f"Its {topic} is")
            return TargetFact(f"{prefix} {value}.", (value,)) if value else None
        if topic == "room":
            room = target.room
            return (
                TargetFact(f"It is {format_room_phrase(room)}.", (format_room_phrase(room).split("the ", 1)[1],))
                if room and room.name
                else None
            )
        if topic == "kind":
            kind = target.kind or target.category
            return TargetFact(f"It is {_add_article(kind)}.", (kind,))
        if topic == "nearby":
            neighbors = [self._facts.objects[key] for key in target.nearby]
            names = tuple(
                dict.fromkeys(
                    neighbor.kind or neighbor.category
                    for neighbor in neighbors
                    if neighbor.category not in STRUCTURAL_CATEGORIES
                )
            )
            return (
                TargetFact(f"It is near {_join_names([_add_article(name) for name in names])}.", names)
                if names
                else None
            )
        if topic == "size":
            return _describe_size(target)
        height_difference = self._estimate_floor_height() - self._pose[1]
        floor = (
            "on the same floor as you"
            if abs(height_difference) < _FLOOR_CHANGE_THRESHOLD
            else "upstairs"
            if height_difference > 0
            else "downstairs"
        )
        return TargetFact(
            f"It is {floor}.", ("same floor" if abs(height_difference) < _FLOOR_CHANGE_THRESHOLD else floor,)
        )

    def _estimate_floor_height(self) -> float:
        goals = self._get_goals()
        distances = np.linalg.norm(goals - self._target.bounds.mean(0), axis=1)
        return float(np.median(goals[distances <= distances.min() + 1, 1]) if len(goals) else self._target.bounds[0, 1])


def _describe_size(target: SceneObject) -> TargetFact:
    x, height, z = np.ptp(target.bounds, axis=0).clip(min=0.1)
    height_text = f"{height:.1f}"
    width_text = f"{max(x, z):.1f}"
    return TargetFact(
        f"It is about {height_text} meters tall and {width_text} meters across.", (height_text, width_text)
    )


def _add_article(noun: str) -> str:
    is_plural = noun.endswith("s") and not noun.endswith(("ss", "us")) and " of " not in noun
    return noun if is_plural else f"{'an' if noun.startswith(('a', 'e', 'i', 'o', 'um', 'up')) else 'a'} {noun}"


def _join_names(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
