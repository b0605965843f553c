"""Boxes from a transformers detector, and masks for them from SAM 2."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from transformers import AutoConfig, AutoProcessor

from wayfare.models.loading import load_network, translate_load_errors
from wayfare.models.perception.config import Detection, DetectionBox, PerceptionConfig
from wayfare.models.resizing import normalize_imagenet

ScoredBoxes = tuple[np.ndarray, np.ndarray]
"""[N, 4] left, top, right and bottom in pixels, and [N] scores."""

_MAX_BOXES = 5
_MAX_NAMES_PER_PROMPT = 48
"""Grounding DINO's prompt is limited to 256 tokens."""
_TOKENIZER_OPTIONS = {"padding": "max_length", "max_length": 16, "truncation": True}
_MASK_SIZE = 256
_COCO_NAMES = {
    "sofa": "couch", "plant": "potted plant", "table": "dining table", "tv monitor": "tv", "monitor": "tv",
    "seating": "bench", "stove": "oven", "ball": "sports ball", "fridge": "refrigerator",
}  # fmt: skip
_TIMM_RESNET_KEY_MAP = {
    r"model\.backbone\.conv_encoder\.model\.conv1": "model.backbone.model.embedder.embedder.convolution",
    r"model\.backbone\.conv_encoder\.model\.bn1": "model.backbone.model.embedder.embedder.normalization",
} | {
    rf"model\.backbone\.conv_encoder\.model\.layer{stage + 1}\.(\d+)\.{timm_key}": (
        rf"model.backbone.model.encoder.stages.{stage}.layers.\1.{transformers_key}"
    )
    for stage in range(4)
    for timm_key, transformers_key in {
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
        **{f"conv{index + 1}": f"layer.{index}.convolution" for index in range(3)},
        **{f"bn{index + 1}": f"layer.{index}.normalization" for index in range(3)},
    }.items()
}
"""timm's names for ResNet-50's weights, and transformers' own. With these DETR needs neither timm nor torchvision."""


class OpenVocabularyDetector:
    """An open-vocabulary detector, such as Grounding DINO or OWLv2."""

    def __init__(self, config: PerceptionConfig) -> None:
        self._processor = AutoProcessor.from_pretrained(config.detector, trust_remote_code=False)
        model_class = transformers.AutoModelForZeroShotObjectDetection
        self._model = load_network(model_class, config.detector, config.perception_device)
        self._threshold = 0.4 if config.detection_threshold is None else config.detection_threshold
        self.device = self._model.device

    def detect_boxes(self, images: Sequence[np.ndarray], names: Sequence[str]) -> list[ScoredBoxes]:
        """Detect `names[i]` in each `images[i]`."""
        texts = [[name] for name in names]
        inputs = self._processor(images=list(images), text=texts, return_tensors="pt", **_TOKENIZER_OPTIONS)
        outputs = self._model(**inputs.to(self._model.device))
        results = self._processor.post_process_grounded_object_detection(
            outputs, threshold=self._threshold, target_sizes=[image.shape[:2] for image in images]
        )
        return [(result["boxes"].cpu().numpy(), result["scores"].cpu().numpy()) for result in results]

    def detect_all_names(self, images: Sequence[np.ndarray], names: Sequence[str]) -> list[list[DetectionBox]]:
        """Detect all `names` in every image."""
        boxes: list[list[DetectionBox]] = [[] for _ in images]
        for start in range(0, len(names), _MAX_NAMES_PER_PROMPT):
            name_batch = names[start : start + _MAX_NAMES_PER_PROMPT]
            texts = [[name.replace(".", " ") for name in name_batch]] * len(images)
            inputs = self._processor(
                images=list(images), text=texts, padding=True, truncation=True, return_tensors="pt"
            )
            outputs = self._model(**inputs.to(self.device))
            sizes = [image.shape[:2] for image in images]
            # With no threshold, the boxes stay aligned with the logits.
            results = self._processor.post_process_grounded_object_detection(outputs, threshold=-1, target_sizes=sizes)
            scores, labels = self._pool_name_scores(
                outputs.logits.float().sigmoid(), inputs["input_ids"][0], len(name_batch)
            ).max(2)
            for index, result in enumerate(results):
                selected = scores[index] > self._threshold
                boxes[index] += _build_boxes(
                    images[index],
                    [name_batch[label] for label in labels[index, selected].tolist()],
                    scores[index, selected],
                    result["boxes"][selected],
                )
        return boxes

    def _pool_name_scores(self, probs: torch.Tensor, tokens: torch.Tensor, count: int) -> torch.Tensor:
        """Return scores [images, boxes, names]. Grounding DINO scores the tokens of one period-separated prompt."""
        if "grounding-dino" not in self._model.config.model_type:
            return probs
        tokenizer = self._processor.tokenizer
        is_period = tokens == tokenizer.convert_tokens_to_ids(".")
        is_word = ~is_period & (tokens != tokenizer.cls_token_id)
        name_token_mask = (is_period.cumsum(0)[:, None] == torch.arange(count, device=self.device)) & is_word[:, None]
        # The mean over a name's tokens prevents a plain table from matching "pool table".
        return (probs[..., : len(tokens), None] * name_token_mask).sum(2) / name_token_mask.sum(0).clamp(min=1)


