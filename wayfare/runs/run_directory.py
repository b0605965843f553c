"""A run's directory. `records.jsonl` is append-only, and every other file can be rebuilt from it."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import orjson

from wayfare.envs.corruption import CUSTOM_KIND, parse_corruptions
from wayfare.errors import InputError
from wayfare.models.migrations import migrate_model_identity
from wayfare.runs.provenance import deserialize_task, split_identity
from wayfare.runs.transcripts import format_transcript
from wayfare.tasks import Dataset, Record, Task
from wayfare.tasks.metrics import QUESTION_KINDS
from wayfare.tasks.submissions import to_submission_id
from wayfare.utils.files import escape_file_name, read_json, write_atomically
from wayfare.utils.jsonl import iter_complete_lines, open_for_append
from wayfare.utils.output_directory import lock_output_directory, write_json
from wayfare.utils.versioning import Migrations, Payload, read_versioned

RUN_VERSION = 1
RUN_FILE = "run.json"
SOURCES_FILE = "sources.json"
RESULT_FILE = "result.json"
RECORDS_FILE = "records.jsonl"
PROGRESS = "progress.json"
_SOURCES_MIGRATIONS: Migrations = {0: lambda payload: payload}
"""`sources.json` has no `version` key."""
_COUNTS_LOG = ".counts.jsonl"
_OUTPUT_NAMES = (
    SOURCES_FILE,
    RESULT_FILE,
    RECORDS_FILE,
    PROGRESS,
    _COUNTS_LOG,
    "submission.json",
    "submission.jsonl",
    "action",
    "vis_0",
    ".video_manifests",
)
_INTEGER_METRICS = ("steps", "questions", *(f"questions_{kind}" for kind in QUESTION_KINDS))


@dataclass(frozen=True, kw_only=True)
class RunSources:
    """The absolute paths of a run's input files at its latest attempt. Moving the files does not change the run."""

    data: str
    dataset_files: list[str]
    scene_files: dict[str, str]
    """By `Episode.scene`."""
    summary_folders: dict[str, str]
    """By scan."""
    agent_outputs: list[str] = field(default_factory=list)
    """Values in `agent_options` that name what the agent writes. They are not part of the fingerprint."""
    mesh_digests: dict[str, str] = field(default_factory=dict)
    """By `Episode.scene`: the mesh file's hash when the run first found it, so that videos can refuse another mesh."""

    @classmethod
    def from_dataset(cls, data: Path, dataset: Dataset) -> "RunSources":
        """Describe a dataset that was read from `data`."""
        return cls(
            data=str(Path(data).absolute()),
            dataset_files=[str(path.absolute()) for path in dataset.files],
            scene_files={scene: str(path.absolute()) for scene, path in dataset.scene_paths.items()},
            summary_folders={scan: str(path.absolute()) for scan, path in dataset.summary_folders.items()},
        )


class StoredRun(NamedTuple):
    """The metadata of a stored run, finished or not."""

    identity: Payload
    sources: RunSources
    task: Task
    """Without its `extra_metrics`, which are code."""


def read_run(folder: str | Path) -> StoredRun:
    """Read a run's settings and input paths.

    Raises:
        InputError: `folder` is not a run directory, or its metadata is invalid.
    """
    path = Path(folder).expanduser() / RUN_FILE
    if not path.is_file():
        raise InputError(f"{folder} has no {RUN_FILE}. Pass the output directory of a run.")
    identity = read_versioned(path, dict[str, Any])
    sources = read_versioned(path.with_name(SOURCES_FILE), RunSources, _SOURCES_MIGRATIONS)
    return StoredRun(identity, sources, deserialize_task(identity.get("task"), path))


def read_sources(directory: Path) -> RunSources | None:
    """Return the `RunSources` of the run in `directory`, or None if they are absent or damaged."""
    try:
        return read_versioned(directory / SOURCES_FILE, RunSources, _SOURCES_MIGRATIONS)
    except InputError:
        return None


def read_records(folder: str | Path) -> Iterator[Record]:
    """Iterate over a run's records. A last line that a crash truncated is skipped.

    Args:
        folder: The run's output directory.

    Yields:
        The record of each finished episode, in order of completion.

    Raises:
        InputError: `folder` has no `records.jsonl`, or a record is invalid.
    """
    path = Path(folder).expanduser() / RECORDS_FILE
    if not path.is_file():
        raise InputError(f"{folder} has no {RECORDS_FILE}. Pass the output directory of a run.")
    for line, location in iter_complete_lines(path):
        yield Record.from_json(line, location)


def encode_progress_row(record: Record) -> bytes:
    """Return an episode's line of `progress.json`, with VL-LN Bench's keys."""
    episode = record.episode
    metrics = dict(record.metrics)
    row: Payload = {"scene_id": episode.scan, "episode_id": to_submission_id(episode.id)}
    if "sr" in metrics:
        row |= {"success": metrics.pop("sr"), "ne": None}
    # A record that has been read back has these as floats.
    counts = {name: int(metrics[name]) for name in _INTEGER_METRICS if name in metrics}
    row |= metrics | counts | {"episode_instruction": episode.instruction}
    if episode.targets:
        row |= {
            "object_category": episode.category,
            "action": record.actions.tolist(),
            "path": record.poses[:-1, :3].tolist(),
        }
    return orjson.dumps(row) + b"\n"


