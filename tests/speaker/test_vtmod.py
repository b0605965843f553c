"""VTMod in each family's vision encoder."""

import copy
import dataclasses

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from models import tiny_vlms  # noqa: E402
from models.one_thread import one_thread  # noqa: E402, F401
from safetensors.torch import save_file  # noqa: E402

from wayfare.errors import InputError  # noqa: E402
from wayfare.models.vlm import Turn  # noqa: E402
from wayfare.models.vlm.scoring import compute_log_probs  # noqa: E402
from wayfare.models.vlm.tokenization import Embedder  # noqa: E402
from wayfare.speaker.config import SpeakerConfig, VtmodConfig  # noqa: E402
from wayfare.speaker.model import Speaker, SpeakerCheckpointConfig, load_speaker  # noqa: E402
from wayfare.speaker.prompts import Keyframe  # noqa: E402
from wayfare.speaker.vtmod import VisionEncoderLayout, Vtmod  # noqa: E402

SMALL_CONFIG = VtmodConfig(block=0, channels=(8,), width=16, gate=1.0)
# Wider and taller than Qwen2.5-VL's windows, and no multiple of them.
SIZES = {tiny_vlms.qwen2_5_vl: (168, 140), tiny_vlms.qwen3_vl: (128, 96), tiny_vlms.smolvlm: (32, 32)}
FAMILIES = pytest.mark.parametrize("family", SIZES, ids=lambda family: family.__name__)


def build_speaker(family, config=SMALL_CONFIG, row_order=False):
    model, processor = tiny_vlms.build_model(family)
    checkpoint_config = SpeakerCheckpointConfig(config=SpeakerConfig(vtmod=config), styles=("r2r",))
    return Speaker(Embedder(model, processor), checkpoint_config, Vtmod(config, model, row_order))


def build_keyframe_inputs(size, masks):
    rng = np.random.default_rng(0)
    return [Keyframe(tiny_vlms.build_frame(rng, *size), mask) for mask in masks]


def capture_tokens(speaker, frames):
    """Return the vision tokens as they enter the first block, and as they leave the one that VTMod adds to."""
    captured = []
    blocks = speaker.vtmod.tower.blocks
    with (
        blocks[0].register_forward_pre_hook(lambda _, inputs: captured.append(inputs[0].flatten(0, -2))),
        blocks[0].register_forward_hook(lambda _, __, output: captured.append(output.flatten(0, -2))),
        torch.no_grad(),
    ):
        speaker.embedder.encode_images(frames)
    return captured


def check_patch_alignment(speaker, size):
    """Modify one patch in the pixels and in the mask. Return, per trial, whether the same token changes most."""
    rng = np.random.default_rng(1)
    patch = speaker.vtmod.tower.config.patch_size
    matches = []
    blank = np.zeros((3, 3, *size[::-1]), bool)
    entering, leaving = capture_tokens(speaker, build_keyframe_inputs(size, blank))
    for image_index in (0, 1, 2) * 3:
        x, y = (patch * rng.integers(side // patch) for side in size)
        masks = blank.copy()
        modified = build_keyframe_inputs(size, blank)
        masks[image_index, :, y : y + patch, x : x + patch] = True
        modified[image_index].pixels[y + 1 : y + patch - 1, x + 1 : x + patch - 1] ^= 128
        expected_token = (capture_tokens(speaker, modified)[0] - entering).norm(dim=1).argmax()
        actual_token = (capture_tokens(speaker, build_keyframe_inputs(size, masks))[1] - leaving).norm(dim=1).argmax()
        matches.append(bool(expected_token == actual_token))
    return matches


@FAMILIES
def test_mask_patch_changes_corresponding_token_most(family):
    assert all(check_patch_alignment(build_speaker(family), SIZES[family]))


def test_row_order_reproduces_released_misalignment():
    speaker = build_speaker(tiny_vlms.qwen3_vl, row_order=True)
    assert sum(check_patch_alignment(speaker, (128, 96))) < 5
    assert speaker.vtmod.tower.get_patch_order(4, 4).tolist() == [0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15]
    assert (VisionEncoderLayout(speaker.embedder.model).get_patch_order(24, 48) == torch.arange(1152)).sum() == 48


@FAMILIES
def test_zero_gate_matches_plain_model_and_has_gradient(family):
    speaker = build_speaker(family, dataclasses.replace(SMALL_CONFIG, gate=0.0))
    plain = Embedder(*tiny_vlms.build_model(family))
    frames = build_keyframe_inputs((64, 48), np.random.default_rng(0).random((2, 3, 48, 64)) < 0.3)
    example = plain.example([Turn("user", [frames[0], "go", frames[1]]), Turn("assistant", "Stop.")])
    speaker_log_probs = compute_log_probs(speaker.embedder, [example])[0]
    assert torch.equal(speaker_log_probs, compute_log_probs(plain, [example])[0])
    (gradient,) = torch.autograd.grad(speaker_log_probs.sum(), speaker.vtmod.gate)
    assert gradient.abs().max() > 0
    speaker.embedder.model.train().gradient_checkpointing_enable({"use_reentrant": False})
    compute_log_probs(speaker.embedder, [example])[0].sum().backward()
    assert torch.allclose(speaker.vtmod.gate.grad, gradient, atol=1e-4)


def build_deep_qwen3():
    config, processor = tiny_vlms.qwen3_vl()
    config = copy.deepcopy(config)
    config.vision_config.depth = 9
    config.vision_config.deepstack_visual_indexes = [8]
    return config, processor


def test_only_released_weights_use_row_order(tmp_path):
    model, processor = tiny_vlms.build_model(build_deep_qwen3)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    assert load_speaker(str(tmp_path), "cpu").vtmod is None
    (tmp_path / "vp_encoder.pt").write_bytes(b"")
    with pytest.raises(InputError, match="is a pickle"):
        load_speaker(str(tmp_path), "cpu")
    vtmod = Vtmod(VtmodConfig(gate=0.5), model)
    adapter = {"vp_proj.weight": vtmod.projection.weight, "vp_proj.bias": vtmod.projection.bias, "gate": vtmod.gate}
    adapter |= vtmod.norm.state_dict(prefix="norm_vp.")
    released = {f"model.visual._vp_adapters.7.{name}": tensor.detach() for name, tensor in adapter.items()}
    save_file(released | vtmod.encoder.state_dict(prefix="_vp_encoder.features."), tmp_path / "vp.safetensors")
    loaded = load_speaker(str(tmp_path), "cpu").vtmod
    assert loaded.row_order and all(map(torch.equal, loaded.parameters(), vtmod.parameters()))


def test_parameter_count_matches_paper_and_invalid_block_is_rejected():
    model, _ = tiny_vlms.build_model(build_deep_qwen3)
    model.config.vision_config.hidden_size = 1152
    assert sum(tensor.numel() for tensor in Vtmod(VtmodConfig(), model).parameters()) == pytest.approx(0.92e6, rel=0.01)
    with pytest.raises(InputError, match="has 2 blocks"):
        build_speaker(tiny_vlms.qwen3_vl, VtmodConfig())
