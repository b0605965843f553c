"""`evaluate_sweep`: one resumable run for each combination of checkpoint and seed."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from wayfare.agents.seeding import seed_global_generators
from wayfare.checkpoints import CHECKPOINTS_DIRECTORY, Checkpoint
from wayfare.errors import InputError
from wayfare.runs.builders import resolve_checkpoint
from wayfare.runs.config import EvalConfig
from wayfare.runs.evaluation import evaluate
from wayfare.runs.results import RunResult
from wayfare.runs.run_directory import RUN_FILE
from wayfare.utils.output_directory import OVERWRITE_MARKER
from wayfare.utils.progress import get_console

_DIGEST_SUFFIX_LENGTH = 8


def evaluate_sweep(
    config: EvalConfig,
    *,
    seeds: Sequence[int] = (),
    checkpoints: Sequence[str | Path] = (),
    on_result: Callable[[Path, RunResult], None] | None = None,
) -> dict[Path, RunResult]:
    """Run or resume an evaluation for each checkpoint and seed, in `config.out / CHECKPOINT / seed_N`.

    Each run seeds the global random generators first, so it does not depend on the runs before it. A run with errored
    episodes does not stop the others.

    Args:
        config: The settings that the runs share.
        seeds: Values for `config.seed`. If empty, there is no `seed_N` directory level.
        checkpoints: Values for `config.checkpoint`. If empty, there is no `CHECKPOINT` directory level.
        on_result: Called after each run with its directory and result.

    Returns:
        The result of each run, by its directory.

    Raises:
        InputError: A seed or checkpoint is repeated, a checkpoint is invalid, or `evaluate` rejects a run.
    """
    run_configs = _build_run_configs(config, seeds, checkpoints)
    # An interrupted overwrite is resumed without `overwrite`, and must not then reuse the runs that it had not reached.
    stale_directories = [run.out for run in run_configs[1:] if config.overwrite and (run.out / RUN_FILE).is_file()]
    markers = [path / OVERWRITE_MARKER for path in stale_directories if not (path / OVERWRITE_MARKER).exists()]
    for marker in markers:
        marker.touch()
    results: dict[Path, RunResult] = {}
    for index, run_config in enumerate(run_configs):
        if len(run_configs) > 1 and not config.quiet:
            get_console(stderr=True).print(f"Run {index + 1} of {len(run_configs)}: {run_config.out}")
        seed_global_generators(run_config.seed)
        try:
            results[run_config.out] = evaluate(run_config)
        except InputError:
            if not results:  # A rejected command must not cause a later one to delete runs.
                for marker in markers:
                    marker.unlink(missing_ok=True)
            raise
        if on_result:
            on_result(run_config.out, results[run_config.out])
    return results


def get_checkpoint_name(directory: Path) -> str:
    """Return `NAME_step_N` for `NAME/checkpoints/step_N`, and otherwise the directory's name."""
    if directory.parent.name == CHECKPOINTS_DIRECTORY and directory.parent.parent.name:
        return f"{directory.parent.parent.name}_{directory.name}"
    return directory.name


def _build_run_configs(config: EvalConfig, seeds: Sequence[int], checkpoints: Sequence[str | Path]) -> list[EvalConfig]:
    if seeds and config.seed != EvalConfig.seed:
        raise InputError(f"seed and seeds are mutually exclusive, got {config.seed} and {list(seeds)}.")
    if checkpoints and config.checkpoint:
        raise InputError("checkpoint and checkpoints are mutually exclusive. List every checkpoint in checkpoints.")
    if len(set(seeds)) < len(seeds):
        raise InputError(f"seeds must be distinct, got {list(seeds)}.")
    # A training directory is resolved once, so that every seed evaluates the same checkpoint.
    configs = _build_checkpoint_configs(config, checkpoints) if checkpoints else [resolve_checkpoint(config)]
    if seeds:
        configs = [
            dataclasses.replace(parent, seed=seed, out=parent.out / f"seed_{seed}")
            for parent in configs
            for seed in seeds
        ]
    for run_config in configs:
        for directory in run_config.out.parents:
            if directory.is_relative_to(config.out) and (directory / RUN_FILE).is_file():
                raise InputError(
                    f"{directory} holds a single run, and cannot also hold {run_config.out.name}. Choose another --out."
                )
    return configs


def _build_checkpoint_configs(config: EvalConfig, paths: Sequence[str | Path]) -> list[EvalConfig]:
    checkpoints = [Checkpoint.find(path) for path in paths]
    names = [get_checkpoint_name(checkpoint.folder.resolve()) for checkpoint in checkpoints]
    name_counts = Counter(names)
    configs: dict[str, EvalConfig] = {}
    for name, checkpoint in zip(names, checkpoints, strict=True):
        unique_name = name if name_counts[name] == 1 else f"{name}_{checkpoint.digest[:_DIGEST_SUFFIX_LENGTH]}"
        if unique_name in configs:
            raise InputError(f"checkpoints must be distinct, got {checkpoint.folder} twice.")
        run_config = dataclasses.replace(config, checkpoint=checkpoint.folder, out=config.out / unique_name)
        configs[unique_name] = resolve_checkpoint(run_config)
    return list(configs.values())
