"""Shared fixtures: one generated house, finished runs, one report, and one browser."""

import dataclasses
import json
import shutil

import pytest

from wayfare.actions import Ask, Decision
from wayfare.data import GenerateConfig, generate
from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.viz import write_report, write_videos

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class AskingAgent:
    """Asks one question, and then follows the expert."""

    sensors = ("expert_action", "rgb")

    def reset(self):
        self.has_asked = False

    def act(self, observation):
        if not self.has_asked:
            self.has_asked = True
            return Decision(Ask("Which room is it in?"), {"words": "I had better ask."})
        return int(observation["expert_action"])


@pytest.fixture(scope="session")
def house(tmp_path_factory):
    out = tmp_path_factory.mktemp("viz") / "data"
    generate(GenerateConfig(out=out, houses=1, seed=5, episodes=3, tasks=("iign",), splits=("val_unseen",), quiet=True))
    return out


@pytest.fixture(scope="session")
def finished_runs(house, data, tmp_path_factory):
    """A directory of runs by name. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("runs")
    for name, settings in {
        "talker": {"task": "iign", "data": house, "agent": AskingAgent},
        "expert": {"data": data, "agent": "expert", "scenes": ("scan_small",)},
        "random": {"data": data, "agent": "random", "scenes": ("scan_small",)},
    }.items():
        evaluate(EvalConfig(out=directory / name, quiet=True, **settings))
    return directory


@pytest.fixture
def runs(finished_runs, tmp_path):
    """A copy of `finished_runs` that a test may modify."""
    return shutil.copytree(finished_runs, tmp_path / "mes 'runs' %d")


@pytest.fixture
def replace_records():
    """Replace a run's records with copies of its first record, each with changes to the record and its episode."""

    def write_records(run, *changes):
        first = next(read_records(run))
        with (run / "records.jsonl").open("wb") as file:
            for change in changes:
                episode = dataclasses.replace(first.episode, **change.pop("episode", {}))
                file.write(dataclasses.replace(first, episode=episode, **change).to_json() + b"\n")
        identity = json.loads((run / "run.json").read_text())
        (run / "run.json").write_text(json.dumps(identity | {"episodes": len(changes)}))

    return write_records


@pytest.fixture(scope="session")
def report_url(finished_runs, tmp_path_factory):
    """A report of the runs talker (IIGN, with a video of its shortest episode), random and expert (R2R-CE)."""
    directory = shutil.copytree(finished_runs, tmp_path_factory.mktemp("report") / "runs")
    shortest = min(read_records(directory / "talker"), key=lambda record: len(record.actions))
    write_videos(directory / "talker", [shortest.episode.key], fps=4, quiet=True)
    return write_report([directory / name for name in ("talker", "random", "expert")], quiet=True).as_uri()


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="install the dev extra for playwright")
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("put chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """A page that fails its test on any uncaught JavaScript error."""
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors
