"""Training a tiny speaker, and `wayfare speak` with it."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

torch = pytest.importorskip("torch")
pytest.importorskip("tensorboard", reason="needs the extra `train`")

from builders import read_json  # noqa: E402
from models.one_thread import one_thread  # noqa: E402, F401
from safetensors.torch import load_file  # noqa: E402

from wayfare.actions import FORWARD, LEFT, RIGHT, STOP  # noqa: E402
from wayfare.cli import main  # noqa: E402
from wayfare.errors import InputError  # noqa: E402
from wayfare.models.vlm.random_init import ScratchConfig  # noqa: E402
from wayfare.runs import EvalConfig, RolloutConfig, evaluate, measure  # noqa: E402
from wayfare.sim import Camera, Scene, render  # noqa: E402
from wayfare.speaker.compression import CompressionConfig  # noqa: E402
from wayfare.speaker.config import SpeakerConfig, ViewConfig  # noqa: E402
from wayfare.speaker.keyframes import build_keyframes, cache_keyframes  # noqa: E402
from wayfare.speaker.output import read_generated_instructions  # noqa: E402
from wayfare.speaker.routes import load_dataset_routes  # noqa: E402
from wayfare.speaker.speaking import FollowerConfig, SpeakConfig, speak  # noqa: E402
from wayfare.speaker.video_route import VideoRoute  # noqa: E402
from wayfare.tasks import PRESETS, load_dataset  # noqa: E402
from wayfare.train import read_recipe, train  # noqa: E402
from wayfare.train.speaker.config import Corpus  # noqa: E402
from wayfare.train.speaker.vt_grpo import compute_gate_contrast_loss  # noqa: E402

CONFIGS = Path(__file__).parents[2] / "configs"
CORPORA = (Corpus(split="val_unseen", limit=1), Corpus(task="rxr-ce", split="val_unseen", limit=1))


def build_config(name, data, out, **overrides):
    common_options = {"corpora": CORPORA, "batch_size": 2, "precision": "float32", "eval_split": None, "quiet": True}
    return dataclasses.replace(read_recipe(CONFIGS / name), data=data, out=out, **common_options | overrides)


@pytest.fixture(scope="module")
def trained(generated, tmp_path_factory):
    """A speaker that is overfitted to one R2R and one RxR instruction."""
    config = build_config("speaker-small.yaml", generated, tmp_path_factory.mktemp("speaker"), steps=50)
    sizes = ScratchConfig(width=48, layers=1, heads=2, vision_width=8, vision_layers=1, vision_heads=1, patch=16)
    overrides = {
        "model": dataclasses.replace(config.model, scratch=sizes),
        "speaker": dataclasses.replace(config.speaker, compression=CompressionConfig(max_keyframes=4)),
        "optimizer": dataclasses.replace(config.optimizer, kind="adamw", learning_rate=0.02),
    }
    return train(dataclasses.replace(config, **overrides))["checkpoint"]


def run_speak(trained, out, **options):
    options = {"no_java": True, "quiet": True, "max_new_tokens": 12} | options
    return speak(SpeakConfig(model=str(trained), out=out, **options))


def test_speaker_reproduces_training_instruction_and_is_scored(trained, generated, tmp_path, capsys):
    main(["speak", "--model", str(trained), "--data", str(generated), "--out", str(tmp_path), "--no-java"])
    first = min(read_generated_instructions(tmp_path), key=lambda line: int(line.route.split("/")[1]))
    result = json.loads((tmp_path / "result.json").read_text())
    assert first.instructions[0][:150] == first.references[0][:150] and len(first.references) == 3
    assert result["routes"] == 8 and 0 < result["metrics"]["bleu_4"] < 1
    assert result["metrics"]["reference_turn_accuracy"] > 0.8
    assert "Unavailable, SPICE" in (output := capsys.readouterr().out) and "not Matterport3D" in output


def test_vt_grpo_trains_only_language_model_and_gate_and_resumes_exactly(trained, generated, tmp_path):
    def run_training(name, **overrides):
        config = build_config(
            "speaker-grpo-small.yaml", generated, tmp_path / name, steps=2, max_new_tokens=8, **overrides
        )
        high_temperature_corpora = tuple(dataclasses.replace(corpus, temperature=3.0) for corpus in CORPORA)
        model = dataclasses.replace(config.model, name=str(trained))
        return train(dataclasses.replace(config, model=model, corpora=high_temperature_corpora))["checkpoint"]

    def load_weights(directory):
        return load_file(directory / "model.safetensors") | load_file(directory / "vtmod.safetensors")

    run_training("paused", stop_at=1)
    before = load_weights(trained)
    uninterrupted = load_weights(run_training("whole"))
    resumed = load_weights(run_training("paused"))
    assert all(torch.equal(uninterrupted[name], resumed[name]) for name in uninterrupted)
    changed = {name for name in before if not torch.equal(before[name], uninterrupted[name])}
    assert changed == {name for name in before if "layers" in name or name.startswith(("model.", "lm_head", "gate"))}
    assert not any("visual" in name for name in changed)


def test_gate_contrast_compares_best_and_worst_and_ignores_ties():
    likelihoods = torch.tensor([[-1.0, -3.0, -2.0]] * 2)
    losses = compute_gate_contrast_loss(likelihoods, torch.tensor([[0.5, 0.9, 0.1], [0.4, 0.4, 0.4]]))
    assert losses.tolist() == pytest.approx([np.log(1 + np.e), 0])


def test_sampling_resumes_and_is_independent_of_batch_size(trained, generated, tmp_path):
    options = {"data": generated, "count": 2, "temperature": 2.0, "sample": 3}
    run_speak(trained, tmp_path, **options)
    original = (path := tmp_path / "instructions.jsonl").read_bytes()
    path.write_bytes(original[: original.index(b"\n") + 9])
    run_speak(trained, tmp_path, batch_size=1, **options)
    assert path.read_bytes() == original and all(
        len(set(line.instructions)) == 2 for line in read_generated_instructions(tmp_path)
    )
    with pytest.raises(InputError, match="its temperature is 2"):
        run_speak(trained, tmp_path, **options | {"temperature": 1.0})


def test_resume_counts_reused_routes_and_refuses_an_edited_model(trained, generated, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = shutil.copytree(trained, tmp_path / "model")
    (model / "checkpoint.json").unlink()
    options = {"trained": "~/model", "out": Path("~/out"), "data": generated, "sample": 2}
    assert [run_speak(**options)["reused_routes"] for _ in range(2)] == [0, 2]
    template = model / "chat_template.jinja"
    template.write_text(template.read_text() + " ")
    with pytest.raises(InputError, match=r"model file chat_template\.jinja has changed"):
        run_speak(**options)
    assert (
        run_speak(**options, overwrite=True)["reused_routes"] == 0
        and len(read_generated_instructions(tmp_path / "out")) == 2
    )


def test_cached_keyframes_match_rendered_even_if_file_is_corrupt(generated):
    task = PRESETS["r2r-ce"]
    config = SpeakerConfig(view=ViewConfig(width=24, height=16))
    (route,) = load_dataset_routes(task, load_dataset(task, generated, "val_unseen", limit=1))
    original = (path := cache_keyframes(route, config)).read_bytes()
    for content in (original, original[: len(original) // 2], b"", original[:512] + bytes(len(original) - 512)):
        path.write_bytes(content)
        np.testing.assert_equal(build_keyframes(route, config, cache=True), build_keyframes(route, config))
    assert cache_keyframes(route, config).read_bytes() == original


@pytest.fixture
def writable_data(generated, tmp_path):
    shutil.copytree(generated / "datasets", tmp_path / "data/datasets")
    (tmp_path / "data/scene_datasets").symlink_to(generated / "scene_datasets")
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("task", "style", "agent"),
    [("r2r-ce", "r2r", "replay"), ("rxr-ce", "rxr", "replay"), ("pointnav", "r2r", "expert")],
)
def test_new_split_is_navigable_and_never_overwrites(trained, writable_data, tmp_path, task, style, agent):
    options = {"data": writable_data, "task": task, "sample": 2}
    path = Path(run_speak(trained, tmp_path / "out", new_split="told", **options)["split"]["file"])
    dataset = load_dataset(PRESETS[f"{style}-ce"], writable_data, "told")
    texts = {item.instructions[0] for item in read_generated_instructions(tmp_path / "out")}
    assert {item.instruction for item in dataset.episodes} == texts and dataset.generated
    metrics = measure(RolloutConfig(task=f"{style}-ce", data=writable_data, split="told", agent=agent, quiet=True))
    assert metrics["sr"] == 1 and metrics["ndtw"] > 0.9
    if style == "r2r":
        words = read_json(path)["instruction_vocab"]["word_list"]
        first = dataset.episodes[0]
        assert words[first.tokens[0]] == first.instruction.split()[0].lower()
    with pytest.raises(InputError, match="exists, with other episodes"):
        run_speak(trained, tmp_path / "out", new_split="val_unseen", **options)


class LengthGatedFollower:
    """Follows the expert only for instructions over 12 words, which 12 generated tokens cannot contain."""

    sensors = ("expert_action",)

    def act(self, observation):
        return int(observation["expert_action"]) if len(observation["instruction"].split()) > 12 else STOP


def test_follower_is_evaluated_on_original_and_generated_instructions(trained, generated, tmp_path):
    results = run_speak(
        trained, tmp_path, data=generated, sample=2, follower=FollowerConfig(agent=LengthGatedFollower)
    )["follower"]
    assert [(result["episodes"], result["metrics"]["sr"]) for result in (results["original"], results["spoken"])] == [
        (6, 1),
        (2, 0),
    ]


def create_scripted_agent(plans):
    class ScriptedAgent:
        sensors = ()

        def reset(self):
            self.plan = iter(plans.pop(0))

        def act(self, observation):
            return next(self.plan, STOP)

    return ScriptedAgent


def test_run_with_stationary_turn_only_and_long_trajectories(trained, generated, tmp_path):
    plans = [[], [LEFT] * 6, np.random.default_rng(0).choice([FORWARD, LEFT, RIGHT], 1000).tolist()]
    for name, limit in (("all", 3), ("still", 1)):
        agent = create_scripted_agent(plans.copy())
        evaluate(EvalConfig(data=generated, agent=agent, limit=limit, max_steps=1000, out=tmp_path / name, quiet=True))
    result = run_speak(trained, tmp_path / "out", run=tmp_path / "all")
    assert (result["routes"], len(result["still"])) == (2, 1) and "bleu_4" not in result["metrics"]
    with pytest.raises(InputError, match="No route has any motion"):
        run_speak(trained, tmp_path / "none", run=tmp_path / "still")


def test_video_route_recovers_turns(trained, generated, tmp_path):
    task = PRESETS["r2r-ce"]
    dataset = load_dataset(task, generated, "val_unseen", limit=1)
    (route,) = load_dataset_routes(task, dataset)
    scene = Scene.load(*dataset.scene_paths.values())
    poses = route.poses[:25] + np.array([0, 1.4, 0, 0, 0])
    (directory := tmp_path / "walk").mkdir()
    for index, frame in enumerate(render(scene, Camera(160, 120, 70), poses).rgb):
        Image.fromarray(frame).save(directory / f"{index}.bmp")
    motion = VideoRoute(directory).motion
    assert motion.degrees.sum() == pytest.approx(route.motion.degrees[:24].sum(), abs=25) and motion.meters.sum() > 1
    assert run_speak(trained, tmp_path / "out", video=directory)["routes"] == 1
    assert read_generated_instructions(tmp_path / "out")[0].instructions[0]
