"""The Habitat migration guide: its ported program runs, and the names that it documents exist."""

import dataclasses
import re
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from wayfare.cli import main
from wayfare.runs import EvalConfig
from wayfare.sim.habitat.simulator import list_gpu_device_ids

PAGE = (Path(__file__).parents[2] / "docs/migrating.md").read_text("utf-8")


@pytest.fixture(autouse=True)
def working_directory(generated, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(generated)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def extract_program(diff_marker):
    (diff,) = re.findall(r"^```diff\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    return "\n".join(line[1:] for line in diff.splitlines() if line[:1] in ("", " ", diff_marker))


def run_program(program, capsys):
    Path("walker.py").write_text(program)
    runpy.run_path("walker.py", run_name="__main__")
    return np.array([line.split() for line in capsys.readouterr().out.splitlines()], float)


def test_ported_loop_matches_eval_command(capsys):
    rows = run_program(extract_program("+"), capsys)
    main([*re.search(r"^    wayfare (eval .*)", PAGE, re.MULTILINE)[1].split(), "--limit", "3"])
    assert len(rows) == 3 and re.search(rf"NE +{rows[:, 3].mean():.4f}", capsys.readouterr().out)


def test_original_and_ported_programs_print_same_metrics(capsys):
    pytest.importorskip("habitat", reason="install habitat-lab beside Wayfare")
    device = f"habitat.simulator.habitat_sim_v0.gpu_device_id={list_gpu_device_ids('cpu')[0]}"
    original = extract_program("-").replace("overrides = [", f"overrides = [{device!r},")
    assert run_program(original, capsys) == pytest.approx(run_program(extract_program("+"), capsys), abs=1e-4)


def test_documented_calls_work():
    with gymnasium.make("wayfare/R2R-CE-v0", data="data", sensors=[]) as env:
        info = env.reset(seed=0)[1]
        core = env.unwrapped.core
        names = {"core": core, "mesh": core.navmesh(0), "info": info, "rng": np.random.default_rng(0)}
        names |= {"a": core.pose(0)[:3], "b": core.episodes[0].goals[0]}
        results = {call: eval(call, names) for call in re.findall(r"`((?:core\.|mesh\.|info\[)[^`]*)`", PAGE)}
    assert results["mesh.distance(a, b)"] == pytest.approx(results['info["distance_to_goal"]'])


def test_documented_options_are_eval_config_fields():
    section = PAGE[PAGE.index("## Settings") : PAGE.index("## Classes")]
    options = re.findall(r"`--([\w.-]+)", section)
    assert len(options) > 30
    for option in options:
        *groups, name = option.replace("no-", "").replace("-", "_").split(".")
        config = EvalConfig(agent="random", out="run")
        owner = getattr(config, groups[0]) if groups else config
        assert name in {field.name for field in dataclasses.fields(owner)} | {"video"}, option
