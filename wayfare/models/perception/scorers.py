"""Scores views against goals with an image-text embedding model or a vision-language chat model."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from transformers import AutoConfig, AutoModelForZeroShotImageClassification, AutoProcessor
from transformers.utils import ModelOutput

from wayfare.models.completions import Message
from wayfare.models.escaping import SpecialTokenEscaper
from wayfare.models.loading import load_network, translate_load_errors
from wayfare.models.perception.config import PerceptionConfig
from wayfare.models.vlm.loading import load_processor

_BASELINE_PROMPT = "a photo of a room in a house."
_TEMPERATURE = 0.02
"""Spreads the cosine differences between indoor views over most of [0, 1]."""
_CLASSIFICATION_TEMPERATURE = 0.01
"""Approximately the temperature that CLIP and SigLIP learn in training."""


def open_scorer(config: PerceptionConfig) -> "SimilarityScorer | YesNoScorer":
    """Load a similarity scorer or a yes/no scorer, according to the checkpoint's architecture."""
    with translate_load_errors("scorer", config.scorer):
        model_config = AutoConfig.from_pretrained(config.scorer, trust_remote_code=False)
        is_blip = model_config.model_type == "blip-2"
        if not is_blip and type(model_config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            scorer_class: type[YesNoScorer | SimilarityScorer] = YesNoScorer
            model_class: type = transformers.AutoModelForImageTextToText
            processor = load_processor(config.scorer, "scorer")
        else:
            scorer_class = SimilarityScorer
            processor = AutoProcessor.from_pretrained(config.scorer, trust_remote_code=False)
            model_class = (
                transformers.Blip2ForImageTextRetrieval if is_blip else AutoModelForZeroShotImageClassification
            )
        model = load_network(model_class, config.scorer, config.perception_device)
        if is_blip:
            # With this set, the model drops the leading tokens of each text, which only its processor would prepend.
            model.config.image_token_index = None
        return scorer_class(model, processor)


class SimilarityScorer:
    """SigLIP, CLIP or BLIP-2. Cosine ranges differ between models, so scores are relative to a baseline prompt."""

    def __init__(self, model: transformers.PreTrainedModel, processor: transformers.ProcessorMixin) -> None:
        self._model = model
        self._processor = processor
        self.device = model.device
        self._text_embedding_cache: dict[tuple[str, ...], torch.Tensor] = {}

    def score_images(self, images: Sequence[np.ndarray], goals: Sequence[str]) -> list[float]:
        """Implement the scorer protocol."""
        unique_goals = sorted(set(goals))
        texts = [*(f"a photo of a place with a {goal}." for goal in unique_goals), _BASELINE_PROMPT]
        outputs = self._run_model(images, texts)
        cosines = _compute_cosines(outputs["image_embeds"], outputs["text_embeds"])
        goal_cosines = cosines[range(len(images)), [unique_goals.index(goal) for goal in goals]]
        return torch.sigmoid((goal_cosines - cosines[:, -1]) / _TEMPERATURE).tolist()

    def classify_images(self, images: Sequence[np.ndarray], labels: Sequence[str]) -> np.ndarray:
        """Implement the scorer protocol."""
        texts = tuple(f"a photo of the {label}." for label in labels)
        # Encoding the texts costs more than a few images, so their embeddings are cached.
        outputs = self._run_model(images, texts[:1] if texts in self._text_embedding_cache else texts)
        cosines = _compute_cosines(
            outputs["image_embeds"], self._text_embedding_cache.setdefault(texts, outputs["text_embeds"])
        )
        return (cosines / _CLASSIFICATION_TEMPERATURE).softmax(1).cpu().numpy()

    def _run_model(self, images: Sequence[np.ndarray], texts: Sequence[str]) -> ModelOutput:
        # SigLIP reads its last token, and was trained with this much padding.
        length = min(getattr(self._model.config.text_config, "max_position_embeddings", 64), 64)
        options = {"padding": "max_length", "max_length": length, "truncation": True, "return_tensors": "pt"}
        inputs = {
            **self._processor.image_processor(list(images), return_tensors="pt").to(self._model.device),
            **self._processor.tokenizer(list(texts), return_token_type_ids=False, **options).to(self.device),
        }
        with torch.inference_mode():
            return self._model(**inputs)


def _compute_cosines(images: torch.Tensor, texts: torch.Tensor) -> torch.Tensor:
    """Return [images, texts]. BLIP-2 has several embeddings per image, and the maximum is used."""
    return (images @ texts.T).float().reshape(len(images), -1, len(texts)).amax(1)


class YesNoScorer:
    """Scores with a chat model's probability of starting its answer with yes rather than no."""

    def __init__(self, model: transformers.PreTrainedModel, processor: transformers.ProcessorMixin) -> None:
        self._model = model
        self._processor = processor
        self.device = model.device
        processor.tokenizer.padding_side = "left"
        self._escape = SpecialTokenEscaper(processor.tokenizer, getattr(processor, "image_token", ""))
        self._answer_token_ids = [
            sorted({processor.tokenizer.encode(form, add_special_tokens=False)[0] for form in forms})
            for forms in (("Yes", " Yes", "yes", " yes"), ("No", " No", "no", " no"))
        ]

    def score_images(self, images: Sequence[np.ndarray], goals: Sequence[str]) -> list[float]:
        """Implement the scorer protocol."""
        questions = [f"Is this a likely place to find a {goal}? Answer yes or no." for goal in goals]
        return torch.sigmoid(self._compute_log_odds(images, questions)).tolist()

    def classify_images(self, images: Sequence[np.ndarray], labels: Sequence[str]) -> np.ndarray:
        """Implement the scorer protocol."""
        questions = [f"Is this the {label}? Answer yes or no." for label in labels]
        log_odds = torch.stack([self._compute_log_odds([image] * len(labels), questions) for image in images])
        return log_odds.float().softmax(1).cpu().numpy()

    def _compute_log_odds(self, images: Sequence[np.ndarray], questions: Sequence[str]) -> torch.Tensor:
        contents = ([{"type": "image"}, {"type": "text", "text": self._escape(question)}] for question in questions)
        chats: list[list[Message]] = [[{"role": "user", "content": content}] for content in contents]
        prompts = self._processor.apply_chat_template(chats, add_generation_prompt=True)
        inputs = self._processor(text=prompts, images=[[image] for image in images], padding=True, return_tensors="pt")
        with torch.inference_mode():
            logits = self._model(**inputs.to(self._model.device), logits_to_keep=1).logits[:, -1]
        yes, no = (logits[:, tokens].logsumexp(1) for tokens in self._answer_token_ids)
        return yes - no
