"""`compare`, and the rule that an incomplete run has no scores."""

import json
import shutil

import numpy as np
import pytest
from scipy import stats

from wayfare.cli import main
from wayfare.runs import EvalConfig, evaluate, read_records, read_run
from wayfare.viz import compare
from wayfare.viz.comparison import EpisodeScore, compare_scores


def test_compare_lists_episodes_whose_success_differs(finished_runs, capsys):
    failed = {record.episode.key for record in read_records(finished_runs / "random") if not record.metrics["sr"]}
    comparison = compare(finished_runs / "expert", finished_runs / "random")
    assert (comparison.paired, set(comparison.lost), comparison.gained) == (40, failed, [])
    assert comparison.metrics["sr"].change == pytest.approx(-len(failed) / 40)
    main(["compare", str(finished_runs / "expert"), str(finished_runs / "random"), "--all"])
    output = capsys.readouterr().out
    assert "privileges differ" in output and failed <= set(output.split())


def test_compare_lists_protocol_differences(finished_runs, data, tmp_path):
    same = compare(finished_runs / "expert", finished_runs / "expert")
    assert not same.caveats and not any(difference.is_significant for difference in same.metrics.values())
    evaluate(EvalConfig(data=data, agent="expert", scenes=("scan_small",), limit=5, max_steps=9, out=tmp_path))
    task, episodes = compare(finished_runs / "expert", tmp_path).caveats
    assert task == "The task differs in: max_steps." and "35 are only in A and 0 only in B" in episodes
    with pytest.raises(SystemExit, match=r"no finished episode in common.*tasks differ.*data differs"):
        main(["compare", str(finished_runs / "expert"), str(finished_runs / "talker")])


def compare_values(finished_runs, name, a, b):
    identity = read_run(finished_runs / "expert").identity | {"episodes": len(a)}

    def build_scores(values):
        return {str(index): EpisodeScore(index, (0, 0, 0), {name: float(value)}) for index, value in enumerate(values)}

    return compare_scores(identity, build_scores(a), identity, build_scores(b)).metrics[name]


def test_intervals_match_paired_t_test(finished_runs):
    a, gains = np.random.default_rng(0).random((2, 12))
    for b in (a + gains**12, a + gains - 0.5):
        assert compare_values(finished_runs, "ne", a, b).interval == pytest.approx(
            stats.ttest_rel(b, a).confidence_interval()
        )


def test_few_changed_episodes_give_wide_interval(finished_runs):
    assert not compare_values(finished_runs, "sr", [0, 0, 0], [1, 1, 1]).is_significant
    assert compare_values(finished_runs, "sr", [0] * 12, [1] * 12).is_significant
    low, high = compare_values(finished_runs, "sr", [1] * 10, [1] * 10).interval
    assert low < -0.1 and high > 0.1


@pytest.mark.parametrize("state", ["errored", "killed", "stale result"])
def test_incomplete_run_has_no_metrics_even_if_both_runs_lack_the_same_episodes(runs, capsys, state):
    run = runs / "expert"
    lines = (run / "records.jsonl").read_bytes().splitlines(keepends=True)
    (run / "records.jsonl").write_bytes(b"".join(lines[:6]))
    if state == "killed":
        (run / "result.json").unlink()
    elif state == "errored":
        # Wayfare 0.2.0 stored the mean of the episodes that did not error.
        result = json.loads((run / "result.json").read_text())
        (run / "result.json").write_text(json.dumps(result | {"complete": False, "errors": {"a/1": "too long"}}))
    copy = shutil.copytree(run, runs / "copy")
    for other in (copy, runs / "random"):
        comparison = compare(other, run)
        assert not comparison.complete and comparison.metrics == {} and comparison.paired == 6
    with pytest.raises(SystemExit, match="incomplete run has no scores"):
        main(["compare", str(run), str(copy)])
    output = capsys.readouterr().out
    assert "6 of 40 episodes" in output and "1.0000" not in output and "SR" not in output


def test_compare_escapes_terminal_codes(runs, replace_records, capsys):
    for name, success in (("expert", 1), ("random", 0)):
        replace_records(
            runs / name,
            {"episode": {"id": "\x1b[2J", "start_position": (0, 0, 0)}, "metrics": {"sr": success, "\x1b[1m": 1}},
        )
    main(["compare", str(runs / "random"), str((runs / "expert").rename(runs / "\x1b[3J"))])
    output = capsys.readouterr().out
    assert "\x1b" not in output and all(code in output for code in (r"\x1b[2J", r"\x1b[1m", r"\x1b[3J"))
