"""Supervised training: the next-token loss on a route's instructions."""

from collections.abc import Iterator

from wayfare.errors import InputError
from wayfare.models.vlm.messages import Turn
from wayfare.models.vlm.tokenization import TrainingExample
from wayfare.models.vlm.trainable import SCRATCH, TrainableVlm
from wayfare.speaker.compression import compress_trajectory
from wayfare.speaker.model import SpeakerCheckpointConfig, load_speaker_components
from wayfare.speaker.prompts import format_events, get_prompt_rules
from wayfare.speaker.vtmod import Vtmod
from wayfare.train.distributed import DistributedContext
from wayfare.train.loss import Loss
from wayfare.train.speaker.base import BaseSpeakerTrainer
from wayfare.train.speaker.config import SpeakerSftConfig


class SpeakerSftTrainer(BaseSpeakerTrainer[SpeakerSftConfig, list[TrainingExample]]):
    """Trains all parameters, including the vision encoder, except those in `model.frozen`."""

    Config = SpeakerSftConfig

    def __init__(self, config: SpeakerSftConfig, team: DistributedContext) -> None:
        super().__init__(config, team)
        self._token_ids_by_text: dict[str, list[int]] = {}
        vlm = TrainableVlm(config.model, self._iter_tokenizer_texts(), team.device)
        vtmod_config = config.speaker.vtmod
        components = (
            None if config.model.name == SCRATCH else load_speaker_components(config.model.to_vlm_config(), vlm.model)
        )
        vtmod = components[1] if components else None
        styles = components[0].styles if components else ()
        if vtmod and vtmod.config != vtmod_config:
            raise InputError(
                f"speaker.vtmod must match {config.model.name}: expected {vtmod.config}, got {vtmod_config}."
            )
        if vtmod_config.enabled and not vtmod:
            vtmod = Vtmod(vtmod_config, vlm.model)
        styles = tuple(sorted({*styles, *(sample.style for sample in self.samples)}))
        self.set_speaker(
            vlm,
            SpeakerCheckpointConfig(config=config.speaker, styles=styles, row_order=bool(vtmod and vtmod.row_order)),
            vtmod,
        )

    def _iter_tokenizer_texts(self) -> Iterator[str]:
        """Yield the text that a tokenizer is fitted to."""
        speaker_config = self.config.speaker
        for route, texts, style, _ in self.samples:
            yield get_prompt_rules(speaker_config, style)
            yield from (
                *texts,
                *format_events(compress_trajectory(route.motion, speaker_config.compression), speaker_config),
            )

    def rate_scale(self, name: str) -> float:
        return (
            self.config.vtmod_learning_rate / self.config.optimizer.learning_rate if name.startswith("vtmod.") else 1.0
        )

    def batch(self, step: int, rows: range) -> list[TrainingExample]:
        examples: list[TrainingExample] = []
        for sample in self.get_step_samples(step, rows):
            # Consecutive examples with the same prompt share its forward pass.
            examples += map(self.build_prompt(sample).answered, map(self._tokenize_reply, sample.texts))
        return examples

    def _tokenize_reply(self, text: str) -> list[int]:
        """Return an instruction's tokens as the chat template formats an assistant turn, with its end token."""
        if text not in self._token_ids_by_text:
            prompt, target_indices = self.vlm.embedder.example([Turn("user", "?"), Turn("assistant", text)])
            self._token_ids_by_text[text] = prompt.ids[target_indices].tolist()
        return self._token_ids_by_text[text]

    def loss(self, batch: list[TrainingExample]) -> Loss:
        log_probs, token_mask = self.vlm(batch)
        return Loss(-log_probs.sum(), token_mask.sum())
