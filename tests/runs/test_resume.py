"""A run resumes only with the same code, weights and scenes, and says what it reused."""

import dataclasses
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from builders import SMALL_SCENE_PATH

import wayfare
from wayfare.agents import BatchAgent
from wayfare.agents.baselines import RandomAgent
from wayfare.checkpoints import Checkpoint, CheckpointManifest
from wayfare.cli import main
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.tasks import PRESETS
from wayfare.utils.files import compute_digest
from wayfare.utils.output_directory import write_json

AGENT_SOURCE = """
import resume_helper
class Agent:
    sensors = ("expert_action",)
    def __init__(self, weights):
        with open(weights) as file:
            self.is_trained = file.read() == "good"
    def act(self, observation):
        return int(observation["expert_action"]) if self.is_trained else resume_helper.STOP
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory with a user's agent, a module that it imports, and its weights."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "resume_agent.py").write_text(AGENT_SOURCE)
    (tmp_path / "resume_helper.py").write_text("STOP = 0\ndef constant(*arguments):\n    return {'one': 1.0}\n")
    (tmp_path / "weights.pt").write_text("poor")
    yield tmp_path
    for name in ("resume_agent", "resume_helper"):
        sys.modules.pop(name, None)


def run_user_agent(data, **options):
    agent = {"agent": "resume_agent:Agent", "agent_options": ("weights=weights.pt",)}
    return evaluate(EvalConfig(data=data, out="run", limit=4, **agent, **options))


def truncate_run(directory, record_count):
    path = directory / "records.jsonl"
    path.write_bytes(b"".join(path.read_bytes().splitlines(True)[:record_count]))
    (directory / "result.json").unlink()


@pytest.mark.parametrize("record_count", [2, 4])
@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("resume_agent.py", "source of resume_agent"),
        ("resume_helper.py", "source of resume_helper"),
        ("weights.pt", r"agent option weights \(weights.pt\)"),
    ],
)
def test_changed_input_is_refused_by_name(data, project, name, label, record_count):
    run_user_agent(data)
    truncate_run(project / "run", record_count)
    with (project / name).open("a") as file:
        file.write("# edited\n")
    with pytest.raises(InputError, match=f"{label} has changed.*--overwrite.*--allow-changes"):
        run_user_agent(data)
    assert len(list(read_records("run"))) == record_count


def test_edit_while_the_agent_loads_is_not_credited_to_the_run(data, project):
    edit_in_constructor = "        open('resume_helper.py', 'w').write('STOP = 1')\n        with open"
    (project / "resume_agent.py").write_text(AGENT_SOURCE.replace("        with open", edit_in_constructor))
    run_user_agent(data)
    with pytest.raises(InputError, match="source of resume_helper has changed"):
        run_user_agent(data)


def test_allow_changes_counts_episodes_by_version_and_overwrite_starts_again(data, project):
    assert run_user_agent(data)["metrics"]["sr"] == 0
    truncate_run(project / "run", 1)
    (project / "weights.pt").write_text("good")
    run_user_agent(data, allow_changes=True)
    result = run_user_agent(data)
    assert (result["metrics"]["sr"], result["provenance"]["reused_episodes"]) == (0.75, 4)
    assert [version["episodes"] for version in result["input_versions"]] == [1, 3]
    assert "1 episodes ran with the first version; 3 after agent option weights" in result["departures"][-1]
    (project / "run/notes.txt").write_text("mine")
    result = run_user_agent(data, overwrite=True)
    assert (result["metrics"]["sr"], result["provenance"]["reused_episodes"], len(result["input_versions"])) == (
        1,
        0,
        1,
    )
    assert (project / "run/notes.txt").read_text() == "mine"


def test_command_reports_reused_episodes_despite_a_damaged_result(data, tmp_path, capsys):
    arguments = ["eval", f"--data={data}", f"--out={tmp_path}", "--agent=forward", "--limit=3", "--num-envs", "2"]
    main(arguments)
    for damaged in (b"", b"[1]", b'{"usage": 3', b'{"usage": 3}'):
        (tmp_path / "result.json").write_bytes(damaged)
        main(arguments)
        assert "3 episodes, 3 reused" in capsys.readouterr().out
    assert json.loads((tmp_path / "result.json").read_text())["provenance"]["settings"]["slots"] == 2


def test_other_wayfare_version_is_refused_or_named(data, tmp_path, monkeypatch):
    config = EvalConfig(data=data, out=tmp_path, agent="forward", limit=3)
    evaluate(config)
    truncate_run(tmp_path, 2)
    first_version = wayfare.__version__
    monkeypatch.setattr(wayfare, "__version__", "99.0.0")
    with pytest.raises(InputError, match=f"version has changed from {first_version} to 99.0.0"):
        evaluate(config)
    versions = evaluate(dataclasses.replace(config, allow_changes=True))["input_versions"]
    assert [(row["wayfare"], row["episodes"]) for row in versions] == [(first_version, 2), ("99.0.0", 1)]


def test_changed_extra_metric_is_refused(data, project):
    import resume_helper

    task = dataclasses.replace(PRESETS["r2r-ce"], extra_metrics=(resume_helper.constant,))
    config = EvalConfig(task=task, data=data, out="run", agent="forward", limit=1)
    evaluate(config)
    (project / "resume_helper.py").write_text("def constant(*arguments):\n    return {'one': 2.0}\n")
    with pytest.raises(InputError, match="source of resume_helper has changed"):
        evaluate(config)


class DepthAgent:
    sensors = ("depth",)

    def act(self, observation):
        return 0


@pytest.mark.parametrize("has_fingerprint", [True, False])
def test_finished_run_is_refused_after_its_mesh_changed(data_copy, tmp_path, has_fingerprint):
    options = {"scenes": ("scan_small",), "limit": 1, "resolution": (16, 16)}
    config = EvalConfig(data=data_copy, out=tmp_path / "run", agent=DepthAgent, **options)
    evaluate(config)
    if not has_fingerprint:
        (tmp_path / "run/fingerprints.json").unlink()
    with (data_copy / f"{SMALL_SCENE_PATH}.glb").open("ab") as mesh:
        mesh.write(b"\0\0\0\0")
    with pytest.raises(InputError, match=r"scan_small\.glb has changed"):
        evaluate(config)


def test_run_without_a_camera_keeps_its_first_mesh_hash(data_copy, tmp_path):
    config = EvalConfig(data=data_copy, out=tmp_path / "run", agent="forward", scenes=("scan_small",), limit=1)
    mesh = data_copy / f"{SMALL_SCENE_PATH}.glb"
    expected = [hashlib.sha256(mesh.read_bytes()).hexdigest()[:32]]
    evaluate(config)
    mesh.write_bytes(b"another mesh")
    assert list(evaluate(config)["provenance"]["mesh_digests"].values()) == expected


def test_ndtw_is_not_averaged_over_part_of_the_episodes(data, tmp_path):
    config = EvalConfig(data=data, out=tmp_path, agent="forward", limit=2)
    evaluate(config)
    record = next(read_records(tmp_path))
    del record.metrics["ndtw"], record.metrics["sdtw"]
    (tmp_path / "records.jsonl").write_bytes(record.to_json() + b"\n")
    result = evaluate(config)
    assert result["metrics"].keys() & {"sr", "ndtw", "sdtw"} == {"sr"}
    assert "1 episodes were scored with no ground truth" in result["departures"][-1]


def test_changed_scene_summary_is_refused(generated, tmp_path):
    data = shutil.copytree(generated, tmp_path / "data")
    config = EvalConfig(task="iign", data=data, out=tmp_path / "run", agent="forward", limit=1, max_steps=2)
    evaluate(config)
    for path in data.rglob("object_dict.json"):
        path.write_text(path.read_text() + "\n")
    with pytest.raises(InputError, match=r"scene summary .*object_dict\.json has changed"):
        evaluate(config)


class CheckpointAgent(RandomAgent):
    def __init__(self, checkpoint):
        super().__init__()


def save_checkpoint(directory, **settings):
    directory.mkdir()
    (directory / "weights").write_bytes(b"1234")
    content_digest = compute_digest(b"weights", hashlib.sha256(b"1234").digest())
    agent = "runs.test_resume:CheckpointAgent"
    manifest = CheckpointManifest(agent=agent, step=1, settings=settings, digest=content_digest, files={"weights": 4})
    write_json(directory / "checkpoint.json", vars(manifest))
    return Checkpoint.find(directory)


def test_replaced_weights_of_equal_size_are_refused_and_get_their_own_hash(data, tmp_path):
    checkpoint = save_checkpoint(tmp_path / "checkpoint")
    config = EvalConfig(data=data, out=tmp_path / "run", checkpoint=checkpoint.folder, limit=1)
    assert evaluate(config)["provenance"]["checkpoint"] == checkpoint.digest
    (checkpoint.folder / "weights").write_bytes(b"5678")
    with pytest.raises(InputError, match="its checkpoint is"):
        evaluate(config)
    assert evaluate(dataclasses.replace(config, overwrite=True))["provenance"]["checkpoint"] != checkpoint.digest


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], (True, True)),
        (["--sliding", "False", "--waypoints"], (False, True)),
        (["--waypoints", "False"], (True, False)),
    ],
)
def test_explicit_false_beats_the_checkpoint(data, tmp_path, arguments, expected):
    checkpoint = save_checkpoint(tmp_path / "checkpoint", sliding=True, waypoints=True)
    main(
        ["eval", *arguments, f"--data={data}", f"--checkpoint={checkpoint.folder}", "--limit=1", f"--out={tmp_path}/r"]
    )
    settings = json.loads((tmp_path / "r/result.json").read_text())["provenance"]["settings"]
    assert (settings["sliding"], settings["waypoints"]) == expected


class ServedAgent(RandomAgent):
    def __init__(self):
        super().__init__()
        self.server = {"base_url": "http://localhost:1", "fingerprint": {"served model": "a"}}

    def identity(self):
        return {"vlm": {"model": "m", **self.server}}


def test_new_address_resumes_and_new_served_model_does_not(data, tmp_path):
    config = EvalConfig(data=data, out=tmp_path, limit=2)
    agent = ServedAgent()
    evaluate(config, agent)
    (tmp_path / "fingerprints.json").unlink()
    stored = json.loads((tmp_path / "run.json").read_text())
    write_json(tmp_path / "run.json", stored | {"vlm": {"model": "m", "base_url": "http://localhost:1"}})
    truncate_run(tmp_path, 1)
    agent.server["base_url"] = "http://localhost:2"
    assert [row["episodes"] for row in evaluate(config, agent)["input_versions"]] == [1, 1]
    agent.server["fingerprint"] = {"served model": "b"}
    with pytest.raises(InputError, match="vlm served model has changed from a to b"):
        evaluate(config, agent)


class LoggingAgent:
    sensors = ()

    def __init__(self, log):
        self.log = log

    def act(self, observation):
        with open(self.log, "a") as file:  # noqa: PTH123
            file.write("step\n")
        return 0


def test_file_that_the_agent_writes_is_not_an_input(data, tmp_path):
    config = EvalConfig(
        data=data, out=tmp_path / "run", agent=LoggingAgent, agent_options=(f"log={tmp_path}/log",), limit=3
    )
    evaluate(config)
    truncate_run(tmp_path / "run", 1)
    assert evaluate(config)["complete"]


def test_instance_with_other_arguments_is_refused(data, tmp_path):
    config = EvalConfig(data=data, out=tmp_path / "run", limit=1)
    evaluate(config, LoggingAgent(os.devnull))
    assert evaluate(config, LoggingAgent(os.devnull))["provenance"]["reused_episodes"] == 1
    with pytest.raises(InputError, match="agent attribute log has changed"):
        evaluate(config, LoggingAgent(str(tmp_path / "log")))


class MeteredAgent(BatchAgent):
    default_slots = 1
    calls = 0

    def act(self, slots, observations):
        if self.calls == 3 and (signal_number := os.environ.get("STOP_SIGNAL")):
            os.kill(os.getpid(), int(signal_number))
        self.calls += 1
        return [0]

    def usage(self):
        return {"calls": self.calls}


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_usage_survives_a_signal(data, tmp_path, signal_number, status):
    arguments = ["eval", f"--data={data}", f"--out={tmp_path}", "--agent=runs.test_resume:MeteredAgent", "--limit=5"]
    environment = os.environ | {"STOP_SIGNAL": str(int(signal_number)), "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-m", "wayfare", *arguments], env=environment).returncode == status
    main(arguments)
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["usage"], result["provenance"]["reused_episodes"]) == ({"calls": 5}, 3)


def test_directory_without_records_accepts_other_settings(data, tmp_path):
    options = {"data": data, "out": tmp_path, "agent": "random", "limit": 2}
    evaluate(EvalConfig(**options))
    with pytest.raises(InputError, match="its seed is 0, not 1"):
        evaluate(EvalConfig(**options, seed=1))
    truncate_run(tmp_path, 0)
    result = evaluate(EvalConfig(**options, seed=1))
    assert result["complete"]
    assert result["provenance"]["seed"] == 1
