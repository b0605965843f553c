"""The private APIs that `parallelize` uses. These tests fail when torch or transformers changes one."""

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from wayfare.train.parallelize import find_transformer_layers, multiply_in_place


def test_multiply_in_place_scales_every_tensor():
    tensors = [torch.ones(2), torch.full((1, 1), 4.0)]
    multiply_in_place(tensors, 0.5)
    assert [tensor.tolist() for tensor in tensors] == [[0.5, 0.5], [[2]]]


def test_find_transformer_layers_returns_the_decoder_layers():
    config = LlamaConfig(vocab_size=4, hidden_size=8, intermediate_size=8, num_hidden_layers=2, num_attention_heads=1)
    model = LlamaForCausalLM(config)
    assert find_transformer_layers(model) == list(model.model.layers)


@pytest.mark.parametrize("hook_type", ["forward_pre", "forward", "state_dict_pre"])
def test_replacing_a_hook_dictionary_disables_its_hooks(hook_type):
    """`ParallelModel.inference` suspends FSDP's hooks this way. test_processes.py covers FSDP itself."""
    module = torch.nn.Identity()
    calls = []
    getattr(module, f"register_{hook_type}_hook")(lambda *_: calls.append(hook_type))
    for _ in range(2):
        module(torch.ones(1))
        module.state_dict()
        setattr(module, f"_{hook_type}_hooks", {})
    assert calls == [hook_type]
