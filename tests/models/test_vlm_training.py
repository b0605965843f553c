"""Opening, scoring, sampling and saving a model for training, against transformers' own forward pass."""

from contextlib import closing

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="install wayfare[models]")
pytest.importorskip("transformers", reason="install wayfare[models]")

from models import tiny_vlms as tiny  # noqa: E402
from models.one_thread import one_thread  # noqa: E402, F401

from wayfare.errors import InputError  # noqa: E402
from wayfare.models.lora import LoraConfig  # noqa: E402
from wayfare.models.vlm import Picture, Turn, VlmConfig, open_vlm  # noqa: E402
from wayfare.models.vlm.loading import load_processor  # noqa: E402
from wayfare.models.vlm.random_init import ScratchConfig  # noqa: E402
from wayfare.models.vlm.sampling import sample  # noqa: E402
from wayfare.models.vlm.scoring import compute_log_probs  # noqa: E402
from wayfare.models.vlm.tokenization import Embedder  # noqa: E402
from wayfare.models.vlm.trainable import ModelConfig, TrainableVlm  # noqa: E402

SIZES = ScratchConfig(width=32, layers=2, heads=2, vision_width=16, vision_layers=1)
TEXTS = ["Which colour is it? Walk on and turn left.", "red", "blue", "←←←"]


def build_chats(seed=0):
    """Some begin alike, to the middle of a turn or to its end. One is repeated, and one begins another."""
    rng = np.random.default_rng(seed)
    a, b, c = (Picture(tiny.build_frame(rng), (56, 56), rng.normal(size=3)) for _ in range(3))
    rules = "Find the door, and then wait by it. "
    first = [Turn("user", [rules, a]), Turn("assistant", "Which door?")]
    longer = [*first, Turn("user", ["The red one.", b]), Turn("assistant", "12 34")]
    other = [Turn("user", [rules, a, c, "Now."]), Turn("assistant", "←←")]
    alone = [[Turn("user", text), Turn("assistant", "<|im_end|>")] for text in ("Hi.", "Oh")]
    return [longer, first, first, other, *alone, [Turn("user", [c]), Turn("assistant", "")]]


def test_recurrent_model_scores_each_reply_after_its_generation_prompt():
    model, processor = tiny.build_model(tiny.qwen3_5)
    embedder = Embedder(*tiny.build_model(tiny.qwen3_5))
    examples = [embedder.example(turns) for turns in build_chats()]
    log_probs, token_mask = compute_log_probs(embedder, examples)
    for turns, example, row, row_mask in zip(build_chats(), examples, log_probs, token_mask, strict=True):
        expected_text = "".join(f"{turn.parts[0]}<|im_end|>" for turn in turns if turn.role == "assistant")
        assert processor.tokenizer.decode(example.prompt.ids[example.target_indices]) == expected_text
        first_reply = [turn.role for turn in turns].index("assistant")
        prompt_ids = tiny.build_reference_inputs(processor, turns[:first_reply])["input_ids"][0]
        assert example.prompt.ids[: example.target_indices[0]].tolist() == prompt_ids.tolist()
        ids = torch.as_tensor(example.prompt.ids)[None]
        inputs = dict(tiny.build_reference_inputs(processor, turns))
        inputs |= {"input_ids": ids, "attention_mask": torch.ones_like(ids), "mm_token_type_ids": (ids == 5).int()}
        expected = model(**inputs).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
        torch.testing.assert_close(row[row_mask], expected[example.target_indices - 1, 0], atol=2e-3, rtol=0)
    log_probs.sum().backward()
    gradients = [weight.grad for name, weight in embedder.model.named_parameters() if "linear_attn" in name]
    assert gradients and all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


@pytest.mark.parametrize("family", [tiny.qwen2_5_vl, tiny.qwen3_vl, tiny.smolvlm])
def test_packed_log_probs_match_reference_on_assistant_turns(family):
    (model, processor) = tiny.build_model(family)
    embedder = Embedder(*tiny.build_model(family))
    processor.image_processor.do_image_splitting = False
    examples = [embedder.example(turns) for turns in build_chats()]
    read = []
    embedder.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append((ids[0] > 0).sum()))
    target_log_probs, token_mask = compute_log_probs(embedder, examples)
    assert read[0] < 0.7 * sum(len(item.prompt.ids) for item in examples)
    for turns, example, row, row_mask in zip(build_chats(), examples, target_log_probs, token_mask, strict=True):
        expected_text = "".join(f"{turn.parts[0]}<|im_end|>" for turn in turns if turn.role == "assistant")
        assert processor.tokenizer.decode(example.prompt.ids[example.target_indices]) == expected_text
        if turns[-1].parts == ("<|im_end|>",):
            assert row_mask.sum() == len("<|im_end|>") + 1
            continue
        inputs = tiny.build_reference_inputs(processor, turns)
        expected = model(**inputs).logits[0, :-1].log_softmax(-1).gather(1, inputs["input_ids"][0, 1:, None])
        torch.testing.assert_close(row[row_mask], expected[example.target_indices - 1, 0], atol=2e-3, rtol=0)
    assert not target_log_probs[~token_mask].any()
    with pytest.raises(InputError, match="at least one assistant turn"):
        embedder.example(build_chats()[0][:1])


