"""The control loop of one search episode: explore, ask, approach, confirm and stop."""

import math
from collections.abc import Generator, Iterator

import numpy as np

from wayfare.actions import ASK, FORWARD, LEFT, REFUSAL, RIGHT, STOP, Action, Ask
from wayfare.agents.mapping import Navigator, ObjectInstance, ValueMap
from wayfare.agents.search.candidates import MAX_LIKELY_MISMATCH, MAX_MISMATCH, CandidateRanker
from wayfare.agents.search.directions import parse_directions
from wayfare.agents.search.exploration import FLOOR_HEIGHT, FrontierExplorer
from wayfare.agents.search.goal_spec import GoalSpec, parse_yes_no
from wayfare.agents.search.perception import PerceptionResult
from wayfare.envs.types import Observations
from wayfare.tasks import Task

_FALLBACK_STEP_FRACTION = 0.86
"""The fraction of the step limit after which the best candidate is accepted despite mismatches."""
_MAX_APPROACH_STEPS = 120
_ROUTE_QUESTION_INTERVAL = 35
"""The number of steps since the last question after which the agent asks for directions."""
_MAX_ROUTE_QUESTIONS = 3
"""The dialog budget is not observed. This limit reserves one of VL-LN's five questions for confirmation."""
_MAX_STOP_DISTANCE = 0.97
_MAX_IDLE_ITERATIONS = 50


