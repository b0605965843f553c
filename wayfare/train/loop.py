"""`train`: the training loop, which runs or resumes any trainer in a training directory."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

import torch

from wayfare.errors import EpisodeError, InputError, WayfareError
from wayfare.train.base import Trainer
from wayfare.train.checkpoint_manager import CheckpointManager
from wayfare.train.config import TrainConfig
from wayfare.train.distributed import DistributedContext
from wayfare.train.metrics_logger import MetricsLogger
from wayfare.train.recipes import expand_paths
from wayfare.train.registry import get_trainer_class
from wayfare.train.step import DivergenceError, TrainStep, seed_torch
from wayfare.train.training_directory import (
    VALIDATION_PENDING_FILE,
    count_steps_by_input_version,
    lock_training_directory,
)
from wayfare.train.wandb_logger import WandbLogger
from wayfare.utils.files import write_atomically
from wayfare.utils.progress import ProgressBar, get_console
from wayfare.utils.signals import Terminated, interrupt_on_sigterm
from wayfare.utils.versioning import Payload

_DISPLAYED_SCORES = ("loss", "sr")


def train(config: TrainConfig) -> Payload:
    """Run or resume a recipe.

    Args:
        config: A trainer's config, such as one that `read_recipe` returns.

    Returns:
        The newest `checkpoint` and its `step`, and in the main process the newest value of each curve. If the steps
        come from several versions of the inputs, `steps_by_input_version` counts them, oldest first. If there is
        a best checkpoint, `best` has its `checkpoint`, `step`, `metric` and `score`.

    Raises:
        InputError: If a setting is invalid, or `config.out` was begun with other settings or inputs.
        EpisodeError: If a validation episode errored. No score is logged, and resuming repeats that validation.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after the current step has been saved.
    """
    trainer_class = get_trainer_class(config.trainer)
    if not isinstance(config, trainer_class.Config):
        raise InputError(
            f"trainer {config.trainer!r} requires a {trainer_class.Config.__name__}, got {type(config).__name__}. "
            "Load the recipe with read_recipe."
        )
    config = expand_paths(config)
    with interrupt_on_sigterm(), contextlib.ExitStack() as stack:
        team = DistributedContext(config)
        seed_torch(config.seed)
        trainer = stack.enter_context(contextlib.closing(trainer_class(config, team)))
        train_step = TrainStep(trainer)
        team.run_on_main(lambda: stack.enter_context(lock_training_directory(trainer)))
        checkpoint_manager = CheckpointManager(trainer, train_step)
        saved_step = checkpoint_manager.latest_checkpoint.step if checkpoint_manager.latest_checkpoint else 0
        history = (
            stack.enter_context(contextlib.closing(MetricsLogger(config.out, saved_step))) if team.is_main else None
        )
        if history and config.wandb.project:
            history.listeners.append(stack.enter_context(WandbLogger(config, history.lines)).log_row)
        if saved_step and team.is_main and not config.quiet:
            get_console(stderr=True).print(f"Reusing {saved_step} of {config.steps} steps from {config.out}.")
        try:
            _TrainingLoop(trainer, train_step, checkpoint_manager, history).run(saved_step)
        except DivergenceError as error:
            status = (
                f"The last good checkpoint is {checkpoint_manager.latest_checkpoint.folder}."
                if checkpoint_manager.latest_checkpoint
                else "Nothing was saved."
            )
            raise DivergenceError(
                f"{error} {status} Lower `optimizer.learning_rate`, or check the data, with a new `out`."
            ) from None
        except torch.OutOfMemoryError:
            raise WayfareError(
                "Out of GPU memory. Repeat the command with a lower --micro-batch-size or, for a transformers "
                "model, with --gradient-checkpointing, and --fsdp on several GPUs."
            ) from None
        assert checkpoint_manager.latest_checkpoint is not None
        result: Payload = history.get_latest() if history else {}
        if team.is_main and len(step_counts := count_steps_by_input_version(config.out)) > 1:
            result["steps_by_input_version"] = step_counts
        best = checkpoint_manager.best_checkpoint
        if best and best.validation:
            result["best"] = {
                "checkpoint": best.directory,
                "step": best.validation.step,
                "metric": best.validation.metric,
                "score": best.validation.scores[best.validation.metric],
            }
        return result | {
            "step": checkpoint_manager.latest_checkpoint.step,
            "checkpoint": checkpoint_manager.latest_checkpoint.folder,
        }


class _TrainingLoop:
    """Runs the remaining steps. A checkpoint is saved before its validation, so a failure there loses no step."""

    def __init__(
        self,
        trainer: Trainer,
        train_step: TrainStep,
        checkpoint_manager: CheckpointManager,
        history: MetricsLogger | None,
    ) -> None:
        self._trainer = trainer
        self._train_step = train_step
        self._checkpoint_manager = checkpoint_manager
        self._history = history
        self._config: TrainConfig = trainer.config
        self._team = trainer.team
        self._pending_path = self._config.out / VALIDATION_PENDING_FILE

    def run(self, saved_step: int) -> None:
        """Continue from the checkpoint after `saved_step` steps, or from the beginning if that is 0."""
        config = self._config
        has_pending_validation = self._team.run_on_main(
            lambda: self._pending_path.is_file() and self._pending_path.read_bytes() == b"%d" % saved_step
        )
        has_steps_left = saved_step < min(config.steps, config.stop_at or config.steps)
        if not (has_steps_left or has_pending_validation):
            return
        if saved_step:
            self._checkpoint_manager.load_weights()
        self._trainer.start()
        if saved_step:
            self._checkpoint_manager.load_state()
        if has_pending_validation:
            self._validate(saved_step)
        if has_steps_left:
            self._run_steps(saved_step)

    def _run_steps(self, saved_step: int) -> None:
        config = self._config
        period = self._trainer.period
        progress_bar = ProgressBar(
            config.trainer, config.steps, self._team.is_main and not config.quiet, done=saved_step
        )
        with _defer_stop_signals() as signals, progress_bar:
            for step in range(saved_step + 1, config.steps + 1):
                metrics = self._train_step.run_step(step - 1)
                is_last = step == config.steps
                can_save = is_last or step % period == 0
                is_interrupted = can_save and self._has_any_signal(signals)
                should_stop = is_last or is_interrupted or (can_save and step >= (config.stop_at or config.steps))
                should_save = should_stop or (can_save and step % config.save_every < period)
                should_validate = is_last or (config.evaluate_every > 0 and step % config.evaluate_every == 0)
                if self._history:
                    self._history.add_values("train", metrics)
                    if should_save or should_validate or step % config.log_every == 0:
                        self._history.write_row(step)
                if should_save:
                    self._save(step, is_validation_pending=should_validate)
                if is_interrupted:
                    raise Terminated if signal.SIGTERM in signals else KeyboardInterrupt
                try:
                    scores = self._validate(step) if should_validate else {}
                except (EpisodeError, InputError):
                    if can_save and not should_save:
                        self._save(step, is_validation_pending=True)
                    raise
                displayed_scores = {f"eval/{name}": scores[name] for name in _DISPLAYED_SCORES if name in scores}
                progress_bar.set_values({"loss": metrics["loss"]} | displayed_scores)
                progress_bar.advance()
                if should_stop:
                    return

    def _has_any_signal(self, signals: set[int]) -> bool:
        return bool(self._team.all_reduce_sum(torch.tensor(float(len(signals)), device=self._team.device)))

    def _save(self, step: int, is_validation_pending: bool) -> None:
        if self._team.is_main and is_validation_pending:
            write_atomically(self._pending_path, b"%d" % step)
        self._checkpoint_manager.save(step)

    def _validate(self, step: int) -> dict[str, float]:
        def evaluate() -> dict[str, float] | str:
            # The error's text is sent to every process, so that all of them save a checkpoint and stop together.
            try:
                return dict(self._trainer.evaluate())
            except EpisodeError as error:
                return str(error)

        seed_torch(self._config.seed)
        with self._team.use_inference_mode():
            scores = self._team.run_on_main(evaluate)
        if isinstance(scores, str):
            raise EpisodeError(
                f"Validation after step {step} has no score: {scores.rstrip('.')}. "
                "Fix the cause and repeat the command, which resumes from the newest checkpoint."
            )
        if self._history:
            self._history.add_scores(scores)
        self._checkpoint_manager.save_if_best(step, scores)
        if self._team.is_main:
            self._pending_path.unlink(missing_ok=True)
        return scores


@contextlib.contextmanager
def _defer_stop_signals() -> Iterator[set[int]]:
    """Collect SIGTERM and a first Ctrl-C, so that the step can finish and be saved. A second Ctrl-C does not wait."""
    signals: set[int] = set()

    def record_signal(signal_number: int, _: FrameType | None) -> None:
        signals.add(signal_number)
        if signal_number == signal.SIGINT:
            signal.signal(signal_number, signal.default_int_handler)

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        previous_handlers = {
            signal_number: signal.signal(signal_number, record_signal)
            for signal_number in (signal.SIGINT, signal.SIGTERM)
        }
    try:
        yield signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
