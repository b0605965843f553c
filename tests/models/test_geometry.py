"""Geometry features: tiny random encoders, through a tiny random Qwen3-VL."""

import json
import math
import sys
from contextlib import closing

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="install wayfare[models]")
hf = pytest.importorskip("transformers", reason="install wayfare[models]")

from models import tiny_vlms as tiny  # noqa: E402
from models.one_thread import one_thread  # noqa: E402, F401
from safetensors.torch import save_file  # noqa: E402

from wayfare.errors import InputError  # noqa: E402
from wayfare.models.geometry.config import GeometryConfig  # noqa: E402
from wayfare.models.geometry.encoders import INSTALL_VGGT, open_encoder  # noqa: E402
from wayfare.models.geometry.projector import GeometryProjector, compute_pose_offsets  # noqa: E402
from wayfare.models.vlm import Picture, Turn, VlmConfig, open_vlm  # noqa: E402
from wayfare.models.vlm.tokenization import Embedder  # noqa: E402

CPU = torch.device("cpu")
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}
VGGT = {"img_size": 28, "patch_size": 14, "embed_dim": 16, "depth": 2, "num_heads": 2, "patch_embed": "conv"}


def save_backbone(model, directory):
    model.save_pretrained(directory)
    hf.ViTImageProcessorPil(size={"height": 28, "width": 28}).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    torch.manual_seed(0)
    return save_backbone(hf.Dinov2Model(hf.Dinov2Config(**SMALL)), tmp_path_factory.mktemp("dinov2"))


@pytest.fixture(scope="module")
def vggt(tmp_path_factory):
    source = pytest.importorskip("vggt.models.aggregator", reason=f"run {INSTALL_VGGT}")
    directory = tmp_path_factory.mktemp("encoder")
    settings = VGGT | {"init_values": 1.0}
    torch.manual_seed(0)
    weights = {f"aggregator.{name}": item for name, item in source.Aggregator(**settings).state_dict().items()}
    save_file(weights | {"camera_head.unused": torch.zeros(1)}, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(settings | {"enable_track": True}))
    return str(directory)


@pytest.fixture(params=["explicit", "implicit dinov2", "implicit vggt", "both vggt"])
def settings(request):
    mode, _, encoder = request.param.partition(" ")
    return GeometryConfig(mode=mode, encoder=encoder and request.getfixturevalue(encoder))


def build_random_projector(settings):
    geometry = GeometryProjector(settings, 32)
    torch.manual_seed(1)
    for weight in geometry.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return geometry


def build_images(count, seed=0):
    rng = np.random.default_rng(seed)
    return [Picture(tiny.build_frame(rng), (64, 64), pose=rng.normal(size=3)) for _ in range(count)]


def compute_hidden_states(embedder, turns):
    prompt = embedder.tokenize(turns)
    inputs = embedder.embed_prompts([prompt], embedder.encode_images(span.image for span in prompt.spans))
    return embedder.family.text_model(**inputs).last_hidden_state[0]


def test_untrained_projector_is_identity_and_receives_gradients(settings):
    model, processor = tiny.build_model(tiny.qwen3_vl)
    turns = [Turn("user", ["Go.", *build_images(3)])]
    geometry = GeometryProjector(settings, 32)
    hidden_states = compute_hidden_states(Embedder(model, processor, geometry), turns)
    assert torch.equal(hidden_states, compute_hidden_states(Embedder(model, processor), turns))
    hidden_states[-1, 0].backward()
    assert all(projector[-1].weight.grad.any() for projector in geometry.children())


def test_future_frame_does_not_affect_earlier_states(settings):
    embedder = Embedder(*tiny.build_model(tiny.qwen3_vl), build_random_projector(settings))
    first = [Turn("user", ["Go.", *build_images(3)])]
    alone = compute_hidden_states(embedder, first)
    one, other = (
        compute_hidden_states(embedder, [*first, Turn("assistant", "↓"), Turn("user", build_images(1, seed))])
        for seed in (1, 2)
    )
    assert torch.equal(one[: len(alone)], other[: len(alone)]) and not torch.equal(one[-1], other[-1])
    torch.testing.assert_close(one[: len(alone)], alone, atol=1e-4, rtol=0)


