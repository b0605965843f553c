"""DAgger for any agent: roll out a mixture of the learner and the expert, and label each step with the expert."""

import contextlib
import random
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wayfare.actions import NO_ACTION, Decision
from wayfare.agents import BatchAgent
from wayfare.agents.base import AgentOutput, AgentWrapper, Observations
from wayfare.envs.builders import build_task
from wayfare.errors import InputError
from wayfare.runs import RolloutConfig, read_records, roll_out
from wayfare.runs.episode_filters import restrict_dataset
from wayfare.runs.run_directory import RECORDS_FILE
from wayfare.tasks import Dataset, Episode, Record
from wayfare.train.config import TrainConfig, check_fraction, check_minimum
from wayfare.train.distributed import DistributedContext
from wayfare.utils.files import write_atomically
from wayfare.utils.renamed_keys import RejectsRenamedKeys

ROUNDS_DIRECTORY = "rounds"
EXPERT_ACTION_KEY = "expert_action"
"""The privileged observation that holds the expert's action."""
_LABEL_KEY = "expert"


@dataclass(frozen=True, kw_only=True)
class DaggerConfig(RejectsRenamedKeys):
    """DAgger's data collection rounds, evenly spaced over the run."""

    rounds: int = 0
    """The number of rounds. With 0, training is behavior cloning."""
    start_step: int = 0
    """Steps before the first round."""
    episodes: int = 1000
    """Episodes per round."""
    beta: float = 0.75
    """In round k (from 1), the expert acts with probability beta ** k."""
    resample_interval: int = 1
    """The number of actions between random choices of the expert or the learner."""
    max_steps: int | None = None
    """The step limit of each episode. The default is the task's."""

    def __post_init__(self) -> None:
        check_minimum(0, self, "rounds", "start_step", block="dagger.")
        check_minimum(1, self, "episodes", "resample_interval", "max_steps", block="dagger.")
        check_fraction(self, "beta", block="dagger.")


class DaggerSource(NamedTuple):
    """Training episodes and their rollout config."""

    config: RolloutConfig
    dataset: Dataset


def with_reference_expert(config: RolloutConfig) -> RolloutConfig:
    """Return a config whose expert follows the reference path, which is the path that the instruction describes."""
    task: Any = replace(build_task(config), expert_route="reference")
    return replace(config, task=task, panorama=False, waypoints=False)


def get_expert_labels(record: Record) -> np.ndarray:
    """Return the expert's action at each step of a DAgger record: int64 [T], with NO_ACTION where it had none."""
    expert_actions = [record.extras.get(step, {}).get(_LABEL_KEY, NO_ACTION) for step in range(len(record.actions))]
    return np.where(np.isfinite(record.distances[:-1]), expert_actions, NO_ACTION)


@dataclass
class _SlotState:
    rng: random.Random
    action_count: int = 0
    expert_action: int = NO_ACTION
    follows_expert: bool = False


class MixingAgent(AgentWrapper):
    """Queries a learner at every step, executes the expert's action with probability `beta`, and records that action.

    Args:
        learner: The policy. It is notified whenever its action is overridden.
        beta: The probability that the expert acts. Where the expert has no action, the learner acts.
        resample_interval: The number of actions between random choices of the expert or the learner.
    """

    def __init__(self, learner: BatchAgent, beta: float, resample_interval: int = 1) -> None:
        super().__init__(learner)
        self.sensors = (*learner.sensors, EXPERT_ACTION_KEY)
        self._beta = beta
        self._resample_interval = resample_interval
        self._slot_states: dict[int, _SlotState] = {}

    def reset(self, slot: int, seed: int) -> None:
        self._slot_states[slot] = _SlotState(random.Random(f"dagger {seed}"))
        super().reset(slot, seed)

    def act(self, slots: np.ndarray, observations: Observations) -> list[AgentOutput]:
        for slot, expert_action in zip(slots.tolist(), observations.pop(EXPERT_ACTION_KEY).tolist(), strict=True):
            self._slot_states[slot].expert_action = expert_action
        outputs = super().act(slots, observations)
        return [self._mix_output(slot, output) for slot, output in zip(slots.tolist(), outputs, strict=True)]

    def resume(self, slot: int, result: object) -> AgentOutput:
        return self._mix_output(slot, super().resume(slot, result))

    def _mix_output(self, slot: int, output: AgentOutput) -> AgentOutput:
        if isinstance(output, Future):
            return output
        state = self._slot_states[slot]
        if state.action_count % self._resample_interval == 0:
            state.follows_expert = state.rng.random() < self._beta
        state.action_count += 1
        if state.expert_action == NO_ACTION:
            return output
        decision = output if isinstance(output, Decision) else Decision(output, None)
        action = decision.action
        if state.follows_expert and action != state.expert_action:
            action = state.expert_action
            self.agent.on_action_overridden(slot, state.expert_action)
        return Decision(action, {**(decision.extras or {}), _LABEL_KEY: state.expert_action})


