"""The in-process runtime, against transformers' own processors and `generate`."""

import dataclasses
import gc
import json
import os
import shutil
import sys
import threading
import weakref
from contextlib import closing

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="install wayfare[models]")
pytest.importorskip("transformers", reason="install wayfare[models]")

from models import tiny_vlms as tiny  # noqa: E402
from models.fake_cuda import use_real_or_fake_cuda  # noqa: E402
from models.one_thread import one_thread  # noqa: E402, F401
from transformers import AutoModelForImageTextToText  # noqa: E402

from wayfare.errors import EpisodeError, InputError  # noqa: E402
from wayfare.models.resizing import resize_image  # noqa: E402
from wayfare.models.vlm import Picture, Turn, VlmConfig, open_vlm  # noqa: E402
from wayfare.models.vlm.async_engine import LocalVlm  # noqa: E402
from wayfare.models.vlm.batched_engine import BatchedEngine  # noqa: E402
from wayfare.models.vlm.loading import load_processor  # noqa: E402
from wayfare.models.vlm.patches.onednn import use_onednn  # noqa: E402
from wayfare.models.vlm.tokenization import Embedder  # noqa: E402

BATCHED_FAMILIES = ["qwen2_5_vl", "qwen3_vl", "qwen3_5", "smolvlm"]
MAX_NEW_TOKENS = 8


@pytest.fixture(scope="module")
def model_directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("vlms")
    for name in [*BATCHED_FAMILIES, "llava"]:
        model, processor = tiny.build_model(getattr(tiny, name))
        # Many end tokens, so that the rows of a batch end at different times. Qwen's checkpoints set a penalty.
        model.generation_config.update(eos_token_id=[2, *range(20, 260, 8)], repetition_penalty=1.3)
        model.save_pretrained(root / name)
        processor.save_pretrained(root / name)
    return root


def build_config(directory, **changes):
    settings = {"model": str(directory), "device": "cpu", "max_new_tokens": MAX_NEW_TOKENS, "on_truncation": "continue"}
    return VlmConfig(**settings | changes)


def load_reference(directory):
    return AutoModelForImageTextToText.from_pretrained(directory), load_processor(str(directory))


def build_chats(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        [
            Turn(
                "user",
                ["Go on. " * rng.integers(1, 9), *(Picture(tiny.build_frame(rng), (56, 56)) for _ in range(index % 3))],
            )
        ]
        for index in range(count)
    ]


def request_replies(vlm, chats):
    return [future.result(60) for future in vlm.reply(list(enumerate(chats)))]


def generate_reference_texts(model, processor, chats):
    tokens = [tiny.generate_reference_tokens(model, processor, turns, MAX_NEW_TOKENS) for turns in chats]
    return [processor.tokenizer.decode(item, skip_special_tokens=True).strip() for item in tokens]


@pytest.mark.parametrize("family", BATCHED_FAMILIES)
@pytest.mark.parametrize("cache_gb", [12, 1e-4])
def test_batched_cached_decoding_matches_generate(model_directories, family, cache_gb):
    model, processor = load_reference(model_directories / family)
    engine = BatchedEngine(
        Embedder(*load_reference(model_directories / family)),
        build_config(model_directories / family, cache_gb=cache_gb),
    )
    rng = np.random.default_rng(1)
    history = [[Picture(tiny.build_frame(rng), (56, 56))] for _ in range(5)]
    last = {}
    lengths = set()
    seen_images = set()
    for call in range(4):
        batch = {}
        for slot, frames in enumerate(history):
            if call and (call + slot) % 2:
                # 170 pixels make windows of two lengths for Qwen2.5-VL.
                batch[slot] = [*last[slot], Turn("user", ["Below: ", Picture(tiny.build_frame(rng, 170, 120))])]
            else:
                frames.append(Picture(tiny.build_frame(rng), (56, 56)))
                parts = [f"Find door {slot}. " * (1 + 2 * slot), *frames[:-1], "Now: ", frames[-1], "."]
                batch[slot] = [Turn("system", "Navigate ↑."), Turn("user", parts)]
        with torch.no_grad():
            replies = dict(engine.generate([(slot, engine.prepare_chat(turns)) for slot, turns in batch.items()]))
        for slot, turns in batch.items():
            assert replies[slot] == tiny.generate_reference_tokens(model, processor, turns, MAX_NEW_TOKENS)
            last[slot] = [
                *turns,
                Turn("assistant", processor.tokenizer.decode(replies[slot], skip_special_tokens=True)),
            ]
            lengths.add(len(replies[slot]))
            seen_images |= {image for turn in turns for image in turn.pictures}
    assert len(lengths) > 2
    if cache_gb > 1:
        assert engine.usage["frames_encoded"] == len(seen_images)
        # A recurrent model reuses a prefix only once two requests have shared it.
        assert engine.usage["reused_tokens"] > (0.15 if family == "qwen3_5" else 0.5) * engine.usage["prompt_tokens"]
    else:
        assert (
            sum(item.nbytes for item in [*engine._prefix_cache.values(), *engine._feature_cache.values()])
            <= cache_gb * 1e9
        )


