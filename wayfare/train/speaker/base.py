"""The base class of the speaker's trainers: route loading, validation and export."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import nn

from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.models.vlm.tokenization import Prompt
from wayfare.models.vlm.trainable import TrainableVlm
from wayfare.speaker.config import InstructionStyle, get_instruction_style
from wayfare.speaker.keyframes import cache_keyframes
from wayfare.speaker.metrics.scoring import InstructionScores
from wayfare.speaker.model import Speaker, SpeakerCheckpointConfig, get_weights_fingerprint
from wayfare.speaker.quality import score_instructions
from wayfare.speaker.routes import RecordedRoute, load_dataset_routes, sample_routes
from wayfare.speaker.vtmod import Vtmod
from wayfare.train.base import Trainer
from wayfare.train.distributed import DistributedContext
from wayfare.train.inputs import fingerprint_recorded_scenes
from wayfare.train.samplers import SampleOrder, get_batch_indices
from wayfare.train.speaker.config import Corpus, SpeakerTrainConfig
from wayfare.train.vlm.inputs import fingerprint_initial_vlm
from wayfare.utils.files import compute_digest
from wayfare.utils.fingerprints import Fingerprint
from wayfare.utils.progress import ProgressBar
from wayfare.utils.versioning import Payload


class SpeakerSample(NamedTuple):
    """A route and its instructions that passed the quality filter."""

    route: RecordedRoute
    texts: list[str]
    style: InstructionStyle
    corpus: Corpus


class BaseSpeakerTrainer[ConfigT: SpeakerTrainConfig, BatchT](Trainer[ConfigT, BatchT]):
    """A subclass's constructor must call `set_speaker`."""

    agent = "speaker"

    def __init__(self, config: ConfigT, team: DistributedContext) -> None:
        super().__init__(config, team)
        self.samples = [sample for corpus in config.corpora for sample in self._build_samples(corpus)]
        if not self.samples:
            raise InputError(
                "No route in `corpora` has a usable instruction. Use r2r-ce or rxr-ce, or lower `filter.least`."
            )
        self._validation_routes: list[RecordedRoute] = []
        if config.eval_split:
            self._validation_routes = self._load_routes(
                config.corpora[0].task, config.eval_split, route_count=config.eval_routes
            )
        scans = [sample.route.record.episode.scan for sample in self.samples]
        # Cached keyframes need no loaded scene, so samples need not be grouped by scene.
        self._sampler = (
            SampleOrder(scans, config.seed, chunk_size=1) if config.cache else SampleOrder(scans, config.seed)
        )

    def _load_routes(
        self, task_name: str, split: str, limit: int | None = None, route_count: int | None = None
    ) -> list[RecordedRoute]:
        env = EnvConfig(task=task_name, data=self.config.data, split=split, limit=limit, languages=("en",))
        task = build_task(env)
        dataset = sample_routes(build_dataset(env, task), route_count, 0)
        return [
            route for route in load_dataset_routes(task, dataset) if route.references and not route.motion.is_stationary
        ]

    def _build_samples(self, corpus: Corpus) -> list[SpeakerSample]:
        config = self.config
        routes = self._load_routes(corpus.task, corpus.split, corpus.limit)
        pairs = [(" ".join(text.split()), route) for route in routes for text in route.references]
        if corpus.filtered:
            quality_scores = self.team.run_on_main(lambda: score_instructions(pairs, config.filter, config.quiet))
            pairs = [pair for pair, score in zip(pairs, quality_scores, strict=True) if score >= config.filter.least]
        texts_by_route: dict[RecordedRoute, list[str]] = {}
        for text, route in pairs:
            texts_by_route.setdefault(route, []).append(text)
        return [
            SpeakerSample(route, texts, get_instruction_style(route.footage.task), corpus)
            for route, texts in texts_by_route.items()
        ]

    def set_speaker(self, vlm: TrainableVlm, checkpoint_config: SpeakerCheckpointConfig, vtmod: Vtmod | None) -> None:
        """Set the speaker to train."""
        self.vlm = vlm
        self.speaker = Speaker(vlm.embedder, checkpoint_config, vtmod)
        self.model = nn.ModuleDict({"vlm": vlm} | ({"vtmod": vtmod} if vtmod else {}))

    def get_step_samples(self, step: int, rows: range) -> list[SpeakerSample]:
        """Return the samples at `rows` of a step's global batch."""
        return [self.samples[index] for index in get_batch_indices(self._sampler, step, self.config.batch_size, rows)]

    def build_prompt(self, sample: SpeakerSample) -> Prompt:
        """Build the speaker's prompt for a sample's route."""
        return self.speaker.build_prompt(sample.route, sample.style, self.config.cache)

    def identity(self) -> Payload:
        parts = (
            part for sample in self.samples for part in (sample.route.poses.tobytes(), repr(sample.texts).encode())
        )
        return {"lessons": compute_digest(*parts), "start": get_weights_fingerprint(self.config.model.to_vlm_config())}

    def fingerprint_inputs(self) -> Fingerprint:
        scenes = fingerprint_recorded_scenes((sample.route.footage, sample.route.record) for sample in self.samples)
        return scenes | fingerprint_initial_vlm(self.config.model, self.vlm)

    def start(self) -> None:
        if not self.config.cache:
            return
        shows_progress = self.team.is_main and not self.config.quiet
        local_indices = self.team.get_local_range(len(self.samples))
        with ProgressBar("Keyframes", len(local_indices), shows_progress) as progress_bar:
            for index in local_indices:
                cache_keyframes(self.samples[index].route, self.speaker.checkpoint_config.config)
                progress_bar.advance()

    def shards(self) -> Sequence[nn.Module]:
        return self.vlm.get_fsdp_modules()

    def evaluate(self) -> Mapping[str, float]:
        routes = self._validation_routes
        if not routes:
            return {}
        config = self.config
        instructions = []
        scores = InstructionScores()
        batch_size = config.micro_batch_size or config.batch_size
        style = get_instruction_style(routes[0].footage.task)
        for batch in (routes[start : start + batch_size] for start in range(0, len(routes), batch_size)):
            prompts = [self.speaker.build_prompt(route, style, config.cache) for route in batch]
            with self.team.autocast():
                instructions += self.speaker.generate_instructions(
                    prompts, temperature=0, max_new_tokens=config.max_new_tokens
                )
        scores.add_turn_accuracy("turn_accuracy", instructions, [route.poses for route in routes])
        scores.add_caption_metrics(
            [texts[0] for texts in instructions], [route.references for route in routes], java=False
        )
        gate = {"gate": self.speaker.vtmod.gate.abs().mean().item()} if self.speaker.vtmod else {}
        return scores.metrics | gate

    def export(self, folder: Path) -> None:
        self.vlm.save(folder)
        self.speaker.save(folder)