class FixedClassDetector:
    """A closed-set detector, such as DETR. A name that matches none of its classes is never detected."""

    def __init__(self, config: PerceptionConfig, model_config: transformers.PreTrainedConfig) -> None:
        options: dict[str, Any] = {}
        if model_config.model_type == "detr" and getattr(model_config.backbone_config, "backbone", "") == "resnet50":
            model_config.backbone_config = transformers.ResNetConfig.from_dict({"out_indices": [1, 2, 3, 4]})
            options = {"config": model_config, "key_mapping": _TIMM_RESNET_KEY_MAP}
        self._processor = AutoProcessor.from_pretrained(config.detector, trust_remote_code=False)
        model_class = transformers.AutoModelForObjectDetection
        self._model = load_network(model_class, config.detector, config.perception_device, **options)
        self._threshold = 0.8 if config.detection_threshold is None else config.detection_threshold
        self._class_ids = {name.lower(): int(class_id) for class_id, name in (model_config.id2label or {}).items()}
        self.device = self._model.device

    def detect_boxes(self, images: Sequence[np.ndarray], names: Sequence[str]) -> list[ScoredBoxes]:
        """Detect `names[i]` in each `images[i]`."""
        results = self._run_detector(images)
        masks = [result["labels"] == self._get_class_id(name) for result, name in zip(results, names, strict=True)]
        return [
            (result["boxes"][mask].cpu().numpy(), result["scores"][mask].cpu().numpy())
            for result, mask in zip(results, masks, strict=True)
        ]

    def detect_all_names(self, images: Sequence[np.ndarray], names: Sequence[str]) -> list[list[DetectionBox]]:
        """Detect all `names` in every image. A compound name does not fall back to its last word."""
        name_by_class_id = {
            self._class_ids.get(name, self._class_ids.get(_COCO_NAMES.get(name, ""))): name for name in names
        }
        boxes = []
        for image, result in zip(images, self._run_detector(images), strict=True):
            labels = result["labels"].tolist()
            selected = [index for index, label in enumerate(labels) if label in name_by_class_id]
            boxes.append(
                _build_boxes(
                    image,
                    [name_by_class_id[labels[index]] for index in selected],
                    result["scores"][selected],
                    result["boxes"][selected],
                )
            )
        return boxes

    def _run_detector(self, images: Sequence[np.ndarray]) -> list[dict[str, torch.Tensor]]:
        inputs = self._processor(images=list(images), return_tensors="pt")
        return self._processor.post_process_object_detection(
            self._model(**inputs.to(self.device)),
            threshold=self._threshold,
            target_sizes=[image.shape[:2] for image in images],
        )

    def _get_class_id(self, name: str) -> int:
        for candidate in (name, _COCO_NAMES.get(name), name.rpartition(" ")[2]):
            if candidate in self._class_ids:
                return self._class_ids[candidate]
        _warn_unknown_class(name)
        return -1