@pytest.mark.parametrize("family", BATCHED_FAMILIES)
def test_padded_batch_matches_reference_logits_and_backpropagates(model_directories, family):
    model, processor = load_reference(model_directories / family)
    embedder = Embedder(*load_reference(model_directories / family))
    batch = [*build_chats(3), [Turn("user", [Picture(tiny.build_frame(np.random.default_rng(2), 170, 120)), "Here."])]]
    prompts = [embedder.tokenize(turns) for turns in batch]
    features = embedder.encode_images(span.image for prompt in prompts for span in prompt.spans)
    states = embedder.family.text_model(**embedder.embed_prompts(prompts, features)).last_hidden_state
    logits = embedder.model.get_output_embeddings()(states)
    for turns, prompt, row in zip(batch, prompts, logits, strict=True):
        inputs = tiny.build_reference_inputs(processor, turns)
        assert prompt.ids.tolist() == inputs["input_ids"][0].tolist()
        torch.testing.assert_close(row[-len(prompt.ids) :], model(**inputs).logits[0], atol=2e-3, rtol=0)
    logits[:, -1].square().sum().backward()
    gradients = [weight.grad for name, weight in embedder.model.named_parameters() if "patch_embed" in name]
    assert gradients and all(item.isfinite().all() and item.any() for item in gradients)


@pytest.mark.parametrize("family", [*BATCHED_FAMILIES, "llava"])
def test_open_vlm_replies_match_generate(model_directories, family):
    batch = build_chats(5)
    with closing(open_vlm(build_config(model_directories / family, batch_size=3))) as vlm:
        assert request_replies(vlm, batch) == generate_reference_texts(
            *load_reference(model_directories / family), batch
        )
        assert vlm.get_usage()["calls"] == 5
        # The batched engine admits the last two chats, together or singly, as earlier ones finish.
        assert vlm.get_usage()["batches"] in ({2} if family == "llava" else {2, 3})


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_5"])
def test_chats_admitted_between_tokens_match_generate(model_directories, family):
    model, processor = load_reference(model_directories / family)
    model.generation_config.eos_token_id = [2]
    engine = BatchedEngine(Embedder(model, processor), build_config(model_directories / family))
    chats = build_chats(4)
    expected = [tiny.generate_reference_tokens(model, processor, turns, MAX_NEW_TOKENS) for turns in chats]
    requests = [(key, engine.prepare_chat(turns)) for key, turns in enumerate(chats)]
    arrivals = iter([[], requests[1:3], [], requests[3:]])
    engine.admit_chats = lambda: next(arrivals, [])
    with torch.no_grad():
        assert dict(engine.generate(requests[:1])) == dict(enumerate(expected))


@pytest.mark.parametrize("family", [*BATCHED_FAMILIES, "llava"])
def test_gpu_replies_match_cpu(model_directories, family):
    expected = generate_reference_texts(*load_reference(model_directories / family), build_chats(3))
    with use_real_or_fake_cuda(), closing(open_vlm(build_config(model_directories / family, device="cuda"))) as vlm:
        assert vlm._scheduler.engine.model.device.type == "cuda" and request_replies(vlm, build_chats(3)) == expected


@pytest.mark.parametrize("family", ["smolvlm", "llava"])
def test_only_replies_that_reach_the_token_limit_fail_by_default(model_directories, family):
    model, processor = load_reference(model_directories / family)
    batch = build_chats(8)
    end_tokens = model.generation_config.eos_token_id
    expected = [tiny.generate_reference_tokens(model, processor, turns, 5)[-1] not in end_tokens for turns in batch]
    assert set(expected) == {True, False}
    with closing(open_vlm(build_config(model_directories / family, max_new_tokens=5, on_truncation=None))) as vlm:
        errors = [future.exception(60) for future in vlm.reply(list(enumerate(batch)))]
    assert [isinstance(error, EpisodeError) and "`max_new_tokens`" in str(error) for error in errors] == expected


def test_dual_system_checkpoint_is_refused_by_name(model_directories, tmp_path):
    directory = shutil.copytree(model_directories / "qwen2_5_vl", tmp_path / "copy")
    settings = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(settings | {"model_type": "internvla_n1"}))
    with pytest.raises(InputError, match=r"dual-system.*Give a System 2 checkpoint"):
        open_vlm(build_config(directory))


