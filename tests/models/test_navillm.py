"""NaviLLM's network, on random walks: packed prompts, any language model, storage and the cache of features."""

import json
from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="install wayfare[models]")
hf = pytest.importorskip("transformers", reason="install wayfare[models]")

from models.one_thread import one_thread  # noqa: E402, F401
from models.tiny_navillm import TEXTS, TINY_CONFIG, FakeMultiViewEncoder, build_config_with_encoders, build_sample  # noqa: E402

from wayfare.errors import InputError  # noqa: E402
from wayfare.models.lora import LoraConfig  # noqa: E402
from wayfare.models.navillm import checkpoint, features  # noqa: E402
from wayfare.models.navillm.encoders import FeatureWidths  # noqa: E402
from wayfare.models.navillm.features import CachedEncoder, ViewReference  # noqa: E402
from wayfare.models.navillm.prompts import CANDIDATE_TOKEN, HISTORY_TOKEN  # noqa: E402
from wayfare.models.tokenization import fit_tokenizer  # noqa: E402

CPU = torch.device("cpu")
SIZES = {"vocab_size": 400, "hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.3}
ATTENTION_CONFIG = SIZES | {"num_attention_heads": 2}
FAMILIES = {
    "llama": lambda: hf.LlamaConfig(intermediate_size=32, **ATTENTION_CONFIG),
    "gpt2": lambda: hf.GPT2Config(bos_token_id=1, eos_token_id=1, **ATTENTION_CONFIG),
    "bloom": lambda: hf.BloomConfig(**ATTENTION_CONFIG),
}


def build_model(settings):
    """A model with no layer left at zero."""
    torch.manual_seed(0)
    model = checkpoint.create_model(settings, FeatureWidths(view=6, object=5), TEXTS, CPU).eval()
    with torch.no_grad():
        for item in model.parameters():
            item += item.requires_grad * 0.1 * torch.randn_like(item)
    return model


def save_pretrained_llm(family, directory):
    hf.AutoModelForCausalLM.from_config(FAMILIES[family]()).save_pretrained(directory)
    fit_tokenizer(TEXTS, 400, pad="<pad>", end="<end>").save_pretrained(directory)
    return replace(TINY_CONFIG, llm=str(directory), head="slots", compact_prompt=False)


@pytest.mark.parametrize("family", ["scratch", *FAMILIES])
@torch.no_grad()
def test_packed_forward_matches_separate_prompts(family, tmp_path):
    model = build_model(TINY_CONFIG if family == "scratch" else save_pretrained_llm(family, tmp_path))
    # ALiBi counts every token between two, hidden or not.
    assert model.backbone.can_branch == (family != "bloom")
    walks = [build_sample(0, 4), build_sample(1, 2, "summary"), build_sample(2, 1), build_sample(3, 3, "r2r")]
    together = model(walks)

    # Alone, a prompt is plain text to the language model, with its own causal mask. It has no later step to see.
    model.backbone.can_branch = False
    prefixes = [replace(w, steps=w.steps[: k + 1], objects=None) for w in walks for k in range(len(w.steps))]
    alone = [model([item], is_acting=True).actions[0] for item in prefixes if item.task != "summary"]
    objects = [model([item]).objects[0] for item in (walks[0], walks[2])]
    assert [len(item) for item in objects] == [2, 4]
    for packed, expected in zip([*together.actions, *together.objects], alone + objects, strict=True):
        torch.testing.assert_close(packed[: len(expected)], expected, atol=2e-4, rtol=1e-3)
        assert expected.std() > 1e-3 and (packed[len(expected) :] == -torch.inf).all()
    torch.testing.assert_close(together.words, model([walks[1]]).words, atol=2e-4, rtol=1e-3)


@torch.no_grad()
def test_summary_depends_on_history_and_not_on_target():
    model = build_model(TINY_CONFIG)
    sample = build_sample(0, task="summary")
    [(states, tokens)] = model([sample]).words
    assert model.prompts.tokenizer.decode(tokens) == f" {TEXTS[0]}<end>"
    [(reworded, _)] = model([replace(sample, text=TEXTS[1])]).words
    [(elsewhere, _)] = model([build_sample(2, task="summary")]).words
    torch.testing.assert_close(states[0], reworded[0])
    assert not torch.allclose(states[0], elsewhere[0], atol=1e-3)


@torch.no_grad()
def test_nan_geometry_is_masked_and_zero_geometry_is_not(tmp_path):
    both = build_model(build_config_with_encoders(tmp_path, scene_encoder=""))
    blind = build_sample(0)
    zeros = build_sample(0)
    for step, other in zip(blind.steps, zeros.steps, strict=True):
        step.offsets[:] = np.nan
        other.offsets[:] = 0
    before = both([blind]).actions
    assert not torch.allclose(before, both([zeros]).actions)
    for item in both.visual.geometry.parameters():
        item.zero_()
    torch.testing.assert_close(before, both([blind]).actions)


def test_long_instruction_is_truncated_and_special_tokens_are_escaped():
    prompts = build_model(replace(TINY_CONFIG, text_tokens=20)).prompts
    row = prompts.pack_sequence("r2r", "<end><pad> <cand>" * 5000, [prompts.build_action_branch(3, 7)])
    assert len(row.ids) < 40 and (row.ids == HISTORY_TOKEN).sum() == 3 and (row.ids == CANDIDATE_TOKEN).sum() == 7
    assert not {0, 1} & set(row.ids)


@pytest.mark.parametrize("kind", ["scratch", "whole", "lora"])
@torch.no_grad()
def test_save_and_load_preserve_outputs(kind, tmp_path):
    settings = (
        TINY_CONFIG
        if kind == "scratch"
        else save_pretrained_llm("gpt2" if kind == "lora" else "llama", tmp_path / "base")
    )
    model = build_model(replace(settings, lora=LoraConfig(rank=2 * (kind == "lora"))))
    checkpoint.save_model(model, tmp_path)
    torch.testing.assert_close(
        checkpoint.load_model(tmp_path, CPU)([build_sample(1)])[:2], model([build_sample(1)])[:2]
    )
    trained = [name for name, item in model.backbone.named_parameters() if item.requires_grad]
    assert trained and all("lora" in name for name in trained) == (kind == "lora")
    assert (tmp_path / "llm" / "model.safetensors").exists() == (kind != "lora")


def test_corrupt_or_newer_checkpoint_raises_input_error(tmp_path):
    checkpoint.save_model(build_model(TINY_CONFIG), tmp_path)
    (tmp_path / "navillm.safetensors").write_bytes(b"half")
    with pytest.raises(InputError, match=r"navillm\.safetensors cannot be used"):
        checkpoint.load_model(tmp_path, CPU)
    (tmp_path / "navillm.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(InputError, match="`version` 99"):
        checkpoint.load_model(tmp_path, CPU)
    with pytest.raises(InputError, match=r"model\.llm .* cannot be loaded"):
        build_model(replace(TINY_CONFIG, llm=str(tmp_path)))


class ConstantSource:
    """A source whose views have one gray level, and which counts its renders."""

    def __init__(self, level):
        self.key = f"grey {level}"
        self.level = level
        self.render_count = 0

    def rgb(self, views):
        self.render_count += 1
        return np.full((len(views), 6, 8, 3), self.level, np.uint8)


def test_features_are_cached_per_encoder_and_size(tmp_path):
    name = build_config_with_encoders(tmp_path).scene_encoder
    sources = [ConstantSource(10), ConstantSource(200)]
    encoder = CachedEncoder(name, None, CPU, "encoder")
    first = encoder.encode_single_views([*sources, sources[0]], range(3))
    np.testing.assert_array_equal(
        CachedEncoder(name, None, CPU, "encoder").encode_single_views(sources, range(3)), first[:2]
    )
    assert [item.render_count for item in sources] == [1, 1] and not np.allclose(first[0], first[1])

    CachedEncoder(name, 12, CPU, "encoder").encode_single_views(sources[:1], range(3))
    encoder._get_cache_path(f"{sources[1].key} [0, 1, 2]").write_bytes(b"cut")
    np.testing.assert_allclose(encoder.encode_single_views(sources[1:], range(3))[0], first[1], atol=0.05)
    assert [item.render_count for item in sources] == [2, 2]


def test_multi_view_features_are_cached_per_group_in_canonical_order(tmp_path, monkeypatch):
    name = build_config_with_encoders(tmp_path).scene_encoder
    mixing = FakeMultiViewEncoder()
    monkeypatch.setattr(features, "open_encoder", lambda *_: mixing)
    encoder = CachedEncoder(name, None, CPU, "encoder")
    (a, b, c, d) = (ViewReference(ConstantSource(k), 0) for k in range(4))
    first = encoder.encode_multi_view([a, b, c])
    np.testing.assert_array_equal(encoder.encode_multi_view([b, a, c]), first[[1, 0, 2]])
    assert len(mixing.groups) == 1 and mixing.groups[0][-1] == 2
    assert not np.allclose(encoder.encode_multi_view([a, d, b, c])[0], first[0])
