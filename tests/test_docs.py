"""The manual's examples run as written, its commands parse, and its links and file names exist."""

import importlib
import json
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pytest

from wayfare.cli import COMMANDS, main
from wayfare.runs import read_records
from wayfare.tasks import PRESETS

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
LAUNCHERS = {
    r"scripts/run ": "wayfare ",
    r"sbatch .*scripts/rollout\.slurm ": "wayfare ",
    r"(sbatch .*)?scripts/train(\.slurm|-torchrun) ": "wayfare train ",
}


def read_page(page):
    return PAGES[page].read_text("utf-8")


def list_examples(page):
    return [code for language, code in CODE_BLOCK.findall(read_page(page)) if language in ("python", "py")]


def list_commands(text):
    """Return the arguments of every `wayfare` command that is on its own line."""
    argument_lists = []
    for line in text.replace("\\\n", " ").splitlines():
        line = line.lstrip()
        for launcher, plain in LAUNCHERS.items():
            line = re.sub(f"^{launcher}", plain, line)
        if line.startswith("wayfare "):
            argument_lists.append(shlex.split(re.sub(r"\[--.*\]", "", line), comments=True)[1:])
    return argument_lists


@pytest.fixture
def working_directory(generated, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(generated)
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


# These functions create the files and global names that a page's examples use.


def link_mesh(_):
    Path("house.glb").symlink_to(min(Path("data/scene_datasets").glob("*/*/*.glb")).resolve())


def remove_data(_):
    Path("data").unlink()


def require_habitat(_):
    pytest.importorskip("habitat", reason="install habitat-lab beside Wayfare")


def require_torch(_):
    pytest.importorskip("torch", reason="needs the extra `train`")


def require_train_extra(_):
    pytest.importorskip("tensorboard", reason="needs the extra `train`")


def define_route(names):
    import gymnasium

    with gymnasium.make("wayfare/R2R-CE-v0", data="data", sensors=[]) as env:
        env.reset(seed=0)
        episode, navmesh = env.unwrapped.core.episodes[0], env.unwrapped.core.navmesh(0)
    summary = Path("data/raw_data/mp3d/scene_summary", episode.scan)
    names.update(summary_directory=summary, path=episode.truth.locations, yaw=0.0, navmesh=navmesh, numpy=np)


def write_tiny_smolvlm(names):
    """A local directory with the model's name takes priority over the Hugging Face model."""
    require_train_extra(names)
    from models import tiny_vlms

    for component in tiny_vlms.build_model(tiny_vlms.smolvlm):
        component.save_pretrained(SMOLVLM)
    names["rgb"] = tiny_vlms.build_frame(np.random.default_rng(0))


def write_pickled_weights(_):
    torch = pytest.importorskip("torch", reason="needs the extra `models`")
    for name in ("vp_encoder.pt", "vp_adapters.pt"):
        torch.save({"weight": torch.ones(2)}, name)


def write_tours(_):
    from tours.test_roomtour3d import WALK, write_annotations

    Path("tours").mkdir()
    write_annotations(Path("tours"), WALK)


PAGE_SETUP = {
    "collecting.md": require_torch,
    "generating.md": remove_data,
    "habitat.md": require_habitat,
    "navillm.md": write_tours,
    "oracle.md": define_route,
    "scenes.md": link_mesh,
    "speaker.md": write_pickled_weights,
    "training.md": require_train_extra,
    "vlm-agent.md": write_tiny_smolvlm,
}


@pytest.mark.parametrize("page", [page for page in PAGES if list_examples(page) and page != "quickstart.md"])
def test_python_examples_run(working_directory, page):
    names = {}
    if page in PAGE_SETUP:
        PAGE_SETUP[page](names)
    for example in list_examples(page):
        exec(compile(re.sub(r"houses=\d+", "houses=1", example), f"an example in {page}", "exec"), names)


@pytest.mark.parametrize("agent", ["Wanderer", "Homing", "Explainer"])
def test_example_agents_run_on_example_task(working_directory, capsys, agent):
    code = [example for page in ("agents.md", "visualization.md", "tasks.md") for example in list_examples(page)]
    (working_directory / f"docs_{agent}.py").write_text("\n".join(code))
    selection = ["--agent", f"docs_{agent}:{agent}", "--task", f"docs_{agent}:TASK"]
    main(["eval", *selection, "--limit", "2", "--max-steps", "10", "--out", "run"])
    output = capsys.readouterr().out
    assert "collisions" in output and "differs from r2r-ce in: body, sensors" in output


def run_quickstart_section(heading, **extra_arguments):
    """Save a section's files and run its commands, appending `extra_arguments[command]` to each."""
    section = read_page("quickstart.md").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    for name, code in re.findall(r"as `(\w+\.py)`.*?```python\n(.*?)```", section, re.DOTALL):
        Path(name).write_text(code)
    for arguments in list_commands(section):
        main([*arguments, *extra_arguments.get(arguments[0], "").split()])


def test_quick_start_evaluates_an_agent(working_directory):
    run_quickstart_section("Evaluate your own agent", eval="--max-steps 30")
    assert any(record.distances[-1] < record.distances[0] - 1 for record in read_records("runs/beeline"))
    assert list(Path("runs/beeline").rglob("*.mp4")) and Path("runs/beeline/report/index.html").is_file()


def test_quick_start_trains_with_stable_baselines3(working_directory):
    pytest.importorskip("stable_baselines3", reason="needs the extra `sb3`")
    Path("beeline.py").write_text(list_examples("quickstart.md")[0])
    main(shlex.split("eval --task pointnav --agent beeline:Beeline --max-steps 20 --out runs/beeline"))
    Path("learner.py").write_text(list_examples("quickstart.md")[1])
    runpy.run_path("learner.py")["train"](steps=1, split="val_unseen")
    run_quickstart_section("Train with Stable-Baselines3", eval="--max-steps 20")
    assert json.loads(Path("runs/learner/result.json").read_text())["complete"]


def test_quick_start_fine_tunes_a_vlm(working_directory):
    write_tiny_smolvlm({})
    train = "--steps 2 --env.split val_unseen --held-out-samples 1"
    run_quickstart_section("Fine-tune a vision-language model", collect="--split val_unseen --sample 2", train=train)
    result = json.loads(Path("runs/smolvlm/result.json").read_text())
    assert result["complete"] and result["usage"]["calls"]


def test_quick_start_generates_episodes_in_user_scan(working_directory, data):
    Path("my scans").mkdir()
    Path("my scans/flat.glb").symlink_to(next(data.rglob("scan_small.glb")))
    run_quickstart_section("Bring your own scan", generate="--episodes 2", eval="--max-steps 20")
    assert len(list(read_records("runs/flat"))) == 2 and list(Path("runs/flat").rglob("*.mp4"))
    assert [path.name for path in Path("my scans").iterdir()] == ["flat.glb"]


@pytest.fixture
def parse_command(working_directory, monkeypatch, capsys):
    """Return a function that parses a command without running it, and returns any printed help."""
    monkeypatch.setenv("COLUMNS", "300")
    for name in COMMANDS:
        monkeypatch.setattr(importlib.import_module(f"wayfare.cli.{name}"), "run", lambda _: None)

    def parse_command(arguments):
        try:
            main(arguments)
        except SystemExit as stop:
            assert not stop.code, f"wayfare {shlex.join(arguments)}: {stop.code}\n{capsys.readouterr().err}"
        return capsys.readouterr().out

    return parse_command


@pytest.mark.parametrize("is_training", [False, True], ids=["others", "train"])
def test_commands_parse(parse_command, is_training):
    """Full commands parse, including those in recipes and scripts. Partial commands use only existing options."""
    if is_training:
        require_train_extra({})
    texts = [read_page(page) for page in PAGES]
    comments = [
        path.read_text("utf-8") for directory in ("configs", "scripts") for path in (ROOT / directory).iterdir()
    ]
    lines = list_commands("\n".join([*texts, *re.findall(r"^#  +(.*)", "\n".join(comments), re.MULTILINE)]))
    spans = re.findall(r"`([^`]+)`", CODE_BLOCK.sub("", "\n".join(texts)))
    partial_commands = list_commands("\n".join(span.replace("\n", " ") for span in spans)) + [
        item for item in lines if "..." in item
    ]
    full_commands = {tuple(item) for item in lines if "..." not in item and (item[0] == "train") == is_training}
    assert len(full_commands) > 10
    for arguments in sorted(full_commands):
        parse_command(list(arguments))
    helps = {}
    for name, *rest in (item for item in partial_commands if (item[0] == "train") == is_training and item[0][0] != "-"):
        recipe_arguments = rest[:2] if is_training and rest[1:] and rest[1].endswith(".yaml") else []
        help_arguments = (name, *recipe_arguments, "--help-all" if name in ("eval", "collect") else "--help")
        helps[help_arguments] = helps.get(help_arguments) or parse_command(list(help_arguments))
        for option in re.findall(r"--[\w.-]+", " ".join(rest)):
            assert option in re.findall(r"--[\w.-]+", helps[help_arguments]), f"wayfare {name} has no {option}"


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", CODE_BLOCK.sub("", read_page(page))):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), name
        headings = (
            re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", target.read_text("utf-8")), re.MULTILINE) if anchor else [""]
        )
        assert anchor in [re.sub(r"[^\w -]", "", item.lower()).replace(" ", "-") for item in headings], (name, anchor)


def test_readme_links_to_every_page():
    assert set(re.findall(r"\]\(docs/([\w-]+\.md)", read_page("README.md"))) == set(PAGES) - {"README.md"}


def test_referenced_files_and_extras_exist():
    extras = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"])
    for page in PAGES:
        text = read_page(page)
        for name in re.findall(r"(?<![\w/.])(?:benchmarks|configs|scripts|tests|wayfare)/[\w/*-]+\.[a-z]+", text):
            assert any(ROOT.glob(name)), f"{page} names {name}"
        for extra_list in re.findall(r"\[([\w,]+)\]'", text):
            assert set(extra_list.split(",")) <= extras, f"{page} names the extra {extra_list}"
    assert all(f"`{extra}`" in read_page("install.md") for extra in extras)


@pytest.mark.parametrize(
    ("term", "page"),
    [("vision-and-language", "README.md"), ("learning rate", "training.md"), ("oracle success", "tasks.md")],
)
def test_standard_terms_are_searchable(term, page):
    assert term in read_page(page).lower()


def test_every_preset_is_documented():
    assert [name for name in PRESETS if f"`{name}`" not in read_page("tasks.md")] == []


def test_links_from_source_files_name_existing_pages():
    for pattern in ("wayfare/**/*.py", "benchmarks/*.py", "configs/*", "scripts/*"):
        for path in ROOT.glob(pattern):
            missing = set(re.findall(r"(?<![\w/])docs/([\w-]+\.md)", path.read_text("utf-8"))) - set(PAGES)
            assert not missing, f"{path} links to {missing}"