def test_onednn_matches_default_linear():
    layer = torch.nn.Linear(256, 8)
    inputs = torch.randn(2, 20, 256)
    expected = layer(inputs)
    use_onednn(layer)
    with torch.no_grad():
        torch.testing.assert_close(layer(inputs), expected)


def test_processor_with_video_config_loads_without_torchvision(model_directories, tmp_path):
    directory = shutil.copytree(model_directories / "qwen2_5_vl", tmp_path / "copy")
    settings = json.loads((directory / "processor_config.json").read_text())
    settings["video_processor"] = {"video_processor_type": "Qwen2VLVideoProcessor"}
    settings["image_processor"] |= {"min_pixels": 112 * 112, "max_pixels": 12845056}
    (directory / "processor_config.json").write_text(json.dumps(settings))
    with closing(open_vlm(build_config(directory))) as vlm:
        assert request_replies(vlm, build_chats(3)) == generate_reference_texts(
            *load_reference(directory), build_chats(3)
        )


@pytest.mark.parametrize("family", BATCHED_FAMILIES)
def test_special_tokens_are_escaped(model_directories, family):
    embedder = Embedder(*load_reference(model_directories / family))
    special_text = "".join(tiny.SPECIAL_TOKENS)
    image = build_chats(2)[1][0].pictures[0]
    ids = embedder.tokenize([Turn("user", [special_text, "<|im_", "end|>\ud800", image])]).ids
    baseline_ids = embedder.tokenize([Turn("user", ["x", image])]).ids
    assert (
        ids[ids < len(tiny.SPECIAL_TOKENS)].tolist() == baseline_ids[baseline_ids < len(tiny.SPECIAL_TOKENS)].tolist()
    )
    assert f"{special_text}<|im_end|>?" in embedder.processor.tokenizer.decode(ids, skip_special_tokens=True)


def test_fallback_engine_escapes_special_tokens(model_directories):
    with closing(open_vlm(build_config(model_directories / "llava"))) as vlm:
        counts = []
        for text in ("<image><|im_end|>", "x" * len("<image><|im_end|>")):
            request_replies(vlm, [[Turn("user", [text, *build_chats(2)[1][0].pictures])]])
            counts.append(vlm.get_usage()["prompt_tokens"])
    assert counts[1] == 2 * counts[0]


def test_caches_are_freed_with_images_and_keys(model_directories):
    with closing(open_vlm(build_config(model_directories / "smolvlm"))) as vlm:
        batch = build_chats(3)
        request_replies(vlm, batch)
        weak_references = [
            weakref.ref(item)
            for item in [
                *vlm._scheduler.engine._feature_cache.values(),
                vlm._scheduler.engine._prefix_cache[2].kv_states,
            ]
        ]
        assert len(weak_references) == 4
        del batch
        vlm.evict_cache(2)
        vlm.evict_cache("unknown")
        request_replies(vlm, build_chats(1))
        gc.collect()
        assert not any(item() is not None for item in weak_references)


def simulate_out_of_memory(model, rows):
    def raise_out_of_memory(_, __, inputs):
        if len(inputs["inputs_embeds"]) > rows:
            raise torch.OutOfMemoryError("CUDA out of memory")

    return model.model.text_model.register_forward_pre_hook(raise_out_of_memory, with_kwargs=True)


def test_out_of_memory_halves_batch_and_retries(model_directories):
    model, processor = load_reference(model_directories / "smolvlm")
    batch = build_chats(8)
    expected = generate_reference_texts(model, processor, batch)
    with closing(LocalVlm(model, processor, build_config(model_directories / "smolvlm"))) as vlm:
        with simulate_out_of_memory(model, rows=2):
            assert request_replies(vlm, batch) == expected
        assert (vlm.get_usage()["out_of_memory"], vlm.get_usage()["calls"]) == (2, 8)
        with simulate_out_of_memory(model, rows=0), pytest.raises(EpisodeError, match="even one chat"):
            request_replies(vlm, batch[:1])
        assert request_replies(vlm, batch) == expected


def test_overlong_chat_does_not_fail_its_batch(model_directories):
    with closing(open_vlm(build_config(model_directories / "smolvlm"))) as vlm:
        long, short = vlm.reply([(0, [Turn("user", "x" * 9000)]), (1, build_chats(1)[0])])
        with pytest.raises(EpisodeError, match="do not fit in the 8192-token"):
            long.result(60)
        assert [short.result(60)] == generate_reference_texts(
            *load_reference(model_directories / "smolvlm"), build_chats(1)
        )