class SearchController:
    """Runs the search as a coroutine that reads the latest observation each time it is resumed."""

    def __init__(self, task: Task, instruction: str, use_value_map: bool) -> None:
        self.goal_spec = GoalSpec.from_instruction(instruction)
        self.navigator = Navigator(task)
        self.value_map = ValueMap(self.navigator.depth_projector.sensor.camera.hfov) if use_value_map else None
        self.explorer = FrontierExplorer(self.navigator, self.value_map)
        self.candidates = CandidateRanker(self.goal_spec, self.navigator.depth_projector.sensor.height)
        self.status_text = ""
        """A description of the current activity, for videos."""
        self.frame_index = 0
        self.requires_perception = False
        """Whether perception must run on the next frame, regardless of `perceive_every`."""
        self._task = task
        self._may_ask = ASK in task.actions
        self._step_count = 0
        self._last_question_step = 0
        self._route_question_count = 0
        self._last_perceived_frame = 0
        self._answer = ""
        self._action: Action | None = None
        self._coroutine = self._run_search()

    def observe(self, observation: Observations) -> None:
        """Integrate an observation into the map."""
        self.frame_index += 1
        self._answer = observation["answer"]
        self.navigator.observe(observation, self._action)

    def integrate_perception(self, perception: PerceptionResult) -> None:
        """Add the latest frame's detections and score to the object and value maps."""
        navigator = self.navigator
        self._last_perceived_frame = self.frame_index
        for detection in perception.detections:
            offsets = navigator.depth_projector.get_mask_offsets(detection.mask)
            if len(offsets):
                self.candidates.objects.add(
                    detection.label, detection.attributes, offsets, navigator.camera_position, self.frame_index
                )
        if self.value_map and perception.goal_score is not None:
            self.value_map.add(
                navigator.base_position,
                navigator.yaw,
                navigator.depth_projector.get_column_ranges(),
                perception.goal_score,
            )

    def act(self) -> Action:
        """Return the next action. The last allowed step is always STOP, since a timeout cannot succeed."""
        action = STOP if self._step_count >= self._task.max_steps - 1 else next(self._coroutine, STOP)
        if self._task.is_step(action if isinstance(action, int) else ASK):
            self._step_count += 1
        self._action = action
        return action

    def close(self) -> None:
        """Close the coroutine. Its reference cycle would otherwise keep the maps alive until garbage collection."""
        self._coroutine.close()

    def _run_search(self) -> Generator[Action, None, None]:
        self.status_text = "Looking round"
        yield from self._ask_about_goal()
        yield from self._run_until_candidate(self.navigator.scan_surroundings())
        idle_count = 0
        while idle_count < _MAX_IDLE_ITERATIONS:
            start_frame = self.frame_index
            candidate = self._select_candidate()
            if candidate is None and self._should_ask_route():
                yield from self._run_until_candidate(self._ask_and_follow_route())
                continue
            frontier = self.explorer.select_frontier() if candidate is None else None
            if frontier:
                self.status_text = f"Exploring for the {self.goal_spec.sentence}"
                yield from self._run_until_candidate(self.explorer.visit_frontier(frontier))
            elif candidate:
                if (yield from self._visit_candidate(candidate)):
                    return
            else:
                self.status_text = "Nowhere is left to look"
                candidate = self._select_candidate(math.inf)
                if candidate:
                    yield from self._approach_candidate(candidate)
                return
            idle_count = idle_count + 1 if self.frame_index == start_frame else 0

    def _select_candidate(self, max_mismatch: float = MAX_LIKELY_MISMATCH) -> ObjectInstance | None:
        max_mismatch = max(max_mismatch, MAX_MISMATCH) if self._is_near_step_limit() else max_mismatch
        return self.candidates.select_best(self.navigator.base_position, self._step_count, max_mismatch)

    def _is_near_step_limit(self) -> bool:
        return self._step_count > _FALLBACK_STEP_FRACTION * self._task.max_steps

    def _run_until_candidate(self, actions: Iterator[Action]) -> Iterator[Action]:
        while not self._select_candidate() and (action := next(actions, None)) is not None:
            yield action

    def _ask_oracle(self, question: str) -> Generator[Action, None, str]:
        """Return the oracle's answer, or an empty string if the dialog budget is exhausted."""
        if self._may_ask:
            self._last_question_step = self._step_count
            yield Ask(question)
            self._may_ask = self._answer != REFUSAL
        return self._answer if self._may_ask else ""

    def _ask_about_goal(self) -> Iterator[Action]:
        self.goal_spec.update_from_answer(
            (yield from self._ask_oracle("Can you describe it, and tell me which floor it is on?"))
        )
        if self.goal_spec.floor_offset is None or "room" not in self.goal_spec.attributes:
            self.goal_spec.update_from_answer((yield from self._ask_oracle("Which room is it in, and on which floor?")))
        if self.goal_spec.floor_offset is not None:
            self.explorer.target_height = self.goal_spec.floor_offset * FLOOR_HEIGHT

    def _should_ask_route(self) -> bool:
        is_due = self._step_count - self._last_question_step >= _ROUTE_QUESTION_INTERVAL
        return (
            self._may_ask
            and is_due
            and (self._route_question_count < _MAX_ROUTE_QUESTIONS or self._step_count > self._task.max_steps / 2)
        )

    def _ask_and_follow_route(self) -> Iterator[Action]:
        navigator = self.navigator
        explorer = self.explorer
        self._route_question_count += 1
        directions = parse_directions(
            (yield from self._ask_oracle("Which way should I go?")), navigator.base_position[:2], navigator.yaw
        )
        if len(directions.polyline) < 2:
            return
        self.status_text = "Following directions"
        explorer.directions = directions
        height = navigator.base_position[2]
        if directions.climb and (
            explorer.target_height is None or (explorer.target_height - height) * directions.climb < 0.3
        ):
            explorer.target_height = height + directions.climb * FLOOR_HEIGHT
        end = np.append(directions.polyline[-1], height + directions.climb * 1.2)
        forward_count = 0
        for action in navigator.go_to(end, reach=0.8, rise=1.5 if directions.climb else 0.5):
            if action == FORWARD:
                forward_count += 1
            if forward_count > 30 or math.dist(navigator.base_position[:2], end[:2]) < 0.6:
                return
            yield action

    def _confirm_goal(self) -> Generator[Action, None, bool | None]:
        """Ask whether the object in view is the goal, rephrasing after an unclear answer. None means unknown."""
        for question in ("Is this the one you mean?", "Is this it, yes or no?", "Have I found it?"):
            is_goal = parse_yes_no((yield from self._ask_oracle(question)))
            if is_goal is not None:
                return is_goal
        return None

    def _visit_candidate(self, candidate: ObjectInstance) -> Generator[Action, None, bool]:
        """Approach and confirm a candidate. Return whether to stop there."""
        self.status_text = f"Going to a {candidate.label}"
        has_arrived = yield from self._approach_candidate(candidate)
        if has_arrived is None:
            return False
        if not has_arrived:
            self.candidates.defer_instance(candidate, self._step_count)
            return False
        is_goal = self._is_near_step_limit() or (yield from self._confirm_goal())
        if is_goal is False:
            self.candidates.reject_instance(candidate)
            return False
        if is_goal is None and self.candidates.lacks_expected_neighbors(candidate):
            for action in self.navigator.scan_surroundings():
                yield action
                if not self.candidates.lacks_expected_neighbors(candidate):
                    break
            else:
                self.candidates.deprioritize_instance(candidate)
                return False
        self.status_text = f"This is the {self.goal_spec.noun}"
        return True

    def _approach_candidate(self, candidate: ObjectInstance) -> Generator[Action, None, bool | None]:
        """Move to a view of `candidate`. Return whether that succeeded, or None if a better candidate appeared."""
        navigator = self.navigator
        start_step = self._step_count
        is_best_candidate = candidate is self._select_candidate()

        def plan_path() -> np.ndarray | None:
            camera_height = navigator.depth_projector.sensor.height
            # An object far above or below the camera leaves the field of view at close range.
            height_difference = np.abs(np.median(candidate.cloud[:, 2]) - navigator.camera_position[2])
            ideal_distance = float(np.clip(0.7 * height_difference, 0.5, 0.75))
            return navigator.planner.plan_to_viewpoint(
                navigator.base_position, navigator.yaw, candidate.cloud, camera_height, ideal_distance
            )

        for _ in range(3):
            for move_index, action in enumerate(navigator.follow_path(plan_path)):
                if self._step_count - start_step > _MAX_APPROACH_STEPS:
                    return False
                yield action
                if (
                    is_best_candidate
                    and move_index % 4 == 3
                    and not self._is_near_step_limit()
                    and self._select_candidate() is not candidate
                ):
                    return None
            if (
                math.dist(candidate.find_nearest_point(navigator.base_position)[:2], navigator.base_position[:2])
                <= _MAX_STOP_DISTANCE
            ):
                return (yield from self._look_at_candidate(candidate))
        return False

    def _look_at_candidate(self, candidate: ObjectInstance) -> Generator[Action, None, bool]:
        navigator = self.navigator
        centroid = candidate.cloud[:, :3].mean(0)
        horizontal_distance = math.dist(centroid[:2], navigator.base_position[:2])
        vertical_offset = centroid[2] - navigator.camera_position[2]
        self.requires_perception = True
        yield from navigator.turn_toward(centroid)
        yield from navigator.tilt_camera(np.clip(math.atan2(vertical_offset, horizontal_distance), -0.8, 0.8))
        if self._last_perceived_frame < self.frame_index:
            yield from (LEFT, RIGHT)
        self.requires_perception = False
        return candidate.last_seen == self.frame_index