def load_box_detector(config: PerceptionConfig) -> OpenVocabularyDetector | FixedClassDetector:
    """Load an open-vocabulary or closed-set detector, according to the checkpoint's architecture."""
    with translate_load_errors("detector", config.detector):
        model_config = AutoConfig.from_pretrained(config.detector, trust_remote_code=False)
        is_open_vocabulary = type(model_config) in transformers.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING
        return OpenVocabularyDetector(config) if is_open_vocabulary else FixedClassDetector(config, model_config)


def _build_boxes(
    image: np.ndarray, names: Sequence[str], scores: torch.Tensor, pixels: torch.Tensor
) -> list[DetectionBox]:
    edges = (pixels.float().cpu().numpy() / np.tile(image.shape[1::-1], 2)).clip(0, 1).round(4).tolist()
    return [
        DetectionBox(name, score, tuple(box_edges))
        for name, score, box_edges in zip(names, scores.tolist(), edges, strict=True)
    ]


@functools.cache
def _warn_unknown_class(name: str) -> None:
    logging.getLogger(__name__).warning("The detector has no class for %r. An open-vocabulary one could find it.", name)


class Segmenter:
    """SAM 2, with its own preprocessing, because transformers' processor requires torchvision."""

    def __init__(self, config: PerceptionConfig) -> None:
        config_dict, _ = transformers.Sam2Config.get_config_dict(config.segmenter)
        if config_dict.get("model_type") not in ("sam2", "sam2_video"):
            raise ValueError("it is not SAM 2.")
        # Released checkpoints are the video model, which holds the image one.
        model_config = transformers.Sam2Config.from_dict(config_dict | {"model_type": "sam2"})
        self._model = load_network(
            transformers.Sam2Model, config.segmenter, config.perception_device, config=model_config
        )
        self._image_size = self._model.config.prompt_encoder_config.image_size

    def predict_masks(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return a mask [N, h, w] for each of an image's boxes."""
        device = self._model.device
        height, width = image.shape[:2]
        pixels = torch.tensor(image, device=device).permute(2, 0, 1)[None] / 255
        pixels = torch.nn.functional.interpolate(
            pixels, (self._image_size, self._image_size), mode="bilinear", antialias=True
        )
        prompts = pixels.new_tensor(boxes * self._image_size / (width, height, width, height))[None]
        outputs = self._model(pixel_values=normalize_imagenet(pixels), input_boxes=prompts, multimask_output=False)
        return (outputs.pred_masks[0, :, 0] > 0).cpu().numpy()


class MaskDetector:
    """Detects boxes in a batch of images, then segments the images that have any."""

    def __init__(self, config: PerceptionConfig) -> None:
        self._box_detector = load_box_detector(config)
        with translate_load_errors("segmenter", config.segmenter):
            self._predict_masks = _build_center_masks if config.segmenter == "none" else Segmenter(config).predict_masks

    def detect_objects(self, images: Sequence[np.ndarray], names: Sequence[str]) -> list[list[Detection]]:
        """Implement the `Detector` protocol."""
        detections = []
        with torch.inference_mode():
            for image, name, (boxes, scores) in zip(
                images, names, self._box_detector.detect_boxes(images, names), strict=True
            ):
                top_indices = np.argsort(-scores)[:_MAX_BOXES]
                pairs = zip(
                    scores[top_indices].tolist(),
                    self._predict_masks(image, boxes[top_indices]) if len(top_indices) else (),
                    strict=True,
                )
                detections.append([Detection(name, score, mask) for score, mask in pairs if mask.any()])
        return detections


def _build_center_masks(image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return masks that cover the central 60% of each box along both axes."""
    low, high = np.split(boxes / np.tile(image.shape[1::-1], 2), 2, axis=1)
    coordinates = (np.arange(_MASK_SIZE) + 0.5) / _MASK_SIZE
    inside = np.abs(coordinates - (low + high)[..., None] / 2) <= 0.3 * (high - low)[..., None]
    return inside[:, 1, :, None] & inside[:, 0, None, :]