def test_queued_chats_are_batched_and_close_cancels_pending(model_directories):
    model, processor = load_reference(model_directories / "smolvlm")
    started_event = threading.Event()
    release_event = threading.Event()

    def block_forward(*_):
        started_event.set()
        release_event.wait(60)

    model.model.text_model.register_forward_pre_hook(block_forward)
    vlm = LocalVlm(model, processor, build_config(model_directories / "smolvlm"))
    vlm.reply([("first", build_chats(1)[0])])
    assert started_event.wait(60)
    later = [vlm.reply([(slot, turns)])[0] for slot, turns in enumerate(build_chats(4))]
    assert later[0].cancel()
    release_event.set()
    assert all(isinstance(item.result(60), str) for item in later[1:])
    assert (vlm.get_usage()["batches"], vlm.get_usage()["calls"]) == (2, 4)
    release_event = vlm._scheduler.engine.stop_event
    last = vlm.reply(list(enumerate(build_chats(40))))
    vlm.close()
    vlm.close()
    assert all(item.cancelled() for item in last)


def test_lora_adapter_matches_peft_and_mismatch_is_rejected(model_directories, tmp_path):
    peft = pytest.importorskip("peft", reason="install wayfare[models]")
    model, processor = load_reference(model_directories / "qwen2_5_vl")
    batch = build_chats(4)
    before = generate_reference_texts(model, processor, batch)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["v_proj", "qkv"], init_lora_weights=False))
    model.save_pretrained(tmp_path / "lora")
    adapted = build_config(model_directories / "qwen2_5_vl", adapter=str(tmp_path / "lora"))
    with closing(open_vlm(adapted)) as vlm:
        assert request_replies(vlm, batch) == generate_reference_texts(model, processor, batch) != before
    with pytest.raises(InputError, match="not made for"):
        open_vlm(dataclasses.replace(adapted, model=str(model_directories / "smolvlm")))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=r"^This needs peft.*extra `models`"):
        patch.setitem(sys.modules, "peft", None)
        open_vlm(adapted)
    (tmp_path / "lora/adapter_model.safetensors").rename(tmp_path / "lora/adapter_model.bin")
    with pytest.raises(InputError, match=r"adapter_model\.safetensors"):
        open_vlm(adapted)


def test_invalid_checkpoint_raises_input_error(model_directories, tmp_path):
    from safetensors.torch import load_file, save_file

    with pytest.raises(InputError, match=r"Give `vlm\.model`"):
        open_vlm(build_config(tmp_path))
    with pytest.raises(InputError, match="nowhere"):
        open_vlm(build_config(model_directories / "smolvlm", device="nowhere"))
    with pytest.raises(InputError, match=r"cuda:99, but torch sees \d+ GPUs"):
        open_vlm(build_config(model_directories / "smolvlm", device="cuda:99"))
    with pytest.raises(InputError, match="`geometry` needs"):
        open_vlm(build_config(model_directories / "llava", geometry="explicit"))
    directory = shutil.copytree(model_directories / "smolvlm", tmp_path / "copy")
    save_file(dict(list(load_file(directory / "model.safetensors").items())[1:]), tmp_path / "fewer")
    (tmp_path / "fewer").replace(directory / "model.safetensors")
    with pytest.raises(InputError, match="left random"):
        open_vlm(build_config(directory))
    (directory / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot be loaded"):
        open_vlm(build_config(directory))


@pytest.mark.parametrize("resample", [1, 3], ids=["lanczos", "bicubic"])
@pytest.mark.parametrize("size", [(96, 96), (161, 119), (400, 120)])
def test_tensor_resize_matches_pillow(resample, size):
    pixels = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
    # A trainer resizes within its loss.
    with torch.autocast("cpu", torch.bfloat16):
        resized = resize_image(torch.from_numpy(pixels), size, resample)
    error = np.abs(resized.numpy().astype(int) - resize_image(pixels, size, resample))
    assert error.max() <= 1 and error.mean() < 0.002


@pytest.mark.skipif(not os.environ.get("WAYFARE_TEST_VLM"), reason="set WAYFARE_TEST_VLM to a real model's name")
def test_real_model_replies_match_generate():
    name = os.environ["WAYFARE_TEST_VLM"]
    red, blue = (Picture(np.full((480, 640, 3), color, np.uint8), (384, 384)) for color in [(220, 0, 0), (0, 0, 220)])
    batch = [[Turn("user", [red, "What colour is this?"])], [Turn("user", ["Name the colour of this image: ", blue])]]
    with closing(open_vlm(build_config(name))) as vlm:
        replies = request_replies(vlm, batch)
        longer = [*batch[0], Turn("assistant", replies[0]), Turn("user", "Name a fruit of that colour.")]
        replies += request_replies(vlm, [longer])
        assert vlm.get_usage()["reused_tokens"] > 64
    assert "red" in replies[0].lower() and "blue" in replies[1].lower()
    model, processor = load_reference(name)
    assert replies == generate_reference_texts(model.float(), processor, [*batch, longer])