class RunDirectory:
    """The one writer of a run's folder, for the length of a `with`.

    Args:
        path: The run's directory.
        identity: The settings that decide the results. A directory that was begun with others is refused.
        fingerprint: Content hashes of the inputs. This and the other arguments are those of
            `utils.output_directory.lock_output_directory`.
    """

    def __init__(
        self,
        path: Path,
        identity: Payload,
        fingerprint: Mapping[str, str] | None = None,
        *,
        overwrite: bool = False,
        allow_changes: bool = False,
        inputs: Iterable[Path] = (),
    ) -> None:
        self.path = path
        self._exit_stack = contextlib.ExitStack()
        self._directory_lock = lock_output_directory(
            path / RUN_FILE,
            {"version": RUN_VERSION} | identity,
            "run",
            fingerprint=fingerprint,
            count_completed=self._count_records,
            is_empty=self._is_empty,
            allow_changes=allow_changes,
            overwrite=overwrite,
            outputs=self._iter_outputs(),
            inputs=inputs,
            migrate=lambda stored: split_identity(migrate_model_identity(stored))[0],
        )

    def _count_records(self) -> int:
        return (
            sum(1 for _ in iter_complete_lines(self.path / RECORDS_FILE)) if (self.path / RECORDS_FILE).is_file() else 0
        )

    def _is_empty(self) -> bool:
        """Return whether no episode has finished, here or in a variant's subdirectory."""
        return not any(
            path.stat().st_size for name in (RECORDS_FILE, f"*/{RECORDS_FILE}") for path in self.path.glob(name)
        )

    def _iter_outputs(self) -> Iterator[str]:
        yield from _OUTPUT_NAMES
        if (self.path / "report/report_files").is_dir():
            yield from ("report/report_files", "report/index.html")
        for manifest in self.path.glob(f"*_[0-9]*/{RUN_FILE}"):
            kind, _, suffix = manifest.parent.name.rpartition("_")
            variant_kinds = ("budget", CUSTOM_KIND, *(variant.kind for variant in parse_corruptions(["all"])))
            if suffix.isdigit() and kind in variant_kinds:
                yield manifest.parent.name

    def __enter__(self) -> "RunDirectory":
        self._exit_stack.enter_context(self._directory_lock)
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def resume_records(self) -> Iterator[Record]:
        """Yield the stored records, and then open the files for `append_record`."""
        (self.path / RECORDS_FILE).touch()
        rows = []
        for record in read_records(self.path):
            rows.append(encode_progress_row(record))
            yield record
        write_atomically(self.path / PROGRESS, b"".join(rows))
        self._records = self._open_log(RECORDS_FILE)
        self._progress = self._open_log(PROGRESS)

    def resume_counts(self) -> dict[str, dict[str, float]]:
        """Return the earlier attempts' totals of `seconds`, `usage` and `oracle`, and get ready to `store_counts`."""
        path = self.path / _COUNTS_LOG
        totals: dict[str, dict[str, float]] = {}
        # Runs of Wayfare 0.2 have these in the result alone. Damage to either file loses nothing but counts.
        with contextlib.suppress(InputError, AttributeError):
            result = read_json(self.path / RESULT_FILE, dict[str, Any])
            totals = {kind: dict(result.get(kind, {}).items()) for kind in ("seconds", "usage", "oracle")}
            totals["oracle"].pop("name", None)
        for line, _ in iter_complete_lines(path) if path.is_file() else ():
            with contextlib.suppress(orjson.JSONDecodeError):
                totals = orjson.loads(line)
        write_atomically(path, orjson.dumps(totals) + b"\n")
        self._counts_log = self._open_log(_COUNTS_LOG)
        return totals

    def store_counts(self, totals: Mapping[str, Mapping[str, float]]) -> None:
        """Append the totals so far, so that they survive `kill -9`."""
        self._counts_log.write(orjson.dumps(totals, option=orjson.OPT_SERIALIZE_NUMPY) + b"\n")
        self._counts_log.flush()

    def append_record(self, record: Record) -> None:
        """Store a scored episode."""
        if "questions" in record.metrics:
            transcript_directory = self.path / "action" / escape_file_name(record.episode.scan)
            transcript_directory.mkdir(parents=True, exist_ok=True)
            (transcript_directory / f"{escape_file_name(record.episode.id)}.txt").write_text(
                format_transcript(record), encoding="utf-8"
            )
        for file, line in ((self._records, record.to_json() + b"\n"), (self._progress, encode_progress_row(record))):
            file.write(line)
            file.flush()

    def write_json(self, name: str, payload: object) -> None:
        """Write a JSON file in the run directory, atomically."""
        write_json(self.path / name, payload)

    def _open_log(self, name: str) -> IO[bytes]:
        return self._exit_stack.enter_context(open_for_append(self.path / name))
