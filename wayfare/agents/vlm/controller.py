"""The control loop of one `vlm` episode, written as a coroutine."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from typing import Any

from wayfare.actions import LEFT, LOOK_DOWN, LOOK_UP, REFUSAL, Action, Ask, Decision
from wayfare.agents.vlm.config import VlmAgentConfig
from wayfare.agents.vlm.followers import PointFollower
from wayfare.agents.vlm.frame_history import FrameHistory, PlanarPose
from wayfare.agents.vlm.prompts import DialogTurn, Prompter
from wayfare.agents.vlm.protocol import ModelCommand, parse_reply, parse_truncated
from wayfare.envs.observations import to_numpy
from wayfare.envs.types import Observations
from wayfare.geometry.projection import Lens, Pixel
from wayfare.models.vlm import Picture, Turn
from wayfare.models.vlm.base import TruncatedReply

REPLY_ERROR_KEYS = ("unparsable", "out_of_image", "out_of_turn", "truncated")
USAGE_KEYS = ("calls", *REPLY_ERROR_KEYS, "idle_goals")

ControlCoroutine = Generator[Action | Decision | list[Turn], Any, Any]
"""Yields an action and receives the next observation, or yields a chat and receives the model's reply."""

type DecisionHook = Callable[[VlmController], Iterable[int] | None]
"""Called at the start of each decision. Returns the moves to execute in place of the model's, or None to query it.

At most `max_moves` moves are consumed, lazily, so an iterator may read the latest `observation`.
"""

_MAX_QUESTIONS_PER_MOVE = 8
_MAX_REFUSALS_PER_MOVE = 2
"""Questions do not count as steps, so these limits are needed to bound a model that only asks."""


