"""The teacher's control loop for one episode: explore, ask when it is informative, approach and stop."""

import math
import random
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace

import numpy as np

from wayfare.actions import ASK, FORWARD, LEFT, RIGHT, STOP, Action, Ask
from wayfare.agents.mapping import Navigator
from wayfare.agents.mapping.planner import Frontier
from wayfare.agents.search.candidates import MAX_LIKELY_MISMATCH
from wayfare.agents.search.exploration import FrontierExplorer
from wayfare.agents.search.goal_spec import GoalSpec, parse_yes_no
from wayfare.agents.teacher.privileged_state import FLOOR_CHANGE_THRESHOLD, PrivilegedState
from wayfare.agents.teacher.questions import TOPICS, format_question
from wayfare.envs.types import Observations
from wayfare.language.instruction_templates import DIRECTIONS_HORIZON
from wayfare.language.scene_facts import SceneObject
from wayfare.npc.answers import CONFIRMATION_DISTANCE, MIN_VISIBLE_FRACTION
from wayfare.tasks import Task

USAGE_KEYS = ("frontiers", "guided_frontiers", "led_to_goal")

_MIN_VISIBLE_FRACTION = 5 * MIN_VISIBLE_FRACTION
"""The fraction of the image that an object must cover to count as observed."""
_CONFIRMATION_RANGE = 2.0
"""The distance in meters at which the teacher asks about an object. The oracle confirms only nearby objects."""
_MAX_BEARING = math.radians(25)
_MIN_PROGRESS = 1.0
"""The decrease in geodesic distance, in meters, that counts as progress."""
_MAX_IDLE_ITERATIONS = 30


