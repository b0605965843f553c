"""`wayfare table`: grouping, statistics, incomplete runs and escaping."""

import csv
import dataclasses
import html
import json
import re
import shutil
import string
import subprocess

import numpy as np
import pytest
from markdown_it import MarkdownIt

from wayfare.cli import main
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate, evaluate_sweep, read_records
from wayfare.viz import build_table, format_table
from wayfare.viz.tables import ResultsTable, Score, Split, TableRow

UNSEEN = Split("r2r-ce", "val_unseen")
SPECIAL_NAMES = [
    "=1+1",
    " @SUM(A1)",
    "-2+3",
    "[a](b) *c* _d_ `e` ~~f~~ <b>g</b> &amp; a|b val_seen",
    r"\textbf{x} 100% $y^2$ ^^5c a--b",
    "*first",
    string.punctuation,
]


@pytest.fixture(scope="module")
def sweep_config(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("tables") / "random"
    config = EvalConfig(data=data, out=out, agent="random", sample=4, max_steps=20, quiet=True)
    evaluate_sweep(config, seeds=[0, 1, 2])
    return config


@pytest.fixture
def sweep_copy(sweep_config, tmp_path):
    return shutil.copytree(sweep_config.out, tmp_path / "random")


@pytest.fixture
def special_table():
    scores = {UNSEEN: {"sr": Score(0.5, 0.012), "a_b%": Score(-1.5, None)}}
    rows = [TableRow(name=name, scores=scores, seed_counts={UNSEEN: 2}, notes=[name]) for name in SPECIAL_NAMES]
    return ResultsTable(columns={UNSEEN: ["sr", "a_b%"]}, rows=rows)


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_scores_are_mean_and_sample_deviation_of_the_records(sweep_config, capsys):
    main(["table", str(sweep_config.out), str(sweep_config.out / "seed_1"), "--format", "csv"])
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert (row["Method"], row["val_unseen seeds"]) == ("random", "3")
    for metric, heading, scale in (("ne", "NE{}", 1), ("ndtw", "nDTW{} (%)", 100)):
        means = [
            scale * np.mean([record.metrics[metric] for record in read_records(directory)])
            for directory in sweep_config.out.iterdir()
        ]
        assert float(row[f"val_unseen {heading.format('')}"]) == pytest.approx(np.mean(means), abs=1e-5)
        assert float(row[f"val_unseen {heading.format(' std')}"]) == pytest.approx(np.std(means, ddof=1), abs=1e-5)
    assert "Only a subset was run: 4 episodes." in row["Notes"]


@pytest.mark.parametrize(
    ("changes", "difference"),
    [({"max_steps": 5}, "task"), ({"sample_seed": 1}, "episode_ids_hash"), ({"agent": "forward"}, "agent")],
)
def test_runs_with_other_settings_are_not_averaged(sweep_config, tmp_path, changes, difference):
    evaluate(dataclasses.replace(sweep_config, out=tmp_path, seed=7, **changes))
    first, second = build_table([sweep_config.out, tmp_path], names=["ours", "ours"]).rows
    assert (first.seed_counts, second.seed_counts) == ({UNSEEN: 3}, {UNSEEN: 1})
    assert (first.name, second.name) == (f"ours ({sweep_config.out})", f"ours ({tmp_path})")
    assert f"differ in: {difference}" in second.notes[-1]
    assert any("episodes differ" in note for note in second.notes) == ("sample_seed" in changes)


def test_runs_with_other_code_or_weights_are_not_averaged(sweep_copy):
    path = sweep_copy / "seed_1/fingerprints.json"
    versions = json.loads(path.read_text())
    versions[0]["fingerprint"]["source of my_agent"] = "edited"
    path.write_text(json.dumps(versions))
    update_json(sweep_copy / "seed_2/run.json", checkpoint="0123456789abcdef")
    rows = build_table(sweep_copy).rows
    assert [row.seed_counts[UNSEEN] for row in rows] == [1, 1, 1]
    assert "source of my_agent" in rows[1].notes[-1] and rows[2].name == "random 01234567"


def test_one_method_has_one_row_for_all_splits(sweep_config, data, tmp_path):
    episode_file = next(data.rglob("val_unseen.json*"))
    config = dataclasses.replace(sweep_config, split="val_seen", episode_file=episode_file, sample=2)
    evaluate(dataclasses.replace(config, out=tmp_path / "same"))
    evaluate(dataclasses.replace(config, out=tmp_path / "shorter", max_steps=5))
    table = build_table([sweep_config.out, tmp_path], metrics=["spl", "steps"])
    seen = Split("r2r-ce", "val_seen")
    assert table.columns == {UNSEEN: ["spl", "steps"], seen: ["spl", "steps"]}
    assert [row.seed_counts for row in table.rows] == [{UNSEEN: 3, seen: 1}, {seen: 1}]
    assert "val_seen: Only a subset was run: 2 episodes." in table.rows[0].notes
    assert "3 / 1" in format_table(table)


@pytest.mark.parametrize("fault", ["errored", "missing_record", "missing_result", "interrupted_overwrite"])
def test_incomplete_seed_hides_every_mean(sweep_copy, capsys, fault):
    directory = sweep_copy / "seed_1"
    if fault == "errored":  # Wayfare 0.2 stored the mean of the other episodes.
        update_json(directory / "result.json", complete=False, errors={"scan/1": "timeout"})
    elif fault == "missing_record":
        (directory / "records.jsonl").write_bytes((directory / "records.jsonl").read_bytes()[:-10])
    elif fault == "missing_result":
        (directory / "result.json").unlink()
    else:
        (directory / ".overwriting").touch()
    assert [row.scores for row in build_table(sweep_copy).rows] == [{UNSEEN: None}]
    for table_format in ("markdown", "csv", "latex"):
        with pytest.raises(SystemExit, match="incomplete"):
            main(["table", str(sweep_copy), "--format", table_format])
        output = capsys.readouterr().out
        assert "No scores, because the run with seed 1" in output and not re.search(r"\d\.\d", output)


def test_invalid_arguments_are_rejected(sweep_config, sweep_copy, tmp_path):
    with pytest.raises(InputError, match="the same seed, 0"):
        build_table([sweep_config.out, sweep_copy])
    with pytest.raises(InputError, match="contains no run"):
        build_table(tmp_path / "absent")
    with pytest.raises(InputError, match="names must have one item"):
        build_table(sweep_copy, names=["a", "b"])
    with pytest.raises(InputError, match="no run has 'SR'"):
        build_table(sweep_copy, metrics=["SR"])


def test_released_run_has_a_row(data):
    (row,) = build_table(data / "runs/sampled_version_1").rows
    assert row.scores[UNSEEN]["steps"] == Score(8, None)


def test_markdown_renders_names_literally(special_table):
    page = MarkdownIt().enable(["table", "strikethrough"]).render(format_table(special_table))
    for number, name in enumerate(SPECIAL_NAMES, 1):
        text = html.escape(name.strip()).replace("&#x27;", "'")
        assert f"<td>{text}<sup>{number}</sup></td>" in page
        assert re.search(rf"<p><sup>{number}</sup> +{re.escape(text)}</p>", page)
    assert page.count(">50.0 ± 1.2</td>") == len(SPECIAL_NAMES)


def test_csv_has_no_formulas(special_table):
    _, *rows = csv.reader(format_table(special_table, "csv").splitlines())
    expected = [f"'{name}" for name in SPECIAL_NAMES[:3]] + SPECIAL_NAMES[3:]
    assert rows == [[name, "2", "50.0", "1.2", "-1.5", "", name] for name in expected]


def test_latex_escapes_names(special_table):
    text = format_table(special_table, "latex")
    escaped = r"\textbackslash{}textbf\{x\} 100\% \$y\textasciicircum{}2\$ \textasciicircum{}\textasciicircum{}5c"
    assert text.count(escaped) == 2 and "\n{[}a{]}" in text and "\n{*}first" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
def test_latex_compiles(special_table, tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([preamble, format_table(special_table, "latex"), r"\end{document}"]))
    process = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout.decode()
