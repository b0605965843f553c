"""One attempt at a run: resumes from the stored records, appends new ones, and writes the result."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

import orjson

from wayfare.errors import InputError
from wayfare.runs.builders import build_summary
from wayfare.runs.config import RunConfig
from wayfare.runs.episode_filters import get_route_key
from wayfare.runs.inputs import RunInputs, list_version_departures, summarize_versions
from wayfare.runs.results import EpisodeMetrics, RunResult
from wayfare.runs.run_directory import (
    RESULT_FILE,
    RUN_VERSION,
    SOURCES_FILE,
    RunDirectory,
    RunSources,
    read_records,
    read_sources,
)
from wayfare.runs.runner import RecordSource, RunMetadata, UsageCounts, sort_by_scene, sum_counts
from wayfare.runs.statistics import summarize_metrics
from wayfare.sim.builders import create_scene_cache
from wayfare.tasks import Dataset, Record, Task
from wayfare.tasks.submissions import get_submission_writer
from wayfare.utils.files import write_atomically
from wayfare.utils.fingerprints import fingerprint_files
from wayfare.utils.output_directory import read_input_versions
from wayfare.utils.progress import ProgressBar, get_console
from wayfare.utils.versioning import Payload


@dataclasses.dataclass(frozen=True, kw_only=True)
class VariantResult:
    """What a variant of a run, a dialog budget sweep or a set of corruptions, contributes to the run's result."""

    errors: dict[str, str]
    """Error messages by episode key."""
    result_fields: Payload = dataclasses.field(default_factory=dict)
    """Extra keys for `result.json`."""
    episode_metrics: EpisodeMetrics = dataclasses.field(default_factory=dict)
    """Extra metrics of each episode."""


@contextlib.contextmanager
def open_run_writer(
    config: RunConfig,
    task: Task,
    dataset: Dataset,
    source: RecordSource,
    inputs: RunInputs | None = None,
    variant_count: int = 0,
) -> Iterator["RunWriter"]:
    """Start or resume a run. On exit, even by an exception, the result is written and `source` is closed."""
    with contextlib.closing(source):
        inputs = inputs or RunInputs(config, task, dataset)
        metadata = source.describe_run()
        with RunDirectory(
            config.out,
            metadata.identity,
            inputs.fingerprint | metadata.fingerprint,
            overwrite=config.overwrite,
            allow_changes=config.allow_changes,
            inputs=inputs.paths,
        ) as run_directory:
            attempt = RunWriter(config, task, dataset, source, metadata, run_directory, inputs, variant_count)
            try:
                yield attempt
            finally:
                attempt.write_result()