class TeacherController:
    """Runs the demonstration as a coroutine that reads the latest observation each time it is resumed.

    The camera stays level, as in the training frames. `counts` is incremented in place.
    """

    def __init__(
        self,
        task: Task,
        instruction: str,
        state: PrivilegedState,
        guidance_probability: float,
        max_stalled_steps: int,
        counts: Counter[str],
        seed: int,
    ) -> None:
        self._task = task
        self._state = state
        self._guidance_probability = guidance_probability
        self._max_stalled_steps = max_stalled_steps
        self._counts = counts
        self._navigator = Navigator(replace(task, actions=(STOP, FORWARD, LEFT, RIGHT), dialog_budget=None))
        self._explorer = FrontierExplorer(self._navigator, None)
        self._goal_spec = GoalSpec.from_instruction(instruction)
        self._rng = random.Random(seed)
        self._remaining_questions = (
            0 if ASK not in task.actions else math.inf if task.dialog_budget is None else task.dialog_budget
        )
        self._distractors = list(state.same_category_objects)
        """The other objects of the goal's category that have not been excluded."""
        self._step_count = 0
        self._last_progress_step = 0
        self._best_distance = state.distance
        self._action: Action | None = None
        self._coroutine = self._run_search()
        self.status_text = ""
        """A description of the current activity, for videos."""

    def act(self, observation: Observations) -> Action:
        """Process an observation and return the next action."""
        state = self._state
        self._answer = observation["answer"]
        if not isinstance(self._action, Ask):
            state.update_depth(observation["depth"])
            self._navigator.observe(observation, self._action, state.pose[1] - state.start[1])
            self._target = next((box for box in state.targets if self._is_found(box)), None)
            self._visible_distractor = self._find_visible_distractor()
        if state.distance < self._best_distance - _MIN_PROGRESS:
            self._best_distance = state.distance
            self._last_progress_step = self._step_count
        self._action = next(self._coroutine, STOP)
        if not isinstance(self._action, Ask):
            self._step_count += 1
        return self._action

    def close(self) -> None:
        """Close the coroutine. Its reference cycle would otherwise keep the maps alive until garbage collection."""
        self._coroutine.close()

    def _is_found(self, box: np.ndarray) -> bool:
        state = self._state
        # A target that is visible through a window or from another floor does not count as found.
        return (
            state.distance < 1.5 * state.compute_box_distance(box) + 1
            and state.compute_box_visibility(box) >= _MIN_VISIBLE_FRACTION
        )

    def _find_visible_distractor(self) -> SceneObject | None:
        if self._remaining_questions < 2:
            return None
        return next(
            (
                distractor
                for distractor in self._distractors
                if self._state.compute_box_visibility(distractor.bounds) >= _MIN_VISIBLE_FRACTION
            ),
            None,
        )

    def _run_search(self) -> Generator[Action, None, None]:
        state = self._state
        if state.distance == math.inf:
            return
        self.status_text = "Looking round"
        yield from self._ask_about_goal()
        yield from self._run_until_interrupted(self._navigator.scan_surroundings())
        idle_count = 0
        while self._target is None and not self._is_near_step_limit() and idle_count < _MAX_IDLE_ITERATIONS:
            start_step = self._step_count
            goal = state.find_nearest_goal()
            self._explorer.target_height = goal[1] - state.start[1]
            if self._visible_distractor:
                yield from self._check_distractor(self._visible_distractor)
            elif state.is_approaching_stairs(goal):
                yield from self._take_stairs(goal)
            elif self._step_count - self._last_progress_step >= self._max_stalled_steps:
                yield from self._ask_and_follow_route(goal)
            else:
                yield from self._visit_frontier(goal if self._rng.random() < self._guidance_probability else None)
            idle_count = idle_count + 1 if self._step_count == start_step else 0
        if self._target is None:
            self.status_text = "Heading for the goal"
            self._counts["led_to_goal"] += 1
            yield from _run_until(
                self._follow_shortest_path(state.find_nearest_goal()), lambda: self._target is not None
            )
        yield from self._approach_target(
            min(state.targets, key=state.compute_box_distance) if self._target is None else self._target
        )

    def _is_near_step_limit(self) -> bool:
        """Return whether the remaining steps are barely sufficient for the shortest path."""
        body = self._task.body
        return self._step_count + 2 * (self._state.distance + 2) / body.step + 360 / body.turn > self._task.max_steps

    def _run_until_interrupted(self, actions: Iterable[int]) -> Iterator[int]:
        return _run_until(
            actions,
            lambda: self._target is not None or self._visible_distractor is not None or self._is_near_step_limit(),
        )

    def _follow_shortest_path(self, position: np.ndarray) -> Iterator[int]:
        yield from self._state.move_to(position)
        yield from self._state.iter_expert_actions()

    def _ask_oracle(self, subject: str, reserved_count: int = 1) -> Generator[Action, None, str]:
        """Return the answer, or an empty string if asking would leave fewer than `reserved_count` questions."""
        if self._remaining_questions <= reserved_count:
            return ""
        self._remaining_questions -= 1
        yield Ask(format_question(subject, self._goal_spec.noun, self._rng))
        return self._answer

    def _ask_about_goal(self) -> Iterator[Action]:
        """Ask for the room if it is unknown, and otherwise for an unknown attribute that a distractor has."""
        self._filter_distractors()
        topics = [topic for topic in TOPICS if topic not in self._goal_spec.attributes]
        if "room" not in topics:
            topics = [
                topic for topic in topics if any(topic in distractor.attributes for distractor in self._distractors)
            ]
        if topics:
            self._goal_spec.update_from_answer(
                (yield from self._ask_oracle("room" if "room" in topics else self._rng.choice(topics)))
            )
            self._filter_distractors()

    def _filter_distractors(self) -> None:
        def is_consistent(scene_object: SceneObject) -> bool:
            return (
                self._goal_spec.compute_mismatch(
                    scene_object.attributes | {"room": scene_object.room.name if scene_object.room else ""}
                )
                <= MAX_LIKELY_MISMATCH
            )

        self._distractors = list(filter(is_consistent, self._distractors))
        self._visible_distractor = self._find_visible_distractor()

    def _visit_frontier(self, goal: np.ndarray | None) -> Iterator[Action]:
        """Visit the frontier nearest to `goal`, or nearest to the agent if `goal` is None."""
        state = self._state
        navigator = self._navigator
        frontier = self._explorer.select_frontier() if goal is None else self._select_guided_frontier(goal)
        if frontier is None:
            self._last_progress_step = -self._max_stalled_steps
            return
        position = state.snap_to_navmesh(frontier.point)
        # The map can misclassify a table top, or the area beyond a window, as reachable floor.
        if (
            not state.compute_geodesic_distance(position)
            < 1.5 * math.dist(frontier.point, navigator.base_position) + frontier.cost + 1
        ):
            navigator.suppress_frontiers(frontier.point, 0.4)
            return
        self.status_text = f"Exploring for the {self._goal_spec.sentence}"
        self._counts["frontiers" if goal is None else "guided_frontiers"] += 1
        yield from self._run_until_interrupted(self._explorer.visit_frontier(frontier, state.move_to(position)))

    def _select_guided_frontier(self, goal: np.ndarray) -> Frontier | None:
        navigator = self._navigator
        frontiers = navigator.planner.find_frontiers(
            navigator.base_position, navigator.yaw, 30, navigator.base_position[2], 0, 0
        )
        if not frontiers:
            return None
        positions = self._state.snap_to_navmesh(np.array([frontier.point for frontier in frontiers]))
        return frontiers[int(self._state.navmesh.distance(positions, goal).argmin())]

    def _ask_and_follow_route(self, goal: np.ndarray) -> Iterator[Action]:
        """Ask for directions and follow them. If no question is available, visit the frontier nearest to `goal`."""
        state = self._state
        start_step = self._step_count
        if not (yield from self._ask_oracle("way")):
            yield from self._visit_frontier(goal)
        if self._step_count == start_step:
            self.status_text = "Following directions"
            end_distance = state.distance - DIRECTIONS_HORIZON
            yield from _run_until(
                self._follow_shortest_path(goal), lambda: state.distance <= end_distance or self._target is not None
            )
        if self._step_count == start_step and self._target is None:
            # The agent is at a goal viewpoint, but the target is outside the level camera's view.
            self._target = min(state.targets, key=state.compute_box_distance)
        self._best_distance = state.distance
        self._last_progress_step = self._step_count

    def _take_stairs(self, goal: np.ndarray) -> Iterator[Action]:
        state = self._state
        yield from self._ask_oracle("stairs")
        self.status_text = "Taking the stairs"
        yield from _run_until(
            self._follow_shortest_path(goal),
            lambda: (
                abs(state.pose[1] - goal[1]) < FLOOR_CHANGE_THRESHOLD / 3
                and self._navigator.steps_since_height_change > 1
            ),
        )
        self.status_text = "Looking round"
        yield from self._run_until_interrupted(self._navigator.scan_surroundings())

    def _check_distractor(self, scene_object: SceneObject) -> Iterator[Action]:
        """Approach and ask about a distractor that matches the known attributes, as an unprivileged agent would."""
        state = self._state
        box = scene_object.bounds
        self._distractors.remove(scene_object)
        self._visible_distractor = None
        position = state.navmesh.snap(state.pose[:3].clip(*box) * [1, 0, 1] + [0, state.pose[1], 0])
        if not state.compute_geodesic_distance(position) < 1.5 * state.compute_box_distance(box) + 1:
            return
        self.status_text = f"Going to a {self._goal_spec.noun}"
        yield from _run_until(
            state.move_to(position),
            lambda: state.compute_box_distance(box) < _CONFIRMATION_RANGE or self._target is not None,
        )
        if abs(state.compute_box_bearing(box)) > _MAX_BEARING:
            yield from _run_until(state.plan_turns_toward(box), lambda: self._target is not None)
        # If a target were also visible, the oracle would confirm the wrong object.
        if state.compute_box_visibility(box) >= _MIN_VISIBLE_FRACTION and not any(
            map(state.compute_box_visibility, state.targets)
        ):
            if parse_yes_no((yield from self._ask_oracle("check"))):
                self._target = min(state.targets, key=state.compute_box_distance)
            self._distractors = [
                distractor
                for distractor in self._distractors
                if state.compute_box_distance(distractor.bounds) > CONFIRMATION_DISTANCE
                or not state.compute_box_visibility(distractor.bounds)
            ]
            self._visible_distractor = self._find_visible_distractor()

    def _approach_target(self, box: np.ndarray) -> Iterator[Action]:
        """Approach a target, ask for confirmation once it is near and visible, and face it."""
        state = self._state
        position = self._state.find_stop_position(box)
        self.status_text = f"Going to a {self._goal_spec.noun}"

        def is_confirmable() -> bool:
            return state.distance < CONFIRMATION_DISTANCE and state.compute_box_visibility(box) >= _MIN_VISIBLE_FRACTION

        if self._remaining_questions:
            yield from _run_until(
                self._follow_shortest_path(position),
                lambda: state.compute_box_distance(box) < _CONFIRMATION_RANGE and is_confirmable(),
            )
            if abs(state.compute_box_bearing(box)) > _MAX_BEARING:
                yield from state.plan_turns_toward(box)
            if is_confirmable():
                yield from self._ask_oracle("check", reserved_count=0)
        self.status_text = f"This is the {self._goal_spec.noun}"
        yield from self._follow_shortest_path(position)
        yield from state.plan_turns_toward(box)


def _run_until(actions: Iterable[int], is_done: Callable[[], bool]) -> Iterator[int]:
    actions = iter(actions)
    while not is_done() and (action := next(actions, None)) is not None:
        yield action
