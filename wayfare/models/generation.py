"""Typed access to transformers' generation API, which `PreTrainedModel` does not declare."""

import threading
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
import torch
from transformers import PreTrainedModel, StoppingCriteriaList


def get_eos_token_ids(model: PreTrainedModel) -> set[int]:
    """Return the ids of the tokens that end a reply."""
    return set(np.ravel(np.array(model.generation_config.eos_token_id)).tolist())


def generate_greedy(
    model: PreTrainedModel,
    inputs: Mapping[str, torch.Tensor],
    max_new_tokens: int,
    stop_event: threading.Event,
    **options: object,
) -> torch.Tensor:
    """Return `model.generate`'s sequences, [batch, length]. Generation stops early once `stop_event` is set."""
    generate = cast(Callable[..., torch.Tensor], model.generate)
    stopping_criteria = StoppingCriteriaList([lambda *_, **__: stop_event.is_set()])
    return generate(
        **inputs, max_new_tokens=max_new_tokens, do_sample=False, stopping_criteria=stopping_criteria, **options
    )


def get_embedding_size(model: PreTrainedModel) -> int:
    """Return the size of the model's input embeddings."""
    return cast(torch.nn.Embedding, model.get_input_embeddings()).embedding_dim
