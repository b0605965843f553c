"""`evaluate`: runs an agent on a split and stores the results, resuming if the output directory holds the same run."""

import contextlib
import dataclasses
import statistics
from collections.abc import Callable, Iterator

from wayfare.agents.base import report_system_exit
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.runs.builders import resolve_checkpoint
from wayfare.runs.config import EvalConfig, RunConfig
from wayfare.runs.inputs import RunInputs
from wayfare.runs.results import RunResult
from wayfare.runs.robustness import build_corrupted_variants, compute_metric_drops
from wayfare.runs.run_directory import RUN_FILE, read_records
from wayfare.runs.run_writer import RunWriter, VariantResult, open_run_writer
from wayfare.runs.runner import EpisodeRunner, RecordSource, open_agent, separate_instance
from wayfare.tasks import Dataset, Task
from wayfare.tasks.legacy_scans import hash_episode_keys, restore_legacy_scan_names
from wayfare.tasks.submissions import get_submission_writer
from wayfare.utils.files import read_json
from wayfare.utils.progress import get_console

type _SourceFactory = Callable[[RunConfig, Task], RecordSource]


@report_system_exit()
def evaluate(config: RunConfig, agent: object = None) -> RunResult:
    """Run or resume an evaluation, and return what `result.json` holds.

    Args:
        config: The run's settings. From Python, `config.agent` may be a class.
        agent: An instance, plain or batched, which is started and left open. `config.agent` is then only its name.

    Returns:
        The result. Its `metrics` are empty unless `complete` is true.

    Raises:
        InputError: `config.out` holds a run with other settings, or one whose code or files have changed.
    """
    config, agent = separate_instance(config, agent)
    config = resolve_checkpoint(config)
    task = build_task(config)
    has_msp = isinstance(config, EvalConfig) and config.msp
    if has_msp and not task.dialog_budget:
        raise InputError("msp requires the task iign or ign, with dialog_budget >= 1.")
    corrupted_configs = build_corrupted_variants(config) if isinstance(config, EvalConfig) else []
    config = _restore_legacy_sample_seed(config, task)
    dataset = _load_run_dataset(config, task)
    if not task.on_graph and get_submission_writer(task, dataset):
        get_console(stderr=True).print(
            f"Split {config.split} has no goals, and the R2R-CE and RxR test servers are closed, so this run cannot be "
            "scored. Report val_unseen instead."
        )
    inputs = RunInputs(config, task, dataset, agent)
    with _open_source_factory(config, dataset, agent) as open_source:
        if corrupted_configs:
            # Reject an agent that observes no RGB frames before the clean run, which may take hours.
            with contextlib.closing(open_source(corrupted_configs[0], task)) as probe:
                probe.describe_run()
        variant_count = sum(1 for is_requested in (has_msp, corrupted_configs) if is_requested)
        with open_run_writer(config, task, dataset, open_source(config, task), inputs, variant_count) as run:
            run.run_remaining_episodes()
            if has_msp and not run.errors:
                run.add_variant_result(_sweep_budgets(run, open_source))
            if corrupted_configs:
                run.add_variant_result(_run_corruptions(run, corrupted_configs, open_source))
    return run.result


def _load_run_dataset(config: RunConfig, task: Task) -> Dataset:
    dataset = build_dataset(config, task)
    return dataset if config.overwrite else restore_legacy_scan_names(dataset, config.out / RUN_FILE)


def _restore_legacy_sample_seed(config: RunConfig, task: Task) -> RunConfig:
    """Set `sample_seed` to `seed` if `config.out` holds that sample, as Wayfare 0.2 drew it."""
    manifest_path = config.out / RUN_FILE
    has_default_sample = config.sample is not None and config.sample_seed is None
    if not (has_default_sample and config.seed and manifest_path.is_file()) or config.overwrite:
        return config
    legacy_config = dataclasses.replace(config, sample_seed=config.seed)
    legacy_hash = hash_episode_keys(_load_run_dataset(legacy_config, task).episodes)
    return (
        legacy_config if read_json(manifest_path, dict[str, object]).get("episode_ids_hash") == legacy_hash else config
    )


@contextlib.contextmanager
def _open_source_factory(config: RunConfig, dataset: Dataset, agent: object) -> Iterator[_SourceFactory]:
    """Yield a factory of record sources that share one agent, so that a run and its variants load a model once."""
    if config.workers is not None or config.ray is not None:
        from wayfare.runs.distributed.pool import WorkerPool

        if agent is not None:
            raise InputError("An agent instance cannot be sent to workers. Pass its name, class or checkpoint.")
        with WorkerPool(config, dataset) as pool:
            yield pool.open_run
        return
    with open_agent(config, agent) as batch_agent:
        yield lambda variant, task: EpisodeRunner(variant, task, dataset, batch_agent)


def _sweep_budgets(run: RunWriter, open_source: _SourceFactory) -> VariantResult:
    """Run each smaller dialog budget in a subdirectory, and compute each episode's MSP."""
    assert run.task.dialog_budget
    metrics_by_budget = {run.task.dialog_budget: run.metrics}
    previous_directory = run.run_directory.path
    for budget in reversed(range(run.task.dialog_budget)):
        config = dataclasses.replace(run.config, out=run.run_directory.path / f"budget_{budget}")
        task = dataclasses.replace(run.task, dialog_budget=budget)
        with open_run_writer(config, task, run.dataset, open_source(config, task), run.inputs) as budget_run:
            # An episode that stayed within this budget would repeat exactly, so its record is reused.
            for record in read_records(previous_directory):
                if len(record.dialog) <= budget and record.episode.key not in budget_run.metrics:
                    budget_run.add_record(record, store=True)
            budget_run.run_remaining_episodes()
        if budget_run.errors:
            return VariantResult(errors=budget_run.errors)
        metrics_by_budget[budget] = budget_run.metrics
        previous_directory = config.out
    sr_by_budget = [
        statistics.fmean(metrics["sr"] for metrics in metrics_by_budget[budget].values())
        for budget in sorted(metrics_by_budget)
    ]
    episode_metrics = {}
    for key in run.metrics:
        dialog_sr = statistics.fmean(metrics[key]["sr"] for budget, metrics in metrics_by_budget.items() if budget)
        episode_metrics[key] = {"msp": dialog_sr - metrics_by_budget[0][key]["sr"]}
    return VariantResult(errors={}, result_fields={"sr_by_budget": sr_by_budget}, episode_metrics=episode_metrics)


def _run_corruptions(run: RunWriter, configs: list[EvalConfig], open_source: _SourceFactory) -> VariantResult:
    """Run each corruption in a subdirectory, and compute the drops from the clean metrics."""
    errors: dict[str, str] = {}
    robustness = {}
    for config in configs:
        with open_run_writer(config, run.task, run.dataset, open_source(config, run.task), run.inputs) as corrupted_run:
            corrupted_run.run_remaining_episodes()
        errors |= corrupted_run.errors
        if not (run.errors or errors):
            robustness[config.corruption] = compute_metric_drops(
                run.dataset.episodes, run.metrics, corrupted_run.metrics
            )
    return VariantResult(errors=errors, result_fields={"robustness": robustness})
