"""The `navillm` trainer and agent, on one generated house and on tours of flat gray frames."""

from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import msgspec
import torch
from models.one_thread import one_thread  # noqa: F401
from models.tiny_navillm import TINY_CONFIG, FakeMultiViewEncoder, build_config_with_encoders
from PIL import Image

from wayfare.checkpoints import Checkpoint
from wayfare.data.tours import ActionTrajectory, DescriptionTrajectory, TourDecision, Tours, TourView
from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.graph.panoramas import Panorama
from wayfare.errors import InputError
from wayfare.models.navillm import checkpoint, features
from wayfare.models.navillm.encoders import FeatureWidths
from wayfare.models.navillm.samples import DISTANT, NEIGHBOR, STOP
from wayfare.runs import EvalConfig, RolloutConfig, evaluate, measure
from wayfare.train import OptimizerConfig, train
from wayfare.train.navillm import trainer
from wayfare.train.navillm.config import NavillmConfig, NavillmMixtureEntry, ToursConfig
from wayfare.train.navillm.graphs import GraphSampleSource
from wayfare.train.navillm.tours import TourSampleSource
from wayfare.train.validation import ValidationConfig

CPU = torch.device("cpu")
TASKS = ("r2r", "reverie", "soon", "cvdn", "tour_actions", "tour_descriptions")


