"""`speak`: generates instructions for routes, scores them, and optionally writes them as a dataset split."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from wayfare.data.generation.output import get_episode_path
from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError, WayfareError
from wayfare.models.vlm.config import VlmConfig
from wayfare.plugins import require_extra
from wayfare.runs import EvalConfig, evaluate, read_run
from wayfare.runs.episode_filters import sample_episodes
from wayfare.runs.run_directory import RESULT_FILE
from wayfare.speaker.config import InstructionStyle, get_instruction_style
from wayfare.speaker.metrics.scoring import InstructionScores
from wayfare.speaker.output import (
    INSTRUCTIONS_FILE,
    MANIFEST_FILE,
    GeneratedInstructions,
    GenerationManifest,
    read_generated_instructions,
    read_generation_manifest,
)
from wayfare.speaker.quality import FilterConfig, score_instructions
from wayfare.speaker.routes import RecordedRoute, SpeakerRoute, load_dataset_routes, load_run_routes, sample_routes
from wayfare.speaker.splits import SplitEntry, load_instruction_vocab, write_episodes
from wayfare.speaker.video_route import VideoRoute
from wayfare.utils.files import compute_digest, read_bytes, read_json
from wayfare.utils.fingerprints import Fingerprint, hash_path
from wayfare.utils.jsonl import open_for_append
from wayfare.utils.output_directory import lock_output_directory, write_json
from wayfare.utils.progress import ProgressBar
from wayfare.utils.versioning import Payload

if TYPE_CHECKING:
    from wayfare.speaker.model import Speaker

MAX_COUNT = 100
_FOLLOWER_DIRECTORY = "follower"


@dataclass(frozen=True, kw_only=True)
class FollowerConfig:
    """A frozen agent that is evaluated on the generated and on the original instructions."""

    agent: str | None = None
    """As in `wayfare eval`."""
    checkpoint: Path | None = None
    agent_options: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SpeakConfig:
    """Generate instructions for a dataset's routes, a run's records or a video. Repeating the command resumes it."""

    model: str
    """A speaker's training directory or checkpoint, or the name or directory of a Qwen3-VL, Qwen2.5-VL or SmolVLM."""
    out: Path
    """The output directory for the instructions and their scores."""
    task: str = "r2r-ce"
    """The task whose routes are described, unless --run or --video is set."""
    data: Path | None = None
    """The data directory. The default is ./data, or the run's data directory."""
    split: str = "val_unseen"
    scenes: tuple[str, ...] = ()
    """Use only the routes in these scans."""
    episode_file: Path | None = None
    """Read episodes from this file instead of the split's."""
    run: Path | None = None
    """Describe the trajectories of this run."""
    video: Path | None = None
    """Describe the route in this video, or in a directory of frames at 6 frames per second."""
    hfov: float = 70.0
    """The video's horizontal field of view in degrees."""
    sample: int | None = None
    """Use only this many routes, sampled from all scenes with --seed."""
    style: InstructionStyle | None = None
    """The instruction style. The default is the task's, or else r2r."""
    rules: Path | None = None
    """A text file that replaces the built-in rules at the start of the prompt."""
    count: int = 1
    """Instructions per route."""
    temperature: float = 0.0
    """0 is greedy decoding. About 1 gives diverse instructions for training."""
    top_p: float = 0.9
    max_new_tokens: int = 150
    seed: int = 0
    batch_size: int = 8
    """Routes per generation batch."""
    device: str = "auto"
    """The model's device: auto, cpu, cuda, cuda:1 and so on."""
    no_java: bool = False
    """Skip METEOR and SPICE, which are slow to start."""
    new_split: str | None = None
    """Add a split with this name to the data directory, in R2R-CE's or RxR-CE's format according to the style."""
    filter: FilterConfig = field(default_factory=FilterConfig)
    follower: FollowerConfig = field(default_factory=FollowerConfig)
    overwrite: bool = False
    """Delete the instructions and scores in the output directory, and start again."""
    quiet: bool = False
    """Disable progress output."""

    def __post_init__(self) -> None:
        for name in ("out", "data", "episode_file", "run", "video", "rules"):
            path = getattr(self, name)
            if path is not None:
                object.__setattr__(self, name, Path(path).expanduser())
        if self.run and self.video:
            raise InputError("--run and --video are mutually exclusive.")
        if (self.run or self.video) and (self.scenes or self.episode_file or self.has_follower):
            raise InputError("--scenes, --episode-file and --follower cannot be combined with --run or --video.")
        if self.new_split is not None and self.video:
            raise InputError("--new-split cannot be combined with --video, because a video has no scene.")
        if self.new_split is not None and not re.fullmatch(r"[\w-]+", self.new_split):
            raise InputError(f"--new-split must consist of letters, digits, - and _, got {self.new_split!r}.")
        if not 1 <= self.count <= MAX_COUNT:
            raise InputError(f"--count must be in [1, {MAX_COUNT}], got {self.count}.")
        if self.batch_size < 1:
            raise InputError(f"--batch-size must be >= 1, got {self.batch_size}.")
        if self.count > 1 and not self.temperature:
            raise InputError(f"--count {self.count} requires --temperature > 0, since greedy decoding has one result.")
        VlmConfig(temperature=self.temperature, top_p=self.top_p, max_new_tokens=self.max_new_tokens)

    @property
    def has_follower(self) -> bool:
        """Whether any follower option is set."""
        return self.follower != FollowerConfig()


