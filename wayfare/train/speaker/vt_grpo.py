"""VT-GRPO: GRPO on a text reward, with a loss that contrasts each group's best sample with its worst."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from wayfare.errors import InputError
from wayfare.models.vlm.sampling import sample
from wayfare.models.vlm.tokenization import TrainingExample
from wayfare.models.vlm.trainable import SCRATCH, TrainableVlm
from wayfare.speaker.model import load_speaker_components
from wayfare.speaker.reward import TextReward
from wayfare.speaker.vtmod import Vtmod
from wayfare.train.algorithms.grpo import compute_group_advantages, compute_masked_means, compute_token_losses
from wayfare.train.distributed import DistributedContext
from wayfare.train.loss import Loss
from wayfare.train.speaker.base import BaseSpeakerTrainer, SpeakerSample
from wayfare.train.speaker.config import VtGrpoConfig
from wayfare.train.step import DivergenceError

_MAX_GROUP_LOSS = 10.0
_MAX_KL_VIOLATIONS = 3


class SampleGroup(NamedTuple):
    """The instructions sampled for one route, and their rewards."""

    examples: list[TrainingExample]
    rewards: np.ndarray


def compute_gate_contrast_loss(mean_log_probs: torch.Tensor, rewards: torch.Tensor) -> torch.Tensor:
    """Return each group's loss, from its samples' mean log-probabilities and rewards: [groups, samples] each."""
    max_rewards, best_indices = rewards.max(1, keepdim=True)
    min_rewards, worst_indices = rewards.min(1, keepdim=True)
    margins = mean_log_probs.gather(1, best_indices) - mean_log_probs.gather(1, worst_indices)
    return -torch.nn.functional.logsigmoid(margins).where(max_rewards > min_rewards, 0)[:, 0]


class VtGrpoTrainer(BaseSpeakerTrainer[VtGrpoConfig, list[SampleGroup]]):
    """On-policy: each group is sampled with the current weights, and is used for one update."""

    Config = VtGrpoConfig

    def __init__(self, config: VtGrpoConfig, team: DistributedContext) -> None:
        super().__init__(config, team)
        source = config.model.to_vlm_config()
        vlm = None if config.model.name == SCRATCH else TrainableVlm(config.model, device=team.device)
        components = load_speaker_components(source, vlm.model) if vlm else None
        if not vlm or not components:
            raise InputError(f"model.name must be a trained speaker, got {config.model.name!r}.")
        checkpoint_config, vtmod = components
        if unknown_styles := {speaker_sample.style for speaker_sample in self.samples} - set(checkpoint_config.styles):
            raise InputError(
                f"{config.model.name} was not trained in the {unknown_styles.pop()} style. Remove that corpus."
            )
        self._reference = vlm.create_frozen_copy()
        self._reference_vtmod = None
        if vtmod:
            self._reference_vtmod = Vtmod(vtmod.config, self._reference.model, vtmod.row_order)
            self._reference_vtmod.load_state_dict(vtmod.state_dict())
            self._reference_vtmod.attach(self._reference.embedder.family)
            vtmod.requires_grad_(False).gate.requires_grad_(True)
        self.set_speaker(vlm, checkpoint_config, vtmod)
        self.reward = TextReward(config.reward, (speaker_sample.route.references for speaker_sample in self.samples))
        self._groups_by_row: dict[int, SampleGroup] = {}
        self._kl_sum = torch.zeros((), device=team.device)
        self._violation_count = 0

    def start(self) -> None:
        super().start()
        self._reference.to(self.team.device)
        if self._reference_vtmod:
            self._reference_vtmod.to(self.team.device)

    def rate_scale(self, name: str) -> float:
        return self.config.gate_lr_scale if name == "vtmod.gate" else 1.0

    def gather(self, step: int) -> Mapping[str, float]:
        self._check_divergence()
        config = self.config
        rows = self.team.get_local_range(self.config.batch_size)
        samples = dict(zip(rows, self.get_step_samples(step, rows), strict=True))
        batch_size = config.micro_batch_size or len(rows)
        self._groups_by_row = {}
        with self.team.use_inference_mode(), self.team.autocast():
            for corpus in dict.fromkeys(config.corpora):
                corpus_rows = [row for row in rows if samples[row].corpus == corpus]
                for batch_rows in (
                    corpus_rows[start : start + batch_size] for start in range(0, len(corpus_rows), batch_size)
                ):
                    groups = self._sample_groups(
                        [samples[row] for row in batch_rows], [(config.seed, step, row) for row in batch_rows]
                    )
                    self._groups_by_row.update(zip(batch_rows, groups, strict=True))
        lengths = [len(example.target_indices) for group in self._groups_by_row.values() for example in group.examples]
        rewards = [group.rewards for group in self._groups_by_row.values()]
        return {"reward": float(np.mean(rewards)), "tokens": float(np.mean(lengths))}

    def _sample_groups(self, samples: list[SpeakerSample], seed_keys: list[tuple[int, ...]]) -> list[SampleGroup]:
        config = self.config
        prompts = [self.build_prompt(speaker_sample) for speaker_sample in samples]
        replies = sample(
            self.vlm.embedder,
            prompts,
            [int(np.random.SeedSequence(key).generate_state(1)[0]) for key in seed_keys],
            count=config.grpo.group_size,
            temperature=samples[0].corpus.temperature,
            top_p=config.top_p,
            max_new_tokens=config.max_new_tokens,
        )
        return [
            SampleGroup(
                list(map(prompt.answered, group_replies)),
                self.reward(list(map(self.speaker.decode_tokens, group_replies)), speaker_sample.route.references),
            )
            for speaker_sample, prompt, group_replies in zip(samples, prompts, replies, strict=True)
        ]

    def _check_divergence(self) -> None:
        mean_kl = self.team.all_reduce_sum(self._kl_sum).item() / self.config.batch_size
        self._kl_sum = torch.zeros_like(self._kl_sum)
        self._violation_count = self._violation_count + 1 if mean_kl > self.config.max_kl else 0
        if self._violation_count >= _MAX_KL_VIOLATIONS:
            raise DivergenceError(
                f"The KL divergence was over `max_kl` for {_MAX_KL_VIOLATIONS} consecutive steps, and is {mean_kl:.2g}."
            )

    def state(self) -> dict[str, torch.Tensor]:
        # The next step resets the count if the KL is within its limit. With no state, any number of processes resumes.
        if self.team.all_reduce_sum(self._kl_sum).item() / self.config.batch_size <= self.config.max_kl:
            return {}
        return {"kl_sum": self._kl_sum, "violation_count": torch.tensor(self._violation_count)}

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        self._kl_sum = state["kl_sum"].to(self.team.device)
        self._violation_count = int(state["violation_count"])

    def batch(self, step: int, rows: range) -> list[SampleGroup]:
        return [self._groups_by_row[row] for row in rows]

    def loss(self, batch: list[SampleGroup]) -> Loss:
        config = self.config
        examples = [example for group in batch for example in group.examples]
        rewards = torch.tensor(np.array([group.rewards for group in batch]), device=self.team.device).float()
        with torch.no_grad():
            reference, _ = self._reference(examples)
        log_probs, token_mask = self.vlm(examples)
        token_terms = compute_token_losses(
            log_probs, compute_group_advantages(rewards, config.grpo).flatten(), config.grpo, reference=reference
        )
        losses, kl_estimates, mean_log_probs = (
            compute_masked_means(values, token_mask).view_as(rewards) for values in (*token_terms, log_probs)
        )
        contrasts = compute_gate_contrast_loss(mean_log_probs, rewards)
        totals = losses.mean(1) + config.gate_contrast * contrasts
        kl_sum = kl_estimates.mean(1).sum()
        self._kl_sum += kl_sum
        # Outlier groups are dropped. A NaN loss is not, so that the loop detects it and stops.
        total = totals.masked_fill(totals > _MAX_GROUP_LOSS, 0).sum()
        return Loss(total, len(batch), {"kl": kl_sum, "gate_contrast": contrasts.sum()})