class RunWriter:
    """A run in progress. Episode metrics are held in memory, and records only on disk."""

    def __init__(
        self,
        config: RunConfig,
        task: Task,
        dataset: Dataset,
        source: RecordSource,
        metadata: RunMetadata,
        run_directory: RunDirectory,
        inputs: RunInputs,
        variant_count: int,
    ) -> None:
        self.config = config
        self.task = task
        self.dataset = dataset
        self.run_directory = run_directory
        self.source = source
        self.metadata = metadata
        self.errors: dict[str, str] = {}
        self.metrics: EpisodeMetrics = {}
        self._record_mesh_digests: dict[str, str] = {}
        self.inputs = inputs
        self._gave_up_count = 0
        self._scene_cache = create_scene_cache(config, task.body)
        self._mesh_digests = self._hash_meshes()
        inputs.detect_agent_outputs()
        self._write_sources()
        self._versions = read_input_versions(run_directory.path)
        self._resume_records()
        self._reused_count = len(self.metrics)
        self._earlier_counts = run_directory.resume_counts()
        self.result: RunResult
        """Set by `write_result`."""
        self.variant_results: Payload = {}
        """The keys that variants add to the result."""
        self._pending_variant_count = variant_count
        self.counts: UsageCounts = {}
        self._start_time = time.perf_counter()

    def _hash_meshes(self) -> dict[str, str]:
        """Return `RunSources.mesh_digests`: the stored ones, and those of meshes that have appeared since."""
        stored_sources = read_sources(self.run_directory.path)
        stored = stored_sources.mesh_digests if stored_sources else {}
        paths = self.dataset.scene_paths
        meshes = {
            name: self._scene_cache.get_scene(path).files.mesh for name, path in paths.items() if name not in stored
        }
        return stored | fingerprint_files({name: mesh for name, mesh in meshes.items() if mesh.is_file()})

    def _write_sources(self) -> None:
        self.sources = dataclasses.replace(
            RunSources.from_dataset(self.config.data, self.dataset),
            agent_outputs=self.inputs.agent_outputs,
            mesh_digests=self._mesh_digests,
        )
        self.run_directory.write_json(SOURCES_FILE, self.sources)

    def _resume_records(self) -> None:
        """Count the stored episodes. Those that predate fingerprints are checked by the mesh hash that they hold."""
        unverified_count = self._versions[1].start if self._versions[0].fingerprint is None else 0
        for index, record in enumerate(self.run_directory.resume_records()):
            name = record.episode.scene
            is_unverified = index < unverified_count and not self.config.allow_changes
            if is_unverified and "mesh" in record.scene_digests and name not in self._record_mesh_digests:
                self._record_mesh_digests[name] = self._scene_cache.get_scene(self.dataset.scene_paths[name]).digest
            if is_unverified or index >= self._versions[-1].start:
                self.add_record(record)
            else:
                self._count_record(record)

    def run_remaining_episodes(self) -> None:
        """Run and store the episodes that have no stored record."""
        remaining = sort_by_scene(episode for episode in self.dataset.episodes if episode.key not in self.metrics)
        title = " ".join(filter(None, [self.metadata.identity["agent"], self.config.corruption]))
        if self._reused_count and remaining and not self.config.quiet:
            get_console(stderr=True).print(f"Reusing {self._reused_count} finished episodes. {len(remaining)} remain.")
        with ProgressBar(title, len(self.dataset.episodes), not self.config.quiet) as progress:
            for metrics in self.metrics.values():
                progress.advance(metrics)
            try:
                for record in self.source.run(remaining):
                    self._store_progress()
                    if record.status == "errored":
                        progress.shows_means = False
                        self.errors[record.episode.key] = record.error
                    else:
                        self.add_record(record, store=True)
                    progress.advance(record.metrics)
            finally:
                self._store_progress()

    def add_variant_result(self, variant: VariantResult) -> None:
        """Merge a finished variant. The run is incomplete until all `variant_count` variants have been added."""
        self.errors |= variant.errors
        self.variant_results |= variant.result_fields
        for key, metrics in variant.episode_metrics.items():
            self.metrics[key] |= metrics
        self._pending_variant_count -= 1

    def _store_progress(self) -> None:
        self.counts = self.source.get_usage_counts()
        self.run_directory.store_counts(self._sum_counts())
        if self.inputs.detect_agent_outputs():
            self._write_sources()

    def add_record(self, record: Record, store: bool = False) -> None:
        """Count a scored episode. With `store`, also append its record to the run directory."""
        scene = record.episode.scene
        mesh = record.scene_digests.get("mesh", "")
        if self._record_mesh_digests.setdefault(scene, mesh) != mesh:
            raise InputError(
                f"{scene} has changed since {self.run_directory.path} was begun. Restore it, or add --overwrite."
            )
        if store:
            self.run_directory.append_record(record)
        self._count_record(record)

    def _count_record(self, record: Record) -> None:
        self.metrics[record.episode.key] = record.metrics
        if self.metadata.identity["agent"] == "expert" and any("gave_up" in step for step in record.extras.values()):
            self._gave_up_count += 1

    def _sum_counts(self) -> UsageCounts:
        """Return the time and usage of this attempt plus those of earlier attempts."""
        elapsed = {"seconds": {"total": time.perf_counter() - self._start_time}}
        return sum_counts([self._earlier_counts, self.counts, elapsed])

    def write_result(self) -> None:
        """Write `result.json`, and the leaderboard submission if the run is complete and the split has one."""
        config = self.config
        dataset = self.dataset
        identity = self.metadata.identity
        finished_episodes = [episode for episode in dataset.episodes if episode.key in self.metrics]
        is_complete = len(finished_episodes) == len(dataset.episodes) and not (
            self.errors or self._pending_variant_count
        )
        # Whether an episode errors or finishes early depends on its outcome, so a partial mean would be biased.
        means, intervals = summarize_metrics(
            [(get_route_key(episode), self.metrics[episode.key]) for episode in finished_episodes if is_complete]
        )
        totals = self._sum_counts()
        versions = summarize_versions(self._versions, len(finished_episodes))
        departures = self.metadata.protocol_deviations + list_version_departures(versions)
        missing_count = sum(1 for metrics in self.metrics.values() if "ndtw" not in metrics)
        if "ndtw" in means and missing_count:
            departures.append(
                f"Unavailable: NDTW, SDTW, since {missing_count} episodes were scored with no ground truth. "
                "Add --overwrite to run them again."
            )
            for name in ("ndtw", "sdtw"):
                means.pop(name, None)
                intervals.pop(name, None)
        if self._gave_up_count:
            departures.append(f"The expert gave up in {self._gave_up_count} episodes.")
        settings = {
            config_field.name: getattr(config, config_field.name) for config_field in dataclasses.fields(config)
        }
        result = {
            "version": RUN_VERSION,
            "task": self.task.name,
            "split": config.split,
            "agent": identity["agent"],
            "complete": is_complete,
            "episodes": len(finished_episodes),
            "planned_episodes": len(dataset.episodes),
            "input_versions": versions,
            "unreachable": sum(1 for metrics in self.metrics.values() if "sr" in metrics and "ne" not in metrics),
            "errors": self.errors,
            "metrics": means,
            "intervals": intervals,
            "privileges": identity["privileges"],
            "departures": departures,
            "seconds": totals["seconds"],
            "provenance": identity
            | {
                "settings": settings | {"task": self.task.name, "agent": identity["agent"]},
                **dataclasses.asdict(self.sources),
                "reused_episodes": self._reused_count,
                "generated": dataset.generated,
                "versions": self.metadata.versions,
            },
        }
        if dataset.release:
            result["release"] = dataset.release
        if dataset.unavailable:
            result["unavailable"] = dataset.unavailable
        if self.metadata.oracle:
            result["oracle"] = totals.get("oracle", {}) | {"name": self.metadata.oracle}
        if totals.get("usage"):
            result["usage"] = totals["usage"]
        if is_complete:
            result |= self.variant_results
        success_count = sum(1 for metrics in self.metrics.values() if metrics.get("sr"))
        result |= build_summary(config, result | {"successes": success_count})
        self.result = orjson.loads(orjson.dumps(result, str, orjson.OPT_SERIALIZE_NUMPY))
        submission = get_submission_writer(self.task, dataset) if is_complete else None
        if submission:
            file_name, encode_submission = submission
            write_atomically(
                self.run_directory.path / file_name, encode_submission(read_records(self.run_directory.path))
            )
            self.result["submission"] = file_name
        self.run_directory.write_json(RESULT_FILE, self.result)