class _RouteSource(NamedTuple):
    routes: Sequence[SpeakerRoute]
    style: InstructionStyle
    data: Path
    generated: Payload | None

    @property
    def recorded_routes(self) -> list[RecordedRoute]:
        """The routes that have a scene: all of them, unless the source is a video."""
        return [route for route in self.routes if isinstance(route, RecordedRoute)]


def speak(config: SpeakConfig) -> Payload:
    """Generate and score instructions, or resume an interrupted job.

    Args:
        config: The model, the routes, the sampling options and the output directory.

    Returns:
        The content of `result.json`, and `reused_routes`: the number of routes that already had instructions.

    Raises:
        InputError: If an input is invalid, or `config.out` was begun with other settings, weights, meshes, routes or
            video.
        WayfareError: If the GPU is out of memory, the judge fails, or a follower episode errors.
    """
    with require_extra("models"):
        from torch import OutOfMemoryError

        from wayfare.speaker.model import get_weights_fingerprint, load_speaker
    source = _load_routes(config)
    stationary_keys = [route.key for route in source.routes if route.motion.is_stationary]
    output_directory = Path(config.out)
    style = config.style or source.style
    routes = [route for route in source.routes if not route.motion.is_stationary]
    if not routes:
        raise InputError("No route has any motion, so none can be described. A route must move or turn.")
    source = source._replace(routes=routes, style=style)
    if config.has_follower and not all(
        route.references and route.record.episode.reference_path for route in source.recorded_routes
    ):
        raise InputError("--follower requires routes with reference instructions and paths. Use r2r-ce or rxr-ce.")
    rules = read_bytes(config.rules).decode(errors="replace") if config.rules else None
    speaker = load_speaker(config.model, config.device)
    if style not in speaker.checkpoint_config.styles:
        raise InputError(
            f"{config.model} was not trained in the {style} style. Use --style {speaker.checkpoint_config.styles[0]}."
        )
    model_config = VlmConfig(model=config.model).resolve_checkpoint()
    manifest = GenerationManifest(
        model=get_weights_fingerprint(model_config),
        routes=compute_digest(*(part for route in routes for part in (route.key.encode(), route.poses.tobytes()))),
        style=style,
        rules=rules,
        seed=config.seed,
        count=config.count,
        temperature=config.temperature,
        top_p=config.top_p,
        max_new_tokens=config.max_new_tokens,
    )
    request = dataclasses.asdict(manifest)
    if (output_directory / MANIFEST_FILE).is_file() and not config.overwrite:
        read_generation_manifest(output_directory)
    with lock_output_directory(
        output_directory / MANIFEST_FILE,
        request,
        "set of instructions",
        fingerprint=model_config.get_fingerprint() | _fingerprint_routes(config, source.recorded_routes),
        count_completed=lambda: _count_stored_routes(output_directory),
        overwrite=config.overwrite,
        outputs=(INSTRUCTIONS_FILE, RESULT_FILE, _FOLLOWER_DIRECTORY),
        inputs=filter(None, (config.episode_file, config.run, config.video, config.rules)),
    ):
        reused_count = _count_stored_routes(output_directory)
        try:
            instructions = _generate_instructions(config, speaker, routes, manifest)
        except OutOfMemoryError:
            raise WayfareError("Out of GPU memory. Repeat the command with a lower --batch-size.") from None
        del speaker  # A judge or a follower may need its memory.
        result = request | {"routes": len(routes), "generated": source.generated}
        result |= {"still": stationary_keys}
        result |= dataclasses.asdict(_compute_scores(routes, instructions, java=not config.no_java))
        write_json(output_directory / RESULT_FILE, result)
        result |= _postprocess_instructions(config, source, instructions)
        write_json(output_directory / RESULT_FILE, result)
    return result | {"reused_routes": reused_count}


