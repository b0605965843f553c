"""GRPO on complete episodes: all replies of a rollout share its advantage within the episode's group."""

import contextlib
import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from wayfare.agents.vlm.agent import VlmAgent
from wayfare.envs import open_environment
from wayfare.envs.builders import build_dataset
from wayfare.errors import EpisodeError, InputError
from wayfare.models.vlm.tokenization import TrainingExample
from wayfare.models.vlm.trainable import SCRATCH, TrainableVlm
from wayfare.runs import Rollout, RolloutConfig
from wayfare.tasks import Record
from wayfare.train.algorithms.grpo import compute_group_advantages, compute_masked_means, compute_token_losses
from wayfare.train.distributed import DistributedContext
from wayfare.train.inputs import fingerprint_dataset
from wayfare.train.loss import Loss
from wayfare.train.samplers import SampleOrder
from wayfare.train.vlm.base import VlmTrainer
from wayfare.train.vlm.config import VlmGrpoConfig
from wayfare.utils.fingerprints import Fingerprint
from wayfare.utils.versioning import Payload

_EPISODES_PER_SCENE_CHUNK = 4
"""The number of consecutive episodes that a sampler stream takes from one scene."""


class EpisodeSample(NamedTuple):
    """One rollout. The log-probabilities are of its replies' tokens, concatenated."""

    replies: list[TrainingExample]
    advantage: float
    sampling_log_probs: torch.Tensor | None
    """None if the rollout is used for one update only."""
    reference_log_probs: torch.Tensor | None
    """None if the loss has no KL term."""


