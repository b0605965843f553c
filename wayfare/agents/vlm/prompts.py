"""The prompt builder shared by evaluation and training."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from wayfare.actions import ASK, LOOK_DOWN, LOOK_UP, REFUSAL, Ask
from wayfare.agents.vlm.config import PromptConfig
from wayfare.agents.vlm.protocol import ModelCommand, format_reply
from wayfare.agents.vlm.templates import DEFAULT_TEMPLATE_PATH, read_prompt_template
from wayfare.errors import InputError
from wayfare.geometry.body_frame import get_sensor
from wayfare.geometry.projection import Pixel
from wayfare.models.vlm import Picture, Turn
from wayfare.tasks import Task

_MAX_REFUSALS_IN_HISTORY = 6
"""Each refused question adds its frame to the history, and the dialog budget does not limit them."""
_DEFAULT_DIALOG_BUDGET = 5
"""IIGN's. It stands in for an unlimited budget, under which the number of frames with dialog has no useful bound."""

FrameGetter = Callable[[int], Picture]
"""Returns the level frame after a number of moves, resized to `frame_size`. Looks and questions are not moves."""


class DialogTurn(NamedTuple):
    """A question and its answer, after `step` moves."""

    step: int
    question: str
    answer: str


class Prompter:
    """Builds chat turns for a task. One chat covers one decision.

    Args:
        task: Provides the camera, the actions and the dialog budget.
        config: The prompt settings. Unset fields take their defaults.

    Raises:
        InputError: If the task has no `rgb` sensor, or the template is invalid.
    """

    def __init__(self, task: Task, config: PromptConfig | None = None) -> None:
        # Deferred, since every CLI command imports this package for its config.
        from jinja2 import StrictUndefined
        from jinja2.sandbox import SandboxedEnvironment

        requested = config or PromptConfig()
        prompt = requested.resolve_prompt()
        self.config = prompt
        self._task = task
        camera = get_sensor(task, "rgb").camera
        self.camera = camera
        self.frame_size = min(camera.width, prompt.frame_size), min(camera.height, prompt.frame_size)
        self.has_dialog = prompt.dialog and ASK in task.actions
        can_look = prompt.mode == "pixel" and LOOK_DOWN in task.actions and LOOK_UP in task.actions
        self.look_down_steps = max(round(prompt.look_down / task.body.tilt), 1) if can_look and prompt.look_down else 0
        """The number of LOOK_DOWN actions executed for one ↓."""
        self.look_down_degrees = self.look_down_steps * task.body.tilt
        """Their total tilt in degrees."""
        path = Path(requested.template or DEFAULT_TEMPLATE_PATH).expanduser()
        self.template = read_prompt_template(path)
        numbers = {"step": task.body.step, "turn": task.body.turn, "tilt": self.look_down_degrees}
        variables: dict[str, object] = {
            name: int(value) if value == int(value) else value for name, value in numbers.items()
        }
        variables |= {"mode": prompt.mode, "dialog": self.has_dialog, "width": camera.width, "height": camera.height}
        jinja = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
        try:
            self._rules = jinja.from_string(self.template.rules, variables)
            self._retry = jinja.from_string(self.template.retry, variables).render(instruction="")
            has_instruction = self._rules.render(instruction="Go.") != self._rules.render(instruction="Stay.")
        except Exception as error:
            raise InputError(f"{path}: `rules` or `retry` is not a valid template: {error}. Correct it.") from None
        if not has_instruction:
            raise InputError(f"{path}: `rules` never shows the instruction. Put {{{{ instruction }}}} in it.")

    def count_max_images(self) -> int:
        """Return the most images in one chat: history, frames that had dialog, the current view and the look down."""
        past_frame_count = self.config.history
        if self.has_dialog:
            budget = self._task.dialog_budget
            past_frame_count += (_DEFAULT_DIALOG_BUDGET if budget is None else budget) + _MAX_REFUSALS_IN_HISTORY
        current_frame_count = 2 if self.config.mode == "pixel" else 1
        return min(past_frame_count, self._task.max_steps - 1) + current_frame_count

    def select_history_frames(self, step: int, dialog: Sequence[DialogTurn] = ()) -> list[int]:
        """Return the sorted indices of the past frames in the prompt after `step` moves."""
        count = self.config.history if step else 0
        sampled = {k * (step - 1) // (count - 1) if count > 1 else 0 for k in range(count)}
        return sorted(sampled | {turn.step for turn in _select_past_dialog(dialog, step)})

    def build_opening_turn(
        self, instruction: str, step: int, frames: FrameGetter, dialog: Sequence[DialogTurn], rng: random.Random
    ) -> Turn:
        """Return a decision's first turn. Only dialog from before `step` is shown."""
        parts: list[str | Picture] = [self._rules.render(instruction=instruction)]
        if history := self.select_history_frames(step, dialog):
            past_dialog = _select_past_dialog(dialog, step)
            parts.append(self.template.before_history)
            for past_step in history:
                parts += [
                    frames(past_step),
                    "\n",
                    self._format_dialog([turn for turn in past_dialog if turn.step == past_step]),
                ]
            parts.append(self.template.after_history)
        return _build_user_turn(*parts, *self.build_look_down_turn(frames(step), rng).parts)

    def build_look_down_turn(self, image: Picture, rng: random.Random) -> Turn:
        """Return the user turn that follows ↓. `image` is at the camera's full resolution."""
        return _build_user_turn(rng.choice(self.template.leads), image, ".")

    def build_answer_turn(self, text: str) -> Turn:
        """Return the turn that follows a question."""
        return _build_user_turn(self._format_answer(text))

    def build_retry_turn(self) -> Turn | None:
        """Return the user turn that follows an invalid reply, or None if the template has none."""
        return _build_user_turn(self._retry) if self._retry else None

    def build_reply_turn(self, command: ModelCommand) -> Turn:
        """Return the assistant turn that expresses `command`."""
        return Turn("assistant", [format_reply(command, self.has_dialog, self.config.mode == "discrete")])

    def example(
        self,
        instruction: str,
        step: int,
        frames: FrameGetter,
        dialog: Sequence[DialogTurn],
        move: Pixel | list[int],
        rng: random.Random,
        looking_down: Picture | None = None,
    ) -> list[Turn]:
        """Build the training chat for one decision of a trajectory.

        Args:
            instruction: The episode's instruction.
            step: The number of moves before the decision.
            frames: Returns the level frame at a step.
            dialog: The episode's dialog. Turns at `step` become questions and answers in the chat.
            move: The target of the final reply: a pixel goal, or actions.
            rng: Selects among the template's phrases.
            looking_down: The tilted frame that a pixel goal refers to, if the prompts use a look-down view.

        Returns:
            Alternating user and assistant turns.

        Raises:
            InputError: If `looking_down` is required and is None.
        """
        turns = [self.build_opening_turn(instruction, step, frames, dialog, rng)]
        for turn in dialog:
            if turn.step == step:
                turns += [self.build_reply_turn(Ask(turn.question)), self.build_answer_turn(turn.answer)]
        if isinstance(move, Pixel) and self.look_down_steps:
            if looking_down is None:
                raise InputError(
                    f"A pixel goal requires `looking_down`, the frame tilted {self.look_down_degrees:g} degrees down."
                )
            turns += [self.build_reply_turn([LOOK_DOWN]), self.build_look_down_turn(looking_down, rng)]
        return [*turns, self.build_reply_turn(move)]

    def _format_answer(self, answer: str) -> str:
        return self.template.refusal if answer == REFUSAL else answer

    def _format_dialog(self, dialog: Sequence[DialogTurn]) -> str:
        text = "".join(f"<|navigator|>{turn.question}<|oracle|>{self._format_answer(turn.answer)}" for turn in dialog)
        return text and f"<|dialog_start|>{text}<|dialog_end|>"


def _select_past_dialog(dialog: Sequence[DialogTurn], step: int) -> list[DialogTurn]:
    past = [turn for turn in dialog if turn.step < step]
    dropped_indices = set(
        [index for index, turn in enumerate(past) if turn.answer == REFUSAL][_MAX_REFUSALS_IN_HISTORY:]
    )
    return [turn for index, turn in enumerate(past) if index not in dropped_indices]


def _build_user_turn(*parts: str | Picture) -> Turn:
    """Merge adjacent text parts, since a server may insert a newline between parts."""
    merged_parts: list[str | Picture] = []
    for part in parts:
        if merged_parts and isinstance(part, str) and isinstance(merged_parts[-1], str):
            merged_parts[-1] += part
        else:
            merged_parts.append(part)
    return Turn("user", merged_parts)