def _count_stored_routes(directory: Path) -> int:
    return len(read_generated_instructions(directory)) if (directory / INSTRUCTIONS_FILE).is_file() else 0


def _fingerprint_routes(config: SpeakConfig, routes: Sequence[RecordedRoute]) -> Fingerprint:
    """Hash the rendered inputs and the stored references. The manifest already covers the routes' poses."""
    if config.video:
        return {"video": hash_path(config.video, [config.out])}
    route_by_scene = {route.record.episode.scene: route for route in routes}
    return {
        f"mesh {scene}": route.footage.get_scene(route.record).digest for scene, route in route_by_scene.items()
    } | {
        "routes' actions": compute_digest(*(route.record.actions.tobytes() for route in routes)),
        "reference instructions": compute_digest(ascii([route.references for route in routes]).encode()),
    }


def _load_routes(config: SpeakConfig) -> _RouteSource:
    if config.video:
        return _RouteSource([VideoRoute(config.video, config.hfov)], "r2r", Path(), None)
    if config.run:
        routes = load_run_routes(config.run, config.data)
        _, sources, task = read_run(config.run)
        if config.sample is not None:
            selected_keys = {
                episode.key
                for episode in sample_episodes([route.record.episode for route in routes], config.sample, config.seed)
            }
            routes = [route for route in routes if route.key in selected_keys]
        result = read_json(config.run / RESULT_FILE, dict[str, Any]) if (config.run / RESULT_FILE).is_file() else {}
        generated = result.get("provenance", {}).get("generated")
        return _RouteSource(
            routes, get_instruction_style(task), Path(config.data or sources.data).expanduser(), generated
        )
    data = Path(config.data or "data").expanduser()
    dataset_options = {name: getattr(config, name) for name in ("task", "split", "scenes", "episode_file")}
    env = EnvConfig(data=data, languages=("en",), **dataset_options)
    task = build_task(env)
    dataset = sample_routes(build_dataset(env, task), config.sample, config.seed)
    return _RouteSource(
        load_dataset_routes(task, dataset, config.quiet), get_instruction_style(task), data, dataset.generated
    )


def _generate_instructions(
    config: SpeakConfig, speaker: "Speaker", routes: Sequence[SpeakerRoute], manifest: GenerationManifest
) -> list[list[str]]:
    """Generate for the routes that the output directory lacks, and return the instructions of every route."""
    sampling_options = {name: getattr(manifest, name) for name in ("count", "temperature", "top_p", "max_new_tokens")}
    with open_for_append(Path(config.out) / INSTRUCTIONS_FILE) as file:
        instructions = {line.route: line.instructions for line in read_generated_instructions(Path(config.out))}
        # A key starts with its scan, so sorting groups routes by scene and few scenes are loaded at once.
        pending_routes = sorted(
            (route for route in routes if route.key not in instructions), key=lambda route: route.key
        )
        with ProgressBar(
            "Routes", len(routes), not config.quiet, done=len(routes) - len(pending_routes)
        ) as progress_bar:
            for batch in (
                pending_routes[start : start + config.batch_size]
                for start in range(0, len(pending_routes), config.batch_size)
            ):
                prompts = [speaker.build_prompt(route, manifest.style, rules=manifest.rules) for route in batch]
                seeds = [int(compute_digest(f"{config.seed} {route.key}".encode())[:15], 16) for route in batch]
                for route, texts in zip(
                    batch, speaker.generate_instructions(prompts, seeds, **sampling_options), strict=True
                ):
                    instructions[route.key] = texts
                    file.write(orjson.dumps(GeneratedInstructions(route.key, texts, list(route.references))) + b"\n")
                    progress_bar.advance()
                file.flush()
    return [instructions[route.key] for route in routes]


