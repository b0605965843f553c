"""The on-disk cache of one pipeline stage. Results are appended as they are computed, so that a job can resume."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec

from wayfare.data.tours.migrations import migrate_stage_file
from wayfare.data.tours.trajectories import VERSION
from wayfare.utils.files import compute_digest
from wayfare.utils.jsonl import iter_complete_lines, open_for_append
from wayfare.utils.progress import ProgressBar


def _hash_settings(settings: object) -> str:
    return compute_digest(msgspec.json.encode([VERSION, settings]))[:12]


class StageCache[K: (int, str), V]:
    """A JSONL file of `[key, result]` lines. Its name contains a hash of `settings`, so other settings use another.

    A file that was stored under `legacy_settings`, before models had fingerprints, is renamed and reused.
    """

    def __init__(
        self,
        directory: Path,
        name: str,
        settings: object,
        schema: type[V],
        show_progress: bool = False,
        legacy_settings: object = None,
    ) -> None:
        self.key = _hash_settings(settings)
        self.path = directory / "stages" / f"{name}-{self.key}.jsonl"
        legacy_path = self.path.with_name(f"{name}-{_hash_settings(legacy_settings)}.jsonl")
        if legacy_settings is not None and legacy_path.is_file() and not self.path.exists():
            legacy_path.rename(self.path)
        self.title = f"{directory.name}: {name}"
        self._show_progress = show_progress
        self.results: dict[K, V] = {}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.is_file():
            return
        migrate_stage_file(self.path)
        # Removes an incomplete last line, so that the next result starts on its own line.
        open_for_append(self.path).close()
        decoder = msgspec.json.Decoder(tuple[int | str, schema])  # type: ignore[valid-type]
        for line, _ in iter_complete_lines(self.path):
            # The result on a corrupt line is recomputed.
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                key, result = decoder.decode(line)
                self.results[key] = result  # type: ignore[index]

    def store_result(self, key: K, result: V) -> None:
        """Store one result."""
        with self.path.open("ab") as lines:
            lines.write(msgspec.json.encode([key, result]) + b"\n")
        self.results[key] = result

    def get_or_compute(
        self, keys: Sequence[K], compute: Callable[[list[K]], Iterable[V]], batch_size: int | None = None
    ) -> list[V]:
        """Return the result of each key. `compute` is called on the uncached keys, `batch_size` at a time."""
        missing_keys = [key for key in dict.fromkeys(keys) if key not in self.results]
        if missing_keys:
            with ProgressBar(
                self.title, len(keys), self._show_progress, done=len(keys) - len(missing_keys)
            ) as progress:
                size = batch_size or len(missing_keys)
                for start in range(0, len(missing_keys), size):
                    batch_keys = missing_keys[start : start + size]
                    for key, result in zip(batch_keys, compute(batch_keys), strict=True):
                        self.store_result(key, result)
                        progress.advance()
        return [self.results[key] for key in keys]
