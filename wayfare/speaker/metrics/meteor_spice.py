"""METEOR and SPICE, which are Java programs that come with pycocoevalcap. Nothing is downloaded."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from wayfare.errors import WayfareError
from wayfare.plugins import require_extra
from wayfare.speaker.metrics.ngram import TokenizedSentence

_SPICE_MAX_WORDS = 100
"""VTInstructor truncates texts to this many words."""
_SPICE_BATCH_SIZE = 100
"""VTInstructor scores this many routes per call."""

type CaptionTable = dict[int, list[str]]


def _to_caption_tables(
    candidates: Sequence[TokenizedSentence],
    references: Sequence[Sequence[TokenizedSentence]],
    max_words: int | None = None,
) -> tuple[CaptionTable, CaptionTable]:
    """Return references and candidates in pycocoevalcap's form."""
    reference_table, candidate_table = (
        {index: [" ".join(sentence.words[:max_words]) for sentence in group] for index, group in enumerate(groups)}
        for groups in (references, [[sentence] for sentence in candidates])
    )
    return reference_table, candidate_table


def _require_java() -> None:
    if not shutil.which("java"):
        raise WayfareError("Java is not on PATH. Install a Java runtime, such as Debian's default-jre-headless.")


class Meteor:
    """METEOR 1.5. Its Java process takes seconds to start, uses 2 GB, and runs until this object is deleted."""

    def __init__(self) -> None:
        with require_extra("speaker"):
            from pycocoevalcap.meteor import meteor
        _require_java()
        self._scorer = meteor.Meteor()

    def __call__(
        self, candidates: Sequence[TokenizedSentence], references: Sequence[Sequence[TokenizedSentence]]
    ) -> tuple[float, list[float]]:
        """Return the corpus-level score, which is not a mean, and each candidate's score against its references."""
        try:
            return self._scorer.compute_score(*_to_caption_tables(candidates, references))
        except (OSError, ValueError):
            raise WayfareError("METEOR's Java process exited early. Check that Java runs, with 2 GB free.") from None
        finally:
            # pycocoevalcap holds this lock after an error or Ctrl-C, and its finalizer then deadlocks on it.
            if self._scorer.lock.locked():
                self._scorer.lock.release()


def compute_spice(
    candidates: Sequence[TokenizedSentence], references: Sequence[Sequence[TokenizedSentence]]
) -> list[float]:
    """Return each sentence's SPICE. Raises WayfareError, with the reason, if it cannot run."""
    with require_extra("speaker"):
        from pycocoevalcap.spice import get_stanford_models as models
        from pycocoevalcap.spice.spice import Spice
    _require_java()
    if not Path(models.SPICEDIR, models.SPICELIB, f"{models.JAR}.jar").is_file():
        raise WayfareError(
            "SPICE needs Stanford CoreNLP 3.6.0. Run `python -m pycocoevalcap.spice.get_stanford_models`."
        )
    scores = []
    for start in range(0, len(candidates), _SPICE_BATCH_SIZE):
        tables = _to_caption_tables(
            candidates[start : start + _SPICE_BATCH_SIZE],
            references[start : start + _SPICE_BATCH_SIZE],
            _SPICE_MAX_WORDS,
        )
        try:
            scores += [score["All"]["f"] for score in Spice().compute_score(*tables)[1]]
        except (OSError, subprocess.CalledProcessError):
            raise WayfareError(
                "SPICE's Java process failed. It needs Java 8, 8 GB and a writable pycocoevalcap."
            ) from None
    return scores