def _compute_scores(routes: Sequence[SpeakerRoute], instructions: list[list[str]], java: bool) -> InstructionScores:
    scores = InstructionScores()
    scores.add_turn_accuracy("turn_accuracy", instructions, [route.poses for route in routes])
    referenced_pairs = [
        (route, texts[0]) for route, texts in zip(routes, instructions, strict=True) if route.references
    ]
    if referenced_pairs:
        references = [route.references for route, _ in referenced_pairs]
        scores.add_turn_accuracy("reference_turn_accuracy", references, [route.poses for route, _ in referenced_pairs])
        scores.add_caption_metrics([text for _, text in referenced_pairs], references, java)
    return scores


def _postprocess_instructions(config: SpeakConfig, source: _RouteSource, instructions: list[list[str]]) -> Payload:
    """Apply the filter, write the new split and evaluate the follower. Return the additional keys of the result."""
    results: Payload = {}
    pairs = [
        (text, route) for route, texts in zip(source.routes, instructions, strict=True) for text in dict.fromkeys(texts)
    ]
    quality_scores = score_instructions(pairs, config.filter, config.quiet)
    accepted_pairs = [
        pair for pair, score in zip(pairs, quality_scores, strict=True) if pair[0] and score >= config.filter.least
    ]
    if config.filter.by != "none":
        results["filter"] = config.filter.get_identity() | {"judged": len(pairs), "kept": len(accepted_pairs)}
    if config.new_split:
        if not accepted_pairs:
            raise InputError(
                "No instruction passed the filter, so the split is empty. Check "
                f"{Path(config.out, INSTRUCTIONS_FILE)}, "
                "or lower --filter.least."
            )
        path = get_episode_path(source.data, f"{source.style}-ce", config.new_split)
        route_by_key = {route.key: route for route in source.recorded_routes}
        entries = [
            SplitEntry(str(episode_id), route_by_key[route.key], text)
            for episode_id, (text, route) in enumerate(accepted_pairs, 1)
        ]
        write_episodes(path, entries, source.style, _build_split_header(source, source.style))
        results["split"] = {"file": str(path), "episodes": len(entries)}
    if config.has_follower:
        results["follower"] = _evaluate_follower(config, source, instructions)
    return results


def _build_split_header(source: _RouteSource, style: InstructionStyle) -> Payload:
    header = {"generated": source.generated} if source.generated else {}
    return header | ({"instruction_vocab": load_instruction_vocab(source.data)} if style == "r2r" else {})


def _evaluate_follower(config: SpeakConfig, source: _RouteSource, instructions: list[list[str]]) -> Payload:
    """Evaluate the follower on the routes' episodes, with the original and the unfiltered generated instructions."""
    routes = source.recorded_routes
    entries_by_variant = {
        "original": [
            SplitEntry(episode.id, route, episode.instruction) for route in routes for episode in route.episodes
        ],
        "spoken": [
            SplitEntry(episode.id, route, text)
            for route, texts in zip(routes, instructions, strict=True)
            for episode, text in zip(route.episodes, texts, strict=False)
        ],
    }
    style = get_instruction_style(routes[0].footage.task)
    follower_directory = Path(config.out) / _FOLLOWER_DIRECTORY
    results = {}
    eval_options: Payload = vars(config.follower) | {
        "task": config.task,
        "data": source.data,
        "split": config.split,
        "quiet": config.quiet,
    }
    for name, entries in entries_by_variant.items():
        path = follower_directory / f"{name}.json.gz"
        write_episodes(path, entries, style, _build_split_header(source, style))
        result = evaluate(EvalConfig(**eval_options, episode_file=path, out=follower_directory / name))
        if not result["complete"]:
            raise WayfareError(
                f"Some of the follower's episodes in {follower_directory / name} errored. Repeat the command."
            )
        results[name] = {key: result[key] for key in ("episodes", "metrics", "intervals", "privileges")}
    return results
