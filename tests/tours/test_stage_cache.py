"""Resuming a stage's file, in the current line format and in the first release's."""

import pytest

from wayfare.data.tours.stage_cache import StageCache


@pytest.mark.parametrize(
    ("content", "expected_uncached"),
    [
        (b"[0,0]\n[1,10]\n", [2]),
        (b"[0,0]\n[1,1", [1, 2]),
        (b"\n[0,0]\n[1,10]", [2]),
        (b"\n[0,0]\n[1,1", [1, 2]),
    ],
    ids=["complete", "truncated", "legacy", "legacy-truncated"],
)
def test_only_missing_results_are_recomputed(tmp_path, content, expected_uncached):
    uncached = []

    def compute_results(keys):
        uncached.extend(keys)
        return [10 * key for key in keys]

    StageCache(tmp_path, "test", None, int).path.write_bytes(content)
    for _ in range(2):
        assert StageCache(tmp_path, "test", None, int).get_or_compute([0, 1, 2], compute_results) == [0, 10, 20]
    assert uncached == expected_uncached