class DaggerCollector[LearnerT: BatchAgent]:
    """Collects each round once and stores it in the training directory, from which a resumed run reads it.

    Raises:
        InputError: If there are more rounds than steps after `config.start_step`.
    """

    def __init__(
        self, config: DaggerConfig, train_config: TrainConfig, team: DistributedContext, sources: Sequence[DaggerSource]
    ) -> None:
        if config.rounds > max(train_config.steps - config.start_step, 0):
            raise InputError(
                f"dagger.rounds must be <= steps - dagger.start_step ({train_config.steps} - {config.start_step}), "
                f"got {config.rounds}. Raise `steps`, or lower `dagger.rounds` or `dagger.start_step`."
            )
        self._config = config
        self._train_config = train_config
        self._team = team
        self._sources = sources
        self.completed_rounds = 0
        """The number of rounds that `collect_due_rounds` has returned."""

    def get_round_start_step(self, round_index: int) -> int:
        """Return the step (from 0) before which a round is collected. Round 0 is the initial behavior cloning."""
        if round_index == 0:
            return 0
        dagger_steps = self._train_config.steps - self._config.start_step
        return self._config.start_step + (round_index - 1) * dagger_steps // self._config.rounds

    def collect_due_rounds(
        self,
        step: int,
        create_learner: Callable[[], LearnerT],
        add_expert: Callable[[LearnerT, float, int], BatchAgent] = MixingAgent,
    ) -> list[list[Record]]:
        """Collect or read the rounds that start at or before `step` and have not been returned yet.

        Call it on every rank, from `Trainer.gather`. Each rank collects a shard of the episodes.

        Args:
            step: The step index, from 0.
            create_learner: Creates an agent that runs the current weights.
            add_expert: Takes `MixingAgent`'s arguments. Replace it if the learner cannot be overridden at every step.

        Returns:
            The records of each source. They are the same on every rank.
        """
        records: list[list[Record]] = [[] for _ in self._sources]
        while (
            self.completed_rounds < self._config.rounds and self.get_round_start_step(self.completed_rounds + 1) <= step
        ):
            self.completed_rounds += 1
            for index, source in enumerate(self._select_local_episodes()):
                directory = (
                    self._train_config.out / ROUNDS_DIRECTORY / f"round_{self.completed_rounds:03d}" / f"source_{index}"
                )
                if not self._team.run_on_main((directory / RECORDS_FILE).is_file):
                    self._write_records(directory, self._roll_out(source, create_learner, add_expert))
                records[index] += read_records(directory)
        return records

    def _select_local_episodes(self) -> list[DaggerSource]:
        """Restrict each source to this rank's episodes of the current round. Rounds cycle through one permutation."""
        pool = [(index, episode) for index, source in enumerate(self._sources) for episode in source.dataset.episodes]
        random.Random(self._train_config.seed).shuffle(pool)
        episode_count = min(self._config.episodes, len(pool))
        episodes_by_source: list[list[Episode]] = [[] for _ in self._sources]
        for row in self._team.get_local_range(episode_count):
            source_index, episode = pool[((self.completed_rounds - 1) * episode_count + row) % len(pool)]
            episodes_by_source[source_index].append(episode)
        return [
            source._replace(dataset=restrict_dataset(source.dataset, episodes))
            for source, episodes in zip(self._sources, episodes_by_source, strict=True)
        ]

    def _roll_out(
        self,
        source: DaggerSource,
        create_learner: Callable[[], LearnerT],
        add_expert: Callable[[LearnerT, float, int], BatchAgent],
    ) -> list[tuple[str, bytes]]:
        """Run this rank's episodes. Return each one's key and JSON line."""
        config = self._config
        rollout_config = replace(
            with_reference_expert(source.config),
            seed=self._train_config.seed * (config.rounds + 1) + self.completed_rounds,
            max_steps=config.max_steps or source.config.max_steps,
        )
        with self._team.use_inference_mode(), contextlib.closing(create_learner()) as learner:
            agent = add_expert(learner, config.beta**self.completed_rounds, config.resample_interval)
            records = roll_out(rollout_config, agent, source.dataset) if source.dataset.episodes else ()
            return [(record.episode.key, record.to_json() + b"\n") for record in records]

    def _write_records(self, directory: Path, local_lines: list[tuple[str, bytes]]) -> None:
        all_lines = sorted(line for rank_lines in self._team.all_gather(local_lines) for line in rank_lines)

        def write_file() -> None:
            directory.mkdir(parents=True, exist_ok=True)
            write_atomically(directory / RECORDS_FILE, b"".join(line for _, line in all_lines))

        self._team.run_on_main(write_file)