class VlmController:
    """Runs one episode as a sequence of decisions.

    Every decision ends with a move or STOP and a level camera, so the step limit bounds the number of model calls.

    Args:
        config: The agent's config.
        prompter: Builds the chat turns.
        lens: Converts pixels to points. None in discrete mode.
        follower: Moves toward those points. None in discrete mode.
        counts: Usage counters, incremented in place.
        seed: Seeds `rng`.
        decision_hook: May replace the model's decisions.

    Attributes:
        observation: The latest observation.
        rng: The episode's random generator.
    """

    def __init__(
        self,
        config: VlmAgentConfig,
        prompter: Prompter,
        lens: Lens | None,
        follower: PointFollower | None,
        counts: Counter[str],
        seed: int,
        decision_hook: DecisionHook | None = None,
    ) -> None:
        self.decision_hook = decision_hook
        self._prompter = prompter
        self._lens = lens
        self._follower = follower
        self._counts = counts
        self._max_moves = prompter.config.max_moves
        self.rng = random.Random(seed)
        self._frame_history = FrameHistory(prompter.frame_size, config.kept_frames)
        self._dialog: list[DialogTurn] = []
        self.pending_extras: dict[str, object] = {}
        """Extras that are attached to the next action."""
        self._is_looking_down = False

    @property
    def move_count(self) -> int:
        """The number of moves executed in this episode. Looks and questions are not moves."""
        return len(self._frame_history) - 1

    def run(self) -> ControlCoroutine:
        """Run the episode. Prime the coroutine with `next`, and then send the first observation."""
        try:
            self._set_observation((yield []), None)
            self._frame_history.append_frame(self.observation["rgb"], self._get_planar_pose())
            while True:
                moves = self.decision_hook(self) if self.decision_hook else None
                yield from self._make_decision() if moves is None else self._execute_moves(moves)
        finally:
            self._frame_history.close()

    def _make_decision(self) -> ControlCoroutine:
        command = yield from self._query_model()
        point = None
        if isinstance(command, Pixel):
            assert self._lens
            pitch = -math.radians(self._prompter.look_down_degrees) if self._is_looking_down else 0
            point = self._lens.point(command, to_numpy(self.observation["depth"]), pitch)
            self.pending_extras["pixel_goal"] = self._lens.normalize_pixel(command)
        yield from self._set_look_down(down=False)
        frame_count_before = len(self._frame_history)
        if isinstance(command, list):
            yield from self._execute_moves(command)
        elif self._follower and point is not None:
            yield from self._execute_moves(self._follower.move_toward(point))
        if len(self._frame_history) == frame_count_before:
            if isinstance(command, Pixel):
                self._counts["idle_goals"] += 1
            # Turn, since an unchanged view would produce the same reply.
            yield from self._execute_moves([LEFT])

    def _query_model(self) -> ControlCoroutine:
        """Query the model until it outputs moves or a pixel, and return them. Return None if its retry also fails."""
        prompter = self._prompter
        step = self.move_count
        chat = [
            prompter.build_opening_turn(
                self.observation["instruction"], step, self._frame_history.get_frame, self._dialog, self.rng
            )
        ]
        retry_turn = prompter.build_retry_turn()
        has_looked = False
        while True:
            self._counts["calls"] += 1
            reply = yield list(chat)
            chat.append(Turn("assistant", [reply]))
            self.pending_extras["words"] = f"{self.pending_extras.get('words', '')}\n{reply}".strip()
            if isinstance(reply, TruncatedReply):
                command = parse_truncated(reply)
                error_key = "" if command else "truncated"
            else:
                command = parse_reply(reply)
                error_key = self._classify_reply_error(command, step, has_looked)
            if error_key:
                self._counts[error_key] += 1
                if retry_turn is None:
                    return None
                chat.append(retry_turn)
                retry_turn = None
            elif isinstance(command, Ask):
                yield from self._execute_action(command)
                self._dialog.append(DialogTurn(step, command.question, self.observation["answer"]))
                chat.append(prompter.build_answer_turn(self.observation["answer"]))
            elif command == [LOOK_DOWN]:
                yield from self._set_look_down(down=True)
                has_looked = True
                chat.append(
                    prompter.build_look_down_turn(
                        Picture(self.observation["rgb"], pose=self._get_planar_pose()), self.rng
                    )
                )
            else:
                return command

    def _classify_reply_error(self, command: ModelCommand | None, step: int, has_looked: bool) -> str:
        if command is None or (not self._lens and (isinstance(command, Pixel) or command == [LOOK_DOWN])):
            return "unparsable"
        if self._lens and isinstance(command, Pixel) and not self._lens.contains_pixels(command):
            return "out_of_image"
        answers = [turn.answer for turn in self._dialog if turn.step == step]
        may_ask = len(answers) < _MAX_QUESTIONS_PER_MOVE and answers.count(REFUSAL) < _MAX_REFUSALS_PER_MOVE
        if isinstance(command, Ask) and not (self._prompter.has_dialog and may_ask):
            return "out_of_turn"
        return "out_of_turn" if command == [LOOK_DOWN] and has_looked else ""

    def _set_look_down(self, down: bool) -> ControlCoroutine:
        for _ in range(self._prompter.look_down_steps if down != self._is_looking_down else 0):
            yield from self._execute_action(LOOK_DOWN if down else LOOK_UP)
        self._is_looking_down = down

    def _execute_moves(self, moves: Iterable[int]) -> ControlCoroutine:
        for move in itertools.islice(moves, self._max_moves):
            yield from self._execute_action(move)
            self._frame_history.append_frame(self.observation["rgb"], self._get_planar_pose())

    def _execute_action(self, action: Action) -> ControlCoroutine:
        extras = self.pending_extras
        self.pending_extras = {}
        self._set_observation((yield Decision(action, extras) if extras else action), action)

    def _set_observation(self, observation: Observations, action: Action | None) -> None:
        self.observation = observation
        if self._follower and not isinstance(action, Ask):
            self._follower.observe(observation, action)

    def _get_planar_pose(self) -> PlanarPose:
        forward, right = self.observation["gps"].tolist()
        return forward, -right, float(self.observation["compass"][0])
