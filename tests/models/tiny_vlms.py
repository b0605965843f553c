"""Randomly initialised vision-language models, with tokenizers and processors built in code."""

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from wayfare.models.vlm import Picture
from wayfare.models.vlm.loading import strip_video_processor

SPECIAL_TOKENS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"),
    *("<|video_pad|>", "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"),
]


def build_tokenizer():
    """One token a byte."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate([*SPECIAL_TOKENS, *alphabet])}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL_TOKENS)
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<|endoftext|>")


def template(image):
    return (
        "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
        "{{ part.text if part.type == 'text' else '" + image + "' }}{% endfor %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


# Large weights, so that a wrong position or feature changes the reply.
TEXT_CONFIG = {
    "vocab_size": 256 + len(SPECIAL_TOKENS),
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 8192,
    "initializer_range": 0.3,
    "bos_token_id": None,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_QWEN_IDS = {"vision_start_token_id": 3, "vision_end_token_id": 4, "image_token_id": 5, "video_token_id": 6}
_QWEN_VISION = {"hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32, "depth": 2}
_QWEN_TEMPLATE = template("<|vision_start|><|image_pad|><|vision_end|>")
_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}}
_VISION = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def qwen2_5_vl(
    text=TEXT_CONFIG | _ROPE, vision=_QWEN_VISION | {"fullatt_block_indexes": [1], "initializer_range": 0.3}
):
    config = hf.Qwen2_5_VLConfig(text_config=text, vision_config=vision, **_QWEN_IDS)
    images = hf.Qwen2VLImageProcessorPil()
    return config, strip_video_processor(hf.Qwen2_5_VLProcessor)(
        images, build_tokenizer(), chat_template=_QWEN_TEMPLATE
    )


def qwen3_vl():
    vision = _QWEN_VISION | {
        "deepstack_visual_indexes": [0, 1],
        "num_position_embeddings": 16,
        "initializer_range": 0.3,
    }
    config = hf.Qwen3VLConfig(text_config=TEXT_CONFIG | _ROPE | {"head_dim": 16}, vision_config=vision, **_QWEN_IDS)
    images = hf.Qwen2VLImageProcessorPil(patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    return config, strip_video_processor(hf.Qwen3VLProcessor)(images, build_tokenizer(), chat_template=_QWEN_TEMPLATE)


# As in Qwen3.5, only the last reply keeps its reasoning block, and reasoning is on by default.
_QWEN3_5_TEMPLATE = _QWEN_TEMPLATE.replace(
    "{% for part", "{{ '<think>\\n\\n</think>\\n\\n' if loop.last and turn.role == 'assistant' }}{% for part"
).replace(
    "assistant\n{% endif %}",
    "assistant\n<think>\n{{ '\\n</think>\\n\\n' if enable_thinking is defined and not enable_thinking }}{% endif %}",
)
_QWEN3_5_TEXT = TEXT_CONFIG | {
    "head_dim": 16,
    "rope_parameters": _ROPE["rope_parameters"] | {"partial_rotary_factor": 1.0},
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 12,
}


def qwen3_5(text=_QWEN3_5_TEXT, vision=_QWEN_VISION | {"num_position_embeddings": 16, "initializer_range": 0.3}):
    config = hf.Qwen3_5Config(text_config=text, vision_config=vision, **_QWEN_IDS)
    images = hf.Qwen2VLImageProcessorPil(patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    return config, strip_video_processor(hf.Qwen3VLProcessor)(
        images, build_tokenizer(), chat_template=_QWEN3_5_TEMPLATE
    )


def smolvlm():
    vision = _VISION | {"image_size": 32, "patch_size": 4, "initializer_range": 0.3}
    config = hf.Idefics3Config(
        text_config=TEXT_CONFIG, vision_config=vision, scale_factor=2, image_token_id=7, pad_token_id=0
    )
    images = hf.Idefics3ImageProcessorPil(size={"longest_edge": 128}, max_image_size={"longest_edge": 32})
    return config, hf.Idefics3Processor(images, build_tokenizer(), image_seq_len=16, chat_template=template("<image>"))


def llava():
    vision = _VISION | {"model_type": "clip_vision_model", "image_size": 32, "patch_size": 8}
    config = hf.LlavaConfig(text_config=TEXT_CONFIG, vision_config=vision, image_token_index=7, vision_feature_layer=-1)
    images = hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    return config, hf.LlavaProcessor(
        images, build_tokenizer(), 8, "default", template("<image>"), num_additional_image_tokens=1
    )


def build_model(family, seed=0):
    """Return a model and its processor."""
    config, processor = family()
    torch.manual_seed(seed)
    model = hf.AutoModelForImageTextToText.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            # At its initial decay rate, a recurrent state would forget its prefix, and with it any error.
            parameter.data.fill_(-5)
    return model, processor


def build_frame(rng, width=64, height=48):
    """Blocks of colour, which survive resizing."""
    return np.array(Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((width, height), 0))


def build_reference_inputs(processor, turns):
    """What the model's own processor makes of a chat."""

    def content(part):
        if isinstance(part, Picture):
            return {"type": "image", "image": Image.fromarray(np.asarray(torch.as_tensor(part.pixels).cpu()))}
        return {"type": "text", "text": part}

    messages = [{"role": turn.role, "content": [content(part) for part in turn.parts]} for turn in turns]
    options = {"enable_thinking": False} if "enable_thinking" in processor.chat_template else {}
    return processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt", **options
    )


def generate_reference_tokens(model, processor, turns, max_new_tokens):
    """The reply of plain `generate` to one chat, with every frame encoded afresh."""
    inputs = build_reference_inputs(processor, turns).to(model.device, model.dtype)
    tokens = model.generate(**inputs, max_new_tokens=max_new_tokens, do_sample=False)
    return tokens[0, inputs["input_ids"].shape[1] :].tolist()