@pytest.fixture(scope="module")
def model_config(tmp_path_factory):
    return build_config_with_encoders(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def env(generated):
    return EnvConfig(task="r2r", data=generated, split="val_unseen", resolution=(8, 8))


@pytest.fixture(scope="module")
def tours(tmp_path_factory):
    """Frame k is gray k. The path goes 1.5 m north twice, turns left, and goes west; 10 looks right at the corner."""
    directory = tmp_path_factory.mktemp("tours")
    poses = {0: (0, 0, 0), 1: (0, -1.5, 0), 2: (0, -3, 0), 3: (-1.5, -3, np.pi / 2), 10: (0, -3, -1), 11: (-3, -3, 2)}
    views = {
        frame_index: TourView(frame_index, str(directory / f"{frame_index}.png"), (x, 1.5, z, yaw, 0))
        for frame_index, (x, z, yaw) in poses.items()
    }
    for frame_index, view in views.items():
        Image.fromarray(np.full((6, 8, 3), frame_index, np.uint8)).save(view.image)

    def build_action_trajectory(views):
        decisions = TourDecision(2, (views[10],)), TourDecision(3, (views[11],))
        return ActionTrajectory(
            "a", "video", tuple(views[frame_index] for frame_index in range(4)), "Go on, turn left and stop.", decisions
        )

    unposed = {frame_index: msgspec.structs.replace(view, pose=None) for frame_index, view in views.items()}
    description = DescriptionTrajectory(
        "d", "video", tuple(unposed[frame_index] for frame_index in range(4)), "A grey hall."
    )
    return Tours([description], [build_action_trajectory(views), build_action_trajectory(unposed)])


@pytest.fixture
def recipe(env, model_config, tours, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "read_tours", lambda _: tours)
    return NavillmConfig(
        env=replace(env, max_steps=6),
        model=replace(model_config, dropout=0.1),
        mix=tuple(NavillmMixtureEntry(task=task) for task in TASKS),
        tours=ToursConfig(path=tmp_path),
        validation=ValidationConfig(split="val_unseen", episodes=0),
        **{"steps": 3, "batch_size": 6, "precision": "float32", "quiet": True, "out": tmp_path / "whole"},
    )


def create_rngs(count):
    return [np.random.default_rng(seed) for seed in range(count)]


def build_tour_samples(model_config, tours, task="tour_actions", **options):
    model = checkpoint.create_model(model_config, FeatureWidths(), ["a"], CPU)
    source = TourSampleSource(NavillmMixtureEntry(task=task), tours, ToursConfig(**options), model_config)
    return source.build_samples(model, range(len(source.texts)), create_rngs(len(source.texts)), False)


@pytest.fixture
def multi_view_encoder(model_config, monkeypatch):
    """Makes the geometry encoder a multi-view one that records its inputs."""
    encoder = FakeMultiViewEncoder()
    open_real_encoder = features.open_encoder
    monkeypatch.setattr(
        features,
        "open_encoder",
        lambda *arguments: encoder if "geometry" in arguments[-1] else open_real_encoder(*arguments),
    )
    return encoder


def test_overfits_routes_and_objects_end_to_end(recipe, tmp_path):
    """Labels, candidates and actions must be consistent from the expert through to the metrics."""
    env = replace(recipe.env, limit=3, max_steps=None)
    optimizer = OptimizerConfig(learning_rate=1e-2)
    mix = (NavillmMixtureEntry(task="r2r"), NavillmMixtureEntry(task="reverie"))
    model = replace(recipe.model, dropout=0.0)
    train(
        replace(
            recipe,
            env=env,
            model=model,
            mix=mix,
            steps=50,
            student_forcing_every=0,
            summary_fraction=0,
            optimizer=optimizer,
        )
    )
    run = EvalConfig(checkpoint=recipe.out, data=env.data, limit=3, out=tmp_path / "run", quiet=True)
    result = evaluate(run)
    assert (result["agent"], result["task"], result["privileges"]) == ("navillm", "r2r", [])
    assert result["metrics"]["spl"] == pytest.approx(1)
    assert measure(replace(run, task="reverie", slots=2))["rgs"] == 1
    with pytest.raises(InputError, match="needs viewpoint graphs"):
        measure(replace(run, task="r2r-ce"))


def test_mixture_of_all_tasks_resumes_exactly_after_pretraining(recipe, tmp_path):
    recipe = replace(recipe, precision="bfloat16")
    first = replace(recipe, train_action_heads=False, student_forcing_every=0, steps=1, out=tmp_path / "first")
    pretrained = train(first)
    assert pretrained["train/summaries"] > 1 and pretrained["train/actions"] == pretrained["train/objects"] == 0

    recipe = replace(recipe, init_checkpoint=first.out)
    result = train(recipe)
    assert min(result[f"train/{name}"] for name in ("actions", "objects", "summaries")) > 0
    train(replace(recipe, out=tmp_path / "resumed", stop_at=1))
    train(replace(recipe, out=tmp_path / "resumed"))
    assert Checkpoint.find(recipe.out).digest == Checkpoint.find(tmp_path / "resumed").digest
    with pytest.raises(InputError, match=r"model\.head 'pointer', not 'slots'"):
        train(replace(recipe, model=replace(recipe.model, head="slots"), out=tmp_path / "other"))


def test_candidates_are_all_frontier_nodes_with_mean_view_weights(env, model_config):
    model = checkpoint.create_model(model_config, FeatureWidths(), ["a"], CPU).eval()
    with closing(GraphSampleSource(NavillmMixtureEntry(), env, model_config, 4)) as source, torch.no_grad():
        samples = source.build_samples(model, range(0, 12, 3), create_rngs(4), True)
        graph = next(iter(source._env.graphs.values()))
        for sample, episode_state in zip(samples, source._env.episode_states, strict=True):
            visited = sorted(episode_state.last_visit_steps, key=episode_state.last_visit_steps.get)
            for step_index, step in enumerate(sample.steps):
                frontier = {other for node in visited[: step_index + 1] for other in graph.edges[node]} - {
                    *visited[: step_index + 1]
                }
                neighbors = frontier & graph.edges[visited[step_index]].keys()
                assert Counter(step.kinds) == +Counter(
                    {STOP: 1, NEIGHBOR: len(neighbors), DISTANT: len(frontier - neighbors)}
                )
                np.testing.assert_allclose(step.view_weights.sum(1), 1 + (step.kinds == NEIGHBOR), rtol=1e-5)
                distances = np.linalg.norm(
                    graph.base_positions[list(frontier)] - graph.base_positions[visited[step_index]], axis=1
                )
                np.testing.assert_allclose(np.sort(np.expm1(step.offsets[1:, 4])), np.sort(distances), rtol=1e-4)
    assert any(step.chosen != step.target for sample in samples for step in sample.steps)


def test_geometry_encoder_receives_only_visited_nodes(env, model_config, multi_view_encoder, monkeypatch):
    monkeypatch.setattr(Panorama, "rgb", lambda self, views: np.full((len(views), 8, 8, 3), self._node, np.uint8))
    env = replace(env, resolution=(9, 9))  # The gray frames get keys of their own in the cache.
    with closing(GraphSampleSource(NavillmMixtureEntry(), env, model_config, 1)) as source:
        source.build_samples(
            checkpoint.create_model(model_config, FeatureWidths(), ["a"], CPU), [0], create_rngs(1), False
        )
        path = source._env.episode_states[0].reference
    assert len(multi_view_encoder.groups) == len(path) > 2
    for step_index, group in enumerate(multi_view_encoder.groups):
        assert group[-1] == path[step_index] and set(path[max(step_index - 4, 0) : step_index]) <= set(group) <= set(
            path[: step_index + 1]
        )


def test_geometry_encoder_receives_only_past_and_candidate_tour_frames(model_config, tours, multi_view_encoder):
    [sample] = build_tour_samples(model_config, tours, clips="reconstructed")
    assert [sorted(group) for group in multi_view_encoder.groups] == [
        [0, 1],
        [0, 1, 2],
        [0, 1, 2, 3, 10],
        [0, 1, 2, 3, 11],
    ]
    assert [group[-1] for group in multi_view_encoder.groups] == [0, 1, 2, 3]
    # Frame 1 is a candidate and then the present, and has other features each time.
    assert not np.allclose(sample.steps[0].spatial[1], sample.steps[1].spatial[0])


def test_unreconstructed_tour_has_only_implicit_geometry(model_config, tours):
    posed, unposed = build_tour_samples(model_config, tours)
    corner = posed.steps[2]
    np.testing.assert_allclose(corner.offsets[corner.target, [0, 1, 4]], [1, 0, np.log1p(1.5)], atol=1e-6)
    np.testing.assert_allclose(corner.offsets[0, [7, 8, 11]], [0, -1, np.log1p(3)], atol=1e-6)
    assert posed.steps[3].target == 0 and len(posed.steps[3].kinds) == 2
    for sample in (unposed, *build_tour_samples(replace(model_config, geometry="implicit"), tours)):
        for step in sample.steps:
            assert (
                np.isnan(step.offsets).all()
                and np.isnan(step.view_directions).all()
                and np.isfinite(step.spatial).all()
            )
    assert len(build_tour_samples(replace(model_config, geometry="explicit"), tours)) == 1


def test_precomputed_features_are_read_and_width_mismatch_is_rejected(recipe, env, tours, tmp_path):
    h5py = pytest.importorskip("h5py", reason="needs the extra `graphs`")
    [(scan, graph)] = build_dataset(env, build_task(env)).graphs.by_scan.items()
    rng = np.random.default_rng(0)
    for width in (5, 6):
        with h5py.File(tmp_path / f"{width}.hdf5", "w") as file:
            file.update({f"{scan}_{name}": rng.random((36, width)) for name in graph.names})
            file.update({f"video_output_frame_{k:04d}": rng.random(width) for k in range(12)})
    narrow_features = tmp_path / "5.hdf5"
    wide_features = tmp_path / "6.hdf5"
    recipe = replace(
        recipe, env=replace(recipe.env, features=narrow_features), model=replace(TINY_CONFIG, views=36), steps=1
    )
    with pytest.raises(InputError, match=r"view features of widths \[5, 6\]"):
        train(replace(recipe, tours=replace(recipe.tours, features=wide_features)))
    train(replace(recipe, tours=replace(recipe.tours, features=narrow_features)))
    run = RolloutConfig(
        checkpoint=recipe.out, data=env.data, limit=2, max_steps=3, features=narrow_features, quiet=True
    )
    assert measure(run)["steps"] >= 1
    with pytest.raises(InputError, match="have 6 numbers each, and the model was trained on 5"):
        measure(replace(run, features=wide_features))
