"""A text chat model run in this process with transformers."""

import asyncio
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from wayfare.errors import InputError
from wayfare.models.chat.config import ChatConfig
from wayfare.models.completions import ChatCompletion, Message
from wayfare.models.escaping import SpecialTokenEscaper
from wayfare.models.generation import generate_greedy, get_eos_token_ids
from wayfare.models.loading import load_network, translate_load_errors
from wayfare.models.model_files import expand_model_name, fingerprint_model
from wayfare.models.scheduler import BackgroundScheduler, GenerationEngine
from wayfare.utils.terminal import escape_text

_BATCH_SIZE = 32


class TextEngine(GenerationEngine[Sequence[Message], list[int], ChatCompletion]):
    """Greedy decoding of left-padded batches with a causal language model."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, config: ChatConfig) -> None:
        super().__init__(config.model)
        self._model = model
        self._tokenizer = tokenizer
        self._max_tokens = config.max_tokens
        self._escape = SpecialTokenEscaper(tokenizer)
        self._eos_token_ids = get_eos_token_ids(model)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def prepare_chat(self, messages: Sequence[Message]) -> list[int]:
        text = self._tokenizer.apply_chat_template(
            [message | {"content": self._escape(message["content"])} for message in messages],
            add_generation_prompt=True,
            tokenize=False,
            enable_thinking=False,
        )
        return self._tokenizer.encode(str(text), add_special_tokens=False)

    def generate(self, chats: Sequence[tuple[Hashable, list[int]]]) -> Iterator[tuple[int, list[int]]]:
        inputs = self._tokenizer.pad({"input_ids": [token_ids for _, token_ids in chats]}, return_tensors="pt")
        sequences = generate_greedy(
            self._model,
            inputs.to(self._model.device),
            self._max_tokens,
            self.stop_event,
            pad_token_id=self._tokenizer.pad_token_id,
        )
        if not self.stop_event.is_set():
            yield from enumerate(sequences[:, inputs["input_ids"].shape[1] :].tolist())

    def decode_reply(self, prompt_ids: list[int], tokens: list[int]) -> ChatCompletion:
        return ChatCompletion(
            escape_text(str(self._tokenizer.decode(tokens, skip_special_tokens=True))),
            prompt_tokens=len(prompt_ids),
            completion_tokens=len(tokens) - tokens.count(self._tokenizer.pad_token_id),
            is_truncated=self._eos_token_ids.isdisjoint(tokens),
        )


class LocalChatModel:
    """The chat backend for `ChatConfig.local`: a `TextEngine` on a background scheduler."""

    def __init__(self, config: ChatConfig) -> None:
        config = replace(config, model=expand_model_name(config.model))
        with translate_load_errors("model", config.model):
            tokenizer = AutoTokenizer.from_pretrained(config.model, padding_side="left", trust_remote_code=False)
            model = load_network(AutoModelForCausalLM, config.model, config.device, "auto")
        self._model_name = config.model
        self._has_chat_template = bool(tokenizer.chat_template)
        self.fingerprint = fingerprint_model("model", config.model)
        revision = self.fingerprint.get("model revision")
        self.identity = {"model": config.model, "revision": revision, "max_tokens": config.max_tokens}
        self.cache_scope = "local"
        self._scheduler = BackgroundScheduler(TextEngine(model, tokenizer, config), _BATCH_SIZE)

    async def check_connection(self) -> None:
        """Raise InputError if the model has no chat template."""
        if not self._has_chat_template:
            raise InputError(f"Model {self._model_name} has no chat template. Use an instruction-tuned model.")

    async def request_completion(self, messages: Sequence[Message]) -> ChatCompletion:
        """Return a completion. A template or generation error is reported in its `problem`."""
        (future,) = self._scheduler.submit([(None, messages)])
        try:
            return await asyncio.wrap_future(future)
        except Exception as error:
            return ChatCompletion("", 0, 0, escape_text(f"failed: {error}"))

    async def close(self) -> None:
        """Stop generation at the next token, and release the model."""
        self._scheduler.close()
