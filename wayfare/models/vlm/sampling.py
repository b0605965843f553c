"""Samples replies. Each has its own random generator, so it does not depend on the rest of its batch."""

from collections.abc import Sequence

import numpy as np
import torch

from wayfare.models.modes import use_eval_mode
from wayfare.models.vlm.batched_engine import BatchedEngine
from wayfare.models.vlm.config import VlmConfig
from wayfare.models.vlm.tokenization import Embedder, Prompt


def sample(
    embedder: Embedder,
    prompts: Sequence[Prompt],
    seeds: Sequence[int] | None = None,
    *,
    count: int = 1,
    temperature: float = 1.0,
    top_p: float = 1.0,
    max_new_tokens: int = 128,
) -> list[list[list[int]]]:
    """Sample replies in one batch, prefilling each prompt once.

    Args:
        embedder: The model and its processor.
        prompts: Results of `embedder.tokenize`.
        seeds: One seed per prompt. By default they come from torch's global generator.
        count: The number of replies per prompt.
        temperature: The sampling temperature. 0 is greedy.
        top_p: The nucleus sampling threshold, in (0, 1].
        max_new_tokens: The token limit of a reply.

    Returns:
        Token ids indexed by [prompt][reply]. A reply ends with an EOS token unless it was truncated.

    Raises:
        InputError: `temperature`, `top_p` or `max_new_tokens` is out of range.
    """
    config = VlmConfig(temperature=temperature, top_p=top_p, max_new_tokens=max_new_tokens, cache_gb=0)
    seeds = torch.randint(2**62, (len(prompts),)).tolist() if seeds is None else seeds
    engine = BatchedEngine(embedder, config)
    chats = [((index, sample_index), prompt) for index, prompt in enumerate(prompts) for sample_index in range(count)]
    for (index, sample_index), _ in chats:
        engine.rngs[index, sample_index] = np.random.default_rng([seeds[index], sample_index])
    # In training mode, gradient checkpointing disables the KV cache.
    with use_eval_mode(embedder.model):
        replies = dict(engine.generate(chats))
    return [[replies[index * count + sample_index] for sample_index in range(count)] for index in range(len(prompts))]