class VlmGrpoTrainer(VlmTrainer[VlmGrpoConfig, list[EpisodeSample]]):
    """Each rank rolls out the groups in its own rows of the global batch."""

    Config = VlmGrpoConfig

    def __init__(self, config: VlmGrpoConfig, team: DistributedContext) -> None:
        super().__init__(config, team)
        if config.model.name == SCRATCH:
            raise InputError(f"model.name must be a trained checkpoint for GRPO, got {SCRATCH!r}.")
        batch_alignment = config.grpo.group_size * team.world_size
        if config.batch_size % batch_alignment:
            raise InputError(
                f"batch_size must be a multiple of {batch_alignment} (grpo.group_size times the world size), "
                f"got {config.batch_size}."
            )
        self._rollout_agent_config = dataclasses.replace(self.agent_config, follower=config.follower)
        self._rollout_config = RolloutConfig.from_env_config(config.env, device=str(team.device))
        self._dataset = build_dataset(config.env, self.task)
        self._reward_weights = {name: weight for name, weight in vars(config.reward).items() if weight}
        for episode in self._dataset.episodes:
            if not episode.goals:
                raise InputError(f"Episode {episode.key} has no goal. Train on a non-test split.")
            if config.reward.ndtw and not (self.task.dtw and episode.truth):
                raise InputError(f"Episode {episode.key} has no path for nDTW. Set `reward.ndtw` to 0.")
        scans = [episode.scan for episode in self._dataset.episodes]
        group_count = config.batch_size // config.grpo.group_size
        self._sampler = SampleOrder(scans, config.seed, group_count, _EPISODES_PER_SCENE_CHUNK)
        self.period = config.updates_per_rollout
        self._local_rows = team.get_local_range(config.batch_size)
        self._samples: list[EpisodeSample] = []
        self._exit_stack = contextlib.ExitStack()
        self.open_model()
        # Copy the reference model before a resumed run loads its weights.
        self._reference_model = self.model.create_frozen_copy() if config.grpo.kl_coef else None

    def identity(self) -> Payload:
        return super().identity() | {"dataset": self._dataset.digest}

    def fingerprint_inputs(self) -> Fingerprint:
        return super().fingerprint_inputs() | fingerprint_dataset("training", self._dataset)

    def start(self) -> None:
        if self._reference_model:
            self._reference_model.to(self.team.device)
        slots = min(self.config.slots, len(self._local_rows))
        sensors = VlmAgent(self._rollout_agent_config).sensors
        env = open_environment(self.task, self._dataset, slots, sensors, self._rollout_config)
        self._env = self._exit_stack.enter_context(env)

    def gather(self, step: int) -> Mapping[str, float]:
        if step % self.period:
            return {}
        config = self.config
        with self.team.use_inference_mode(), self.use_inference_precision():
            records, replies_by_row = self._collect_rollouts(step // self.period)
            rewards = torch.tensor([self._compute_reward(record) for record in records])
            group_advantages = compute_group_advantages(rewards.view(-1, config.grpo.group_size), config.grpo)
            self._samples = self._build_samples(replies_by_row, group_advantages.flatten().tolist())
        local_sums = {"reward": rewards.sum().item()}
        for name in (*self._reward_weights, "steps"):
            local_sums[name] = sum(record.metrics.get(name, 0) for record in records)
        means = (
            self.team.all_reduce_sum(torch.tensor(list(local_sums.values()), device=self.team.device))
            / config.batch_size
        )
        return dict(zip(local_sums, means.tolist(), strict=True))

    def _collect_rollouts(self, rollout_index: int) -> tuple[list[Record], list[list[TrainingExample]]]:
        """Run this rank's rows of a batch. Return each row's record, and its replies that enter the loss."""
        config = self.config
        episodes = self._dataset.episodes
        positions = [rollout_index * config.batch_size + row for row in self._local_rows]
        base_seed = random.Random(config.seed).getrandbits(40)
        jobs = [
            (episodes[self._sampler[position // config.grpo.group_size]], base_seed + position)
            for position in positions
        ]
        model = self.create_sync_vlm(config.temperature, keeps_replies=True)
        with contextlib.closing(VlmAgent(self._rollout_agent_config, model)) as agent:
            records = sorted(Rollout(self._env, agent).run(jobs), key=lambda record: record.seed)
        replies_by_row = []
        for record in records:
            if record.status == "errored":
                raise EpisodeError(f"Episode {record.episode.key} errored: {record.error}")
            replies = model.replies[record.seed]
            reply_count = min(config.max_replies_per_episode, len(replies))
            indices = random.Random(record.seed).sample(range(len(replies)), reply_count)
            replies_by_row.append([replies[index] for index in sorted(indices)])
        return records, replies_by_row

    def _build_samples(
        self, replies_by_row: list[list[TrainingExample]], row_advantages: list[float]
    ) -> list[EpisodeSample]:
        """Add the log-probabilities under the sampling policy and the reference model, where the loss needs them."""
        samples: list[EpisodeSample] = []
        sampling_model = self.model if self.period > 1 else None
        micro_batch_size = self.config.micro_batch_size or len(replies_by_row)
        for start in range(0, len(replies_by_row), micro_batch_size):
            rows = slice(start, start + micro_batch_size)
            replies = replies_by_row[rows]
            with self.team.autocast():
                sampling_log_probs, reference_log_probs = (
                    self._compute_log_probs(model, replies) if model else [None] * len(replies)
                    for model in (sampling_model, self._reference_model)
                )
            samples += map(EpisodeSample, replies, row_advantages[rows], sampling_log_probs, reference_log_probs)
        return samples

    def _compute_reward(self, record: Record) -> float:
        # A metric is absent where it is undefined, as when no path leads to the goal.
        return sum(weight * record.metrics.get(name, 0.0) for name, weight in self._reward_weights.items())

    def _compute_log_probs(
        self, model: TrainableVlm, replies_by_row: Sequence[list[TrainingExample]]
    ) -> Sequence[torch.Tensor]:
        examples = [reply for replies in replies_by_row for reply in replies]
        log_probs, token_mask = model(examples, temperature=self.config.temperature)
        return log_probs[token_mask].split(
            [sum(len(reply.target_indices) for reply in replies) for replies in replies_by_row]
        )

    def batch(self, step: int, rows: range) -> list[EpisodeSample]:
        return [self._samples[row - self._local_rows.start] for row in rows]

    def loss(self, batch: list[EpisodeSample]) -> Loss:
        replies_by_row, row_advantages, sampling_rows, reference_rows = zip(*batch, strict=True)
        log_prob_rows = self._compute_log_probs(self.model, replies_by_row)
        log_probs = _pad_rows(log_prob_rows)
        token_mask = _pad_rows([torch.ones_like(row, dtype=torch.bool) for row in log_prob_rows])
        losses, kl_estimates = compute_token_losses(
            log_probs,
            log_probs.new_tensor(row_advantages),
            self.config.grpo,
            None if sampling_rows[0] is None else _pad_rows(sampling_rows),
            None if reference_rows[0] is None else _pad_rows(reference_rows),
        )
        sums = {
            "kl": compute_masked_means(kl_estimates, token_mask).sum(),
            "nll": compute_masked_means(-log_probs, token_mask).sum(),
        }
        return Loss(compute_masked_means(losses, token_mask).sum(), len(batch), sums)

    def evaluate(self) -> Mapping[str, float]:
        scores = super().evaluate()
        if not scores:
            return {}
        reward = np.dot(list(self._reward_weights.values()), [scores.get(name, 0) for name in self._reward_weights])
        return {**scores, "reward": float(reward)}

    def close(self) -> None:
        self._exit_stack.close()


def _pad_rows(rows: Sequence[torch.Tensor]) -> torch.Tensor:
    return pad_sequence(list(rows), batch_first=True)
