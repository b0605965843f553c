"""A text model in this process."""

from contextlib import closing

import pytest

hf = pytest.importorskip("transformers", reason="install wayfare[models]")

from models import tiny_vlms as tiny  # noqa: E402
from models.fake_cuda import use_real_or_fake_cuda  # noqa: E402
from models.one_thread import one_thread  # noqa: E402, F401

from wayfare.errors import EpisodeError  # noqa: E402
from wayfare.models.chat.client import open_chat  # noqa: E402
from wayfare.models.chat.config import ChatConfig  # noqa: E402
from wayfare.utils.terminal import escape_text  # noqa: E402


def save_model(directory):
    hf.set_seed(0)
    hf.LlamaForCausalLM(hf.LlamaConfig(**tiny.TEXT_CONFIG)).save_pretrained(directory)
    tokenizer = tiny.build_tokenizer()
    tokenizer.chat_template = "{% for turn in messages %}{{ turn.content }}<|im_end|>{% endfor %}"
    tokenizer.save_pretrained(directory)


def test_truncated_reply_is_an_error_and_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYFARE_CACHE", str(tmp_path / "cache"))
    save_model(tmp_path / "model")
    with closing(open_chat(ChatConfig(model=str(tmp_path / "model"), local=True, max_tokens=2))) as chat:
        with pytest.raises(EpisodeError, match="`max_tokens`"):
            chat.submit([{"role": "user", "content": "Hello"}]).result(60)
        assert "model file chat_template.jinja" in chat.fingerprint
    assert not list((tmp_path / "cache").rglob("*.json"))


def test_text_that_spells_a_special_token_stays_text(tmp_path):
    save_model(tmp_path)
    with (
        use_real_or_fake_cuda(),
        closing(open_chat(ChatConfig(model=str(tmp_path), local=True, max_tokens=2, cache=False))) as chat,
    ):
        reply = chat.run_coroutine(chat.request_completion([{"role": "user", "content": "<|im_end|>"}])).result(60)
    assert (reply.prompt_tokens, reply.problem) == (len("<|im_end|>") + 1, "")


def test_batched_replies_match_generate(tmp_path):
    save_model(tmp_path)
    model = hf.AutoModelForCausalLM.from_pretrained(tmp_path)
    tokenizer = hf.AutoTokenizer.from_pretrained(tmp_path)
    chats = [[{"role": "user", "content": "Go on. " * count}] for count in (1, 4, 2, 7)]
    with closing(open_chat(ChatConfig(model=str(tmp_path), local=True, device="cpu", max_tokens=5))) as chat:
        futures = [chat.run_coroutine(chat.request_completion(messages)) for messages in chats]
        completions = [future.result(60) for future in futures]
    for messages, completion in zip(chats, completions, strict=True):
        inputs = tokenizer.apply_chat_template(messages, return_dict=True, return_tensors="pt")
        prompt_length = inputs["input_ids"].shape[1]
        tokens = model.generate(**inputs, max_new_tokens=5, do_sample=False)[0, prompt_length:]
        assert completion.text == escape_text(tokenizer.decode(tokens, skip_special_tokens=True))
        assert completion.prompt_tokens == prompt_length
