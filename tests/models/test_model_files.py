"""Model fingerprints, and the runs that resume or are refused by them."""

import json
import os
import shutil
from dataclasses import replace

import pytest
from npc.mock_server import MockChatServer

from wayfare.agents.search.agents import FrontierAgent, VlfmAgent
from wayfare.agents.vlm import VlmAgentConfig
from wayfare.errors import InputError
from wayfare.models.migrations import migrate_model_identity
from wayfare.models.model_files import fingerprint_model
from wayfare.models.perception.config import PerceptionConfig
from wayfare.models.vlm import VlmConfig
from wayfare.npc import OracleConfig
from wayfare.runs import EvalConfig, evaluate
from wayfare.utils.output_directory import list_changes

LOADED_FILES = ("model.safetensors", "config.json", "tokenizer.json", "additional_chat_templates/tools.jinja")


def write_model(directory, names=LOADED_FILES):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("first")
    return str(directory)


@pytest.mark.parametrize("name", LOADED_FILES)
def test_fingerprint_names_an_edit_that_keeps_size_and_time(tmp_path, name):
    before = fingerprint_model("model", write_model(tmp_path))
    status = (tmp_path / name).stat()
    (tmp_path / name).write_text("other")
    os.utime(tmp_path / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list_changes(before, fingerprint_model("model", str(tmp_path))) == [f"model file {name} has changed"]


def test_fingerprint_ignores_location_time_and_files_that_are_not_loaded(tmp_path):
    before = fingerprint_model("model", write_model(tmp_path / "a"))
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    write_model(copy, ("README.md", "slurm-1.out", "training/exp_avg.safetensors", "eval/run.json"))
    assert fingerprint_model("model", str(copy)) == before


def test_hub_model_is_fingerprinted_by_its_revision(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants", reason="install wayfare[models]")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--someone--adapter"
    for revision in ("a" * 40, "b" * 40):
        write_model(repository, ("refs/main", f"snapshots/{revision}/adapter_config.json"))
        (repository / "refs/main").write_text(revision)
        assert fingerprint_model("adapter", "someone/adapter") == {"adapter revision": revision}
    with pytest.raises(InputError, match="The model someone/absent cannot be loaded"):
        fingerprint_model("model", "someone/absent")


def test_vlm_fingerprint_covers_the_adapter_and_the_geometry_encoder(tmp_path):
    names = {role: write_model(tmp_path / role, ["w.safetensors"]) for role in ("model", "adapter", "geometry_encoder")}
    labels = VlmConfig(geometry="implicit", **names).get_fingerprint()
    assert set(labels) == {f"{role} file w.safetensors" for role in ("model", "adapter", "geometry encoder")}


@pytest.mark.parametrize(("agent_class", "roles"), [(FrontierAgent, {"detector"}), (VlfmAgent, {"detector", "scorer"})])
def test_search_agents_fingerprint_the_models_that_they_run(tmp_path, agent_class, roles):
    config = PerceptionConfig(detector=write_model(tmp_path), segmenter="none", scorer=str(tmp_path))
    assert {label.split()[0] for label in agent_class(config).identity()["fingerprint"]} == roles


def test_stored_stamps_are_dropped_only_while_they_match(tmp_path):
    model = write_model(tmp_path)
    stamps = [f"model.safetensors 5 {(tmp_path / 'model.safetensors').stat().st_mtime_ns}"]
    stored = {"vlm": {"model": model, "adapter": "", "weights": stamps}, "oracle": {"model": model, "revision": stamps}}
    assert migrate_model_identity(stored) == {"vlm": {"model": model, "adapter": ""}, "oracle": {"model": model}}
    (tmp_path / "model.safetensors").write_text("trained further")
    assert migrate_model_identity(stored) == stored
    assert "weights" not in migrate_model_identity(stored | {"checkpoint": "its content hash"})["vlm"]


@pytest.mark.parametrize("role", ["vlm", "oracle"])
def test_run_resumes_at_a_new_port_but_not_with_another_served_model(generated, tmp_path, role):
    pytest.importorskip("openai", reason="install wayfare[llm]")
    base = EvalConfig(task="iign", data=generated, limit=1, resolution=(64, 48), max_steps=2, out=tmp_path, quiet=True)

    def evaluate_at(server):
        if role == "vlm":
            return evaluate(replace(base, agent="vlm", vlm=VlmAgentConfig(model="m", base_url=server.url)))
        return evaluate(replace(base, agent="random", oracle=OracleConfig(model="m", base_url=server.url)))

    with MockChatServer(lambda messages: "STOP") as first, MockChatServer(lambda messages: "STOP") as second:
        first.served_model = "model-1"
        second.served_model = "model-1"
        evaluate_at(first)
        assert evaluate_at(second)["provenance"]["reused_episodes"] == 1
        assert json.loads((tmp_path / "run.json").read_text())[role]["model"] == "m"
        second.served_model = "model-2"
        with pytest.raises(InputError, match=f"{role}'s served model has changed from model-1 to model-2"):
            evaluate_at(second)
