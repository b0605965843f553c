"""The `navillm` trainer: action prediction, object prediction and summarization over a mixture of sources."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from wayfare.agents.navillm.agent import NavillmAgent
from wayfare.checkpoints import Checkpoint
from wayfare.data.tours import read_tours
from wayfare.errors import InputError
from wayfare.models.model_files import fingerprint_model
from wayfare.models.navillm import checkpoint
from wayfare.models.navillm.encoders import FeatureWidths
from wayfare.models.navillm.network import Navillm
from wayfare.models.navillm.prompts import GENERATION_PROMPTS, NAVIGATION_PROMPTS, SUMMARY
from wayfare.models.navillm.samples import IGNORE_INDEX, NavillmSample
from wayfare.models.padding import apply_padded
from wayfare.models.tokenization import compute_token_log_probs
from wayfare.train.base import Trainer
from wayfare.train.distributed import DistributedContext
from wayfare.train.inputs import fingerprint_checkpoint
from wayfare.train.loss import Loss
from wayfare.train.navillm.config import NavillmConfig
from wayfare.train.navillm.graphs import GraphSampleSource
from wayfare.train.navillm.tours import TourSampleSource
from wayfare.train.parallelize import find_transformer_layers
from wayfare.train.samplers import MixtureSampler, get_batch_indices
from wayfare.train.validation import Validator, get_task_settings
from wayfare.utils.fingerprints import Fingerprint
from wayfare.utils.progress import ProgressBar
from wayfare.utils.versioning import Payload


class NavillmTrainer(Trainer[NavillmConfig, list[NavillmSample]]):
    """Each action, each object and each complete summary is one term of the loss."""

    Config = NavillmConfig
    agent = "navillm"
    model: Navillm

    def __init__(self, config: NavillmConfig, team: DistributedContext) -> None:
        super().__init__(config, team)
        self._rows = team.get_local_range(config.batch_size)
        self._sources = self._open_sources()
        sizes = [len(source.texts) for source in self._sources]
        self._sampler = MixtureSampler([entry.weight for entry in config.active_entries], sizes, config.seed)
        self._validator = Validator(config.validation, config.env, team.device)
        self._init_checkpoint = Checkpoint.find(config.init_checkpoint) if config.init_checkpoint else None
        self.model = self._create_model()
        self.model.backbone.is_one_pass = config.fsdp
        self._samples_by_row: dict[int, list[NavillmSample]] = {}

    def _open_sources(self) -> list[GraphSampleSource | TourSampleSource]:
        config = self.config
        tours = None
        if any(entry.is_tour for entry in config.active_entries):
            if config.tours.path is None:
                raise InputError("`mix` has a tour task, so `tours.path` must be the --out of `wayfare tour`.")
            tours = read_tours(config.tours.path)
        env = dataclasses.replace(config.env, device=str(self.team.device))
        return [
            TourSampleSource(entry, tours, config.tours, config.model)
            if tours and entry.is_tour
            else GraphSampleSource(entry, env, config.model, len(self._rows))
            for entry in config.active_entries
        ]

    def _create_model(self) -> Navillm:
        model_config = self.config.model
        source_widths = [source.widths for source in self._sources]
        view_widths = {widths.view for widths in source_widths}
        object_widths = {widths.object for widths in source_widths} - {0}
        if len(view_widths) > 1 or len(object_widths) > 1:
            raise InputError(
                f"The mix has view features of widths {sorted(view_widths)}, and object features of widths "
                f"{sorted(object_widths)}. All sources must have the same width for each."
            )
        widths = FeatureWidths(max(view_widths), max(object_widths, default=0))
        if not self._init_checkpoint:
            texts = [
                *NAVIGATION_PROMPTS.values(),
                *GENERATION_PROMPTS.values(),
                *(text for source in self._sources for text in source.texts),
            ]
            return checkpoint.create_model(model_config, widths, [f" {text}" for text in texts], self.team.device)
        stored = checkpoint.read_checkpoint_config(self._init_checkpoint.folder)
        pairs = {f"model.{name}": (getattr(stored.settings, name), value) for name, value in vars(model_config).items()}
        pairs |= {
            f"{name} features of width": (getattr(stored.widths, name), width)
            for name, width in vars(widths).items()
            if width
        }
        for name, (stored_value, requested) in pairs.items():
            if stored_value != requested:
                raise InputError(
                    f"init_checkpoint {self._init_checkpoint.folder} has {name} {stored_value!r}, "
                    f"not {requested!r}. They must be equal."
                )
        return checkpoint.load_model(self._init_checkpoint.folder, self.team.device, trainable=True)

    def identity(self) -> Payload:
        return {
            "data": [source.digest for source in self._sources],
            "first_weights": self._init_checkpoint and self._init_checkpoint.digest,
        }

    def fingerprint_inputs(self) -> Fingerprint:
        model_config = self.config.model
        fingerprint = fingerprint_checkpoint(self._init_checkpoint) | self._validator.fingerprint_inputs()
        # A checkpoint holds the language model's weights, unless it was trained with LoRA.
        if model_config.lora.rank or not self._init_checkpoint:
            fingerprint |= fingerprint_model("llm", model_config.llm)
        fingerprint |= fingerprint_model("scene encoder", model_config.scene_encoder)
        fingerprint |= fingerprint_model("geometry encoder", model_config.get_geometry_config().encoder)
        for index, source in enumerate(self._sources):
            fingerprint |= source.fingerprint_inputs(f"mix.{index}")
        return fingerprint

    def start(self) -> None:
        """Fill the feature cache in large batches, grouped by scan. Each rank encodes a shard."""
        encoders = self.model.eyes
        team = self.team
        encoding_batches = [batch for source in self._sources for batch in source.iter_view_sources(self.model)][
            team.rank :: team.world_size
        ]
        with ProgressBar(
            "Frozen features", len(encoding_batches), team.is_main and not self.config.quiet
        ) as progress_bar:
            for sources, views in encoding_batches:
                if encoders.scene:
                    encoders.scene.encode_single_views(sources, views)
                encoders.get_geometry_inputs(sources, views)
                progress_bar.advance()

    def gather(self, step: int) -> Mapping[str, float]:
        config = self.config
        student_forcing = self.config.uses_student_forcing(step)
        indices_by_source: defaultdict[int, dict[int, int]] = defaultdict(dict)
        batch_indices = get_batch_indices(self._sampler, step, config.batch_size, self._rows)
        for row, (source_index, index) in zip(self._rows, batch_indices, strict=True):
            indices_by_source[source_index][row] = index
        with self._use_inference_mode() if student_forcing else contextlib.nullcontext():
            for source_index, indices in indices_by_source.items():
                rngs = [np.random.default_rng([config.seed, step, row]) for row in indices]
                trajectories = self._sources[source_index].build_samples(
                    self.model, list(indices.values()), rngs, student_forcing
                )
                self._samples_by_row.update(
                    zip(indices, map(self._build_training_samples, trajectories, rngs), strict=True)
                )
        return {}

    @contextlib.contextmanager
    def _use_inference_mode(self) -> Iterator[None]:
        with self.team.use_inference_mode(), self.team.autocast():
            yield

    def _build_training_samples(self, trajectory: NavillmSample, rng: np.random.Generator) -> list[NavillmSample]:
        """Return a trajectory's navigation sample, its summarization sample, or both."""
        if trajectory.task in GENERATION_PROMPTS:
            return [trajectory]
        has_action_labels = self.config.train_action_heads and any(
            step.target != IGNORE_INDEX for step in trajectory.steps
        )
        # Only a trajectory that followed the expert matches its instruction.
        followed_expert = all(step.target in (step.chosen, IGNORE_INDEX) for step in trajectory.steps)
        summary = NavillmSample(task=SUMMARY, text=trajectory.text, steps=trajectory.steps)
        if not has_action_labels:
            return [summary]
        if followed_expert and trajectory.task != "cvdn" and rng.random() < self.config.summary_fraction:
            return [trajectory, summary]
        return [trajectory]

    def batch(self, step: int, rows: range) -> list[NavillmSample]:
        return [sample for row in rows for sample in self._samples_by_row[row]]

    def loss(self, batch: list[NavillmSample]) -> Loss:
        outputs = self.model(batch)
        trajectories = [sample for sample in batch if sample.task in NAVIGATION_PROMPTS]
        actions = [step.target for sample in trajectories for step in sample.steps if step.target != IGNORE_INDEX]
        objects = [sample.objects.target for sample in trajectories if sample.objects]
        sums = {}
        correct_count = 0
        for name, logits, labels in (("actions", outputs.actions, actions), ("objects", outputs.objects, objects)):
            targets = torch.tensor(labels, dtype=torch.long, device=logits.device)
            sums[name] = torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
            correct_count += (logits.argmax(1) == targets).sum()
        summary_loss = self._compute_summary_loss(outputs.words) if outputs.words else 0
        total = sums["actions"] + sums["objects"] + summary_loss
        count = len(actions) + len(objects) + len(outputs.words)
        return Loss(total, count, {**sums, "summaries": summary_loss, "accuracy": correct_count})

    def _compute_summary_loss(self, summaries: list[tuple[torch.Tensor, torch.Tensor]]) -> torch.Tensor:
        """Sum the mean next-token losses of summaries, each given as (hidden states, target tokens)."""
        head = self.model.backbone.llm.get_output_embeddings()
        states, tokens = (torch.cat(tensors) for tensors in zip(*summaries, strict=True))
        log_probs = apply_padded(lambda states, tokens: compute_token_log_probs(states, head, tokens), states, tokens)
        lengths = [len(summary_tokens) for _, summary_tokens in summaries]
        return -torch.stack([summary_log_probs.mean() for summary_log_probs in log_probs.split(lengths)]).sum()

    def shards(self) -> Sequence[torch.nn.Module]:
        return find_transformer_layers(self.model.backbone.llm)

    def evaluate(self) -> Mapping[str, float]:
        return self._validator.evaluate_agent(NavillmAgent(model=self.model))

    def export(self, folder: Path) -> None:
        checkpoint.save_model(self.model, folder)

    def settings(self) -> Payload:
        return get_task_settings(self.config.env)

    def close(self) -> None:
        for source in self._sources:
            source.close()