def test_samples_follow_log_probs_and_are_independent_of_batch():
    embedder = Embedder(*tiny.build_model(tiny.qwen2_5_vl))
    prompts = [embedder.tokenize(turns[:1]) for turns in build_chats()[2:5]]
    options = {"count": 3, "temperature": 0.8, "max_new_tokens": 4}
    together = sample(embedder, prompts, [5, 6, 7], **options)
    assert together[1:2] == sample(embedder, prompts[1:2], [6], **options)
    assert len({tuple(reply) for reply in together[1]}) == 3
    greedy = sample(embedder, prompts, count=2, temperature=0, max_new_tokens=4)
    assert (
        greedy[0] == [tiny.generate_reference_tokens(*tiny.build_model(tiny.qwen2_5_vl), build_chats()[2][:1], 4)] * 2
    )

    with torch.no_grad():
        every = [prompts[2].answered([token]) for token in range(tiny.TEXT_CONFIG["vocab_size"])]
        probs = compute_log_probs(embedder, every, temperature=0.8)[0][:, 0].exp().numpy()
    likeliest = np.argsort(-probs)
    nucleus = likeliest[: np.searchsorted(probs[likeliest].cumsum(), 0.5) + 1]
    (samples,) = sample(embedder, prompts[2:], [0], count=2000, temperature=0.8, top_p=0.5, max_new_tokens=1)
    frequencies = np.bincount(np.ravel(samples), minlength=len(probs)) / 2000
    assert set(frequencies.nonzero()[0]) == set(nucleus) and len(nucleus) > 1
    np.testing.assert_allclose(frequencies[nucleus], probs[nucleus] / probs[nucleus].sum(), atol=0.035)


def build_color_chats(*replies):
    pictures = [Picture(np.full((32, 32, 3), item, np.uint8), pose=(0, 0, 0)) for item in [(220, 0, 0), (0, 0, 220)]]
    return [
        [Turn("user", ["Which colour is it?", picture]), Turn("assistant", reply)]
        for picture, reply in zip(pictures, replies, strict=True)
    ]


def train_on_chats(vlm, chats, steps=40):
    optimizer = torch.optim.Adam([item for item in vlm.parameters() if item.requires_grad], 1e-2)
    examples = [vlm.embedder.example(turns) for turns in chats]
    for _ in range(steps):
        optimizer.zero_grad()
        (-vlm(examples)[0].sum()).backward()
        optimizer.step()


def generate_replies(directory):
    with closing(
        open_vlm(VlmConfig(model=str(directory), device="cpu", max_new_tokens=4, on_truncation="continue"))
    ) as vlm:
        return [
            item.result(60)
            for item in vlm.reply([(index, turns[:1]) for index, turns in enumerate(build_color_chats("", ""))])
        ]


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    torch.manual_seed(0)
    vlm = TrainableVlm(ModelConfig(name="scratch", scratch=SIZES, geometry="explicit"), TEXTS)
    train_on_chats(vlm, build_color_chats("red", "blue"))
    vlm.save(directory := tmp_path_factory.mktemp("taught"))
    return directory


def test_scratch_model_learns_and_reloads_with_its_tokenizer(trained_directory):
    assert generate_replies(trained_directory) == ["red", "blue"]
    tokenizer = load_processor(str(trained_directory)).tokenizer
    unseen = "Ünknown  wörds\n42 ↑."
    assert len(tokenizer(" Walk on and turn left.←←←42")["input_ids"]) == 9
    assert tokenizer.decode(tokenizer(unseen)["input_ids"]) == unseen


def test_lora_trains_saves_and_resumes_only_the_adapter(trained_directory, tmp_path):
    pytest.importorskip("peft", reason="install wayfare[models]")
    settings = {"lora": LoraConfig(rank=4), "frozen": ("tower",), "base_dtype": "float32"}
    torch.manual_seed(0)
    vlm = TrainableVlm(ModelConfig(name=str(trained_directory), **settings))
    trainable_names = {name for name, item in vlm.named_parameters() if item.requires_grad}
    assert all("lora_" in name or name.startswith("geometry") for name in trainable_names)
    assert vlm.vision_parameter_names and not trainable_names & vlm.vision_parameter_names
    reference = vlm.create_frozen_copy()
    examples = [vlm.embedder.example(turns) for turns in build_color_chats("red", "blue")]
    before = vlm(examples)[0]
    train_on_chats(vlm, build_color_chats("blue", "red"))
    torch.testing.assert_close(reference(examples)[0], before)
    assert reference.model.lm_head.weight is vlm.model.lm_head.weight
    vlm.save(tmp_path)
    assert not (tmp_path / "model.safetensors").exists() and generate_replies(tmp_path) == ["blue", "red"]
    for further in (ModelConfig(name=str(tmp_path), **settings), ModelConfig(name=str(tmp_path))):
        torch.testing.assert_close(TrainableVlm(further)(examples)[0], vlm(examples)[0], atol=1e-3, rtol=0)
    with pytest.raises(InputError, match="`rank` 4"):
        TrainableVlm(ModelConfig(name=str(tmp_path), lora=LoraConfig(rank=8)))
