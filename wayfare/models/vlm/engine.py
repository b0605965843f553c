"""The base of in-process vision-language engines, and the fallback that supports any transformers model."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from PIL import Image
from transformers import BatchFeature, PreTrainedModel, ProcessorMixin

from wayfare.errors import EpisodeError, InputError
from wayfare.models.completions import strip_reasoning
from wayfare.models.escaping import SpecialTokenEscaper
from wayfare.models.generation import generate_greedy, get_eos_token_ids
from wayfare.models.resizing import to_numpy
from wayfare.models.scheduler import GenerationEngine
from wayfare.models.vlm.base import mark_truncated
from wayfare.models.vlm.config import VlmConfig
from wayfare.models.vlm.messages import Turn, to_chat_messages

_USAGE_KEYS = (
    "calls",
    "prompt_tokens",
    "reused_tokens",
    "completion_tokens",
    "frames_encoded",
    "batches",
    "out_of_memory",
)


class InferenceEngine[Prepared](GenerationEngine[Sequence[Turn], Prepared, str]):
    """Decodes until one of the checkpoint's EOS tokens. Greedy decoding applies its repetition penalty."""

    def __init__(self, model: PreTrainedModel, processor: ProcessorMixin, config: VlmConfig) -> None:
        super().__init__(config.model)
        self.model = model
        self.processor = processor
        self.config = config
        self.usage.update(dict.fromkeys(_USAGE_KEYS, 0))
        self._eos_token_ids = get_eos_token_ids(model)
        self.rngs: defaultdict[Hashable, np.random.Generator] = defaultdict(lambda: np.random.default_rng(0))
        """The random generator of each key, used if `temperature` > 0."""

    def decode_reply(self, prepared: Prepared, tokens: list[int]) -> str:
        """Update `usage` and return the reply's text. Raises EpisodeError as `mark_truncated` does."""
        self.usage.update(calls=1, completion_tokens=len(tokens))
        answer = strip_reasoning(self.processor.tokenizer.decode(tokens, skip_special_tokens=True))
        return answer if tokens[-1] in self._eos_token_ids else mark_truncated(answer, self.config)

    def check_context_length(self, prompt_length: int) -> None:
        """Raise EpisodeError if `prompt_length` + `max_new_tokens` exceeds the model's context length."""
        context_length = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        if context_length and prompt_length + self.config.max_new_tokens > context_length:
            raise EpisodeError(
                f"{prompt_length} prompt tokens and `max_new_tokens` {self.config.max_new_tokens} do not fit in the "
                f"{context_length}-token context of {self.config.model}. Use fewer or smaller frames, or lower "
                "`max_new_tokens`."
            )


class _ProcessedChat(NamedTuple):
    inputs: BatchFeature
    image_count: int


class TransformersEngine(InferenceEngine[_ProcessedChat]):
    """Runs the model's own processor and `generate` on one chat at a time."""

    def __init__(self, model: PreTrainedModel, processor: ProcessorMixin, config: VlmConfig) -> None:
        super().__init__(model, processor, config)
        if config.temperature:
            raise InputError(
                f"`temperature` must be 0 for {config.model}, which supports only greedy decoding, "
                f"got {config.temperature}."
            )
        self._escape = SpecialTokenEscaper(processor.tokenizer, getattr(processor, "image_token", ""))

    def prepare_chat(self, turns: Sequence[Turn]) -> _ProcessedChat:
        messages = to_chat_messages(
            turns, self._escape, lambda image: {"type": "image", "image": Image.fromarray(to_numpy(image.pixels))}
        )
        outputs = self.processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        inputs = cast(BatchFeature, outputs)
        self.check_context_length(inputs["input_ids"].shape[1])
        return _ProcessedChat(inputs, sum(len(turn.pictures) for turn in turns))

    def generate(self, chats: Sequence[tuple[Hashable, _ProcessedChat]]) -> Iterator[tuple[int, list[int]]]:
        for index, (_, chat) in enumerate(chats):
            prompt_length = chat.inputs["input_ids"].shape[1]
            inputs = chat.inputs.to(self.model.device, self.model.dtype)
            tokens = generate_greedy(self.model, inputs, self.config.max_new_tokens, self.stop_event, num_beams=1)[0]
            if self.stop_event.is_set():
                return
            self.usage.update(prompt_tokens=prompt_length, frames_encoded=chat.image_count)
            reply_start = 0 if self.model.config.is_encoder_decoder else prompt_length
            yield index, tokens[reply_start:].tolist()