def test_checkpoint_restores_geometry_and_cache_preserves_replies(settings, tmp_path):
    model, processor = tiny.build_model(tiny.qwen3_vl)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    geometry = build_random_projector(settings)
    geometry.save(tmp_path)
    frames = build_images(6)
    common = {"model": str(tmp_path), "device": "cpu", "max_new_tokens": 6}
    common["on_truncation"] = "continue"
    chats = [[Turn("user", ["Go.", *frames[:count]])] for count in (2, 3, 4, 5)]
    chats.append([*chats[-1], Turn("assistant", "↓"), Turn("user", frames[5:])])

    def generate_replies(**changes):
        with closing(open_vlm(VlmConfig(**common, **changes))) as vlm:
            return [vlm.reply([(0, turns)])[0].result(60) for turns in chats]

    assert generate_replies() == generate_replies(cache_gb=0) != generate_replies(geometry="none")
    expected_identity = {"mode": settings.mode, "encoder": settings.encoder, "trained": True}
    assert VlmConfig(**common).get_identity()["geometry"] == expected_identity
    loaded = GeometryProjector(settings, 32)
    loaded.load(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), geometry.state_dict(), rtol=0, atol=0)


def test_vggt_uses_current_frame_as_reference(vggt):
    encoder = open_encoder(vggt, CPU)
    (a, b, c, d) = [item.pixels for item in build_images(4)]
    features = encoder([a, b, c])
    assert features.shape == (3, encoder.width) == (3, 64)
    assert not torch.allclose(features[0], encoder([a, b, d])[0], atol=1e-3)
    # VGGT tells only its reference frame from the others, so the past frames can change places.
    torch.testing.assert_close(encoder([b, a, c]), features[[1, 0, 2]], atol=2e-6, rtol=1e-5)


@pytest.mark.parametrize("architecture", ["dinov2", "vit classifier", "resnet", "clip", "depth_anything"])
def test_backbone_encodes_frames_independently(architecture, tmp_path):
    depth = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [8], "reassemble_factors": [1], "fusion_hidden_size": 8}
    model = {
        "dinov2": lambda: hf.Dinov2Model(hf.Dinov2Config(**SMALL)),
        "vit classifier": lambda: hf.ViTForImageClassification(hf.ViTConfig(**SMALL)),
        "resnet": lambda: hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])),
        "clip": lambda: hf.CLIPModel(hf.CLIPConfig(vision_config=SMALL, text_config=tiny.TEXT_CONFIG)),
        "depth_anything": lambda: hf.DepthAnythingForDepthEstimation(
            hf.DepthAnythingConfig(backbone_config=hf.Dinov2Config(**SMALL, reshape_hidden_states=False), **depth)
        ),
    }[architecture]()
    encoder = open_encoder(save_backbone(model, tmp_path), CPU)
    frames = [item.pixels for item in build_images(2)]
    features = encoder(frames)
    assert features.shape == (2, encoder.width) == (2, 32) and not torch.allclose(*features)
    torch.testing.assert_close(encoder(frames[:1])[0], features[0], atol=1e-5, rtol=1e-4)


def test_pose_offsets_are_relative_to_current_pose_and_nan_is_masked():
    # The agent has walked 3 m forward and turned left, so the start is on its left.
    offsets = compute_pose_offsets([(0, 0, 0), None, (3, 0, math.pi / 2)])
    log_distance = math.log(4)
    np.testing.assert_allclose(offsets[[0, 2]], [[0, log_distance, log_distance, -1, 0], [0, 0, 0, 0, 1]], atol=1e-12)
    added = build_random_projector(GeometryConfig(mode="explicit")).project_features(None, offsets)
    assert added.any(1).tolist() == [True, False, True]


def test_invalid_geometry_raises_input_error(dinov2, tmp_path, monkeypatch):
    GeometryProjector(GeometryConfig(mode="implicit", encoder=dinov2), 32).save(tmp_path)
    with pytest.raises(InputError, match="trained with implicit"):
        VlmConfig(model=str(tmp_path), geometry="both").get_identity()
    with pytest.raises(InputError, match="does not fit"):
        GeometryProjector(GeometryConfig(mode="implicit", encoder=dinov2), 48).load(tmp_path)
    (tmp_path / "geometry.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot be read"):
        GeometryProjector(GeometryConfig(mode="explicit"), 32).load(tmp_path)
    with pytest.raises(InputError, match="cannot be loaded"):
        open_encoder(str(tmp_path), CPU)
    (tmp_path / "config.json").write_text(json.dumps(VGGT))
    monkeypatch.setitem(sys.modules, "vggt.models.aggregator", None)
    with pytest.raises(InputError, match="--no-deps"):
        open_encoder(str(tmp_path), CPU)
