"""Each kind of perception checkpoint, tiny and random, loaded from a folder as a user's would be."""

import os

import cv2
import numpy as np
import pytest

from wayfare.data import GenerateConfig, generate
from wayfare.data.tours.config import TourConfig
from wayfare.data.tours.pipeline import make_tours, read_video_reports
from wayfare.errors import InputError, WayfareError
from wayfare.models.perception.config import Detection, PerceptionConfig
from wayfare.models.perception.loading import load_detector, load_scorer
from wayfare.runs import EvalConfig, evaluate
from wayfare.sim import Camera, Scene, render

torch = pytest.importorskip("torch")
tf = pytest.importorskip("transformers")

from models import tiny_vlms  # noqa: E402
from models.fake_cuda import use_real_or_fake_cuda  # noqa: E402
from models.one_thread import one_thread  # noqa: E402, F401

from wayfare.models.depth import DepthModel  # noqa: E402
from wayfare.models.perception.detectors import load_box_detector  # noqa: E402

IMAGES = list(np.random.default_rng(0).integers(0, 256, (2, 48, 64, 3), np.uint8))
TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TINY | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}
EDGES = {"shortest_edge": 64, "longest_edge": 96}
DETR = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}


def build_tokenizer():
    words = ["[PAD]", "[UNK]", "bed", "chair", "pool", "table", "a", "room", *map(str, range(1022))]
    # Grounding DINO has BERT's ids for these built in.
    words[101] = "[CLS]"
    words[102] = "[SEP]"
    words[1012] = "."
    return tf.BertTokenizer(vocab={word: number for number, word in enumerate(words)})


def build_grounding_dino():
    swin = tf.SwinConfig(embed_dim=8, depths=[1, 1, 1], num_heads=[1, 1, 1], window_size=2, out_indices=[2, 3])
    text = TINY | {"model_type": "bert", "vocab_size": 1040}
    config = tf.GroundingDinoConfig(backbone_config=swin, text_config=text, num_queries=6, num_feature_levels=2, **DETR)
    processor = tf.GroundingDinoProcessor(tf.GroundingDinoImageProcessorPil(size=EDGES), build_tokenizer())
    return tf.GroundingDinoForObjectDetection(config), processor


def build_owlv2():
    config = tf.Owlv2Config(text_config=TINY | {"vocab_size": 1040}, vision_config=VISION, projection_dim=32)
    return tf.Owlv2ForObjectDetection(config), tf.Owlv2Processor(
        tf.Owlv2ImageProcessorPil(size=SQUARE), build_tokenizer()
    )


def build_detr():
    resnet = tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_indices=[2])
    config = tf.DetrConfig(backbone_config=resnet, num_queries=6, id2label={0: "couch"}, **DETR)
    return tf.DetrForObjectDetection(config), tf.DetrImageProcessorPil(size=EDGES)


def build_siglip():
    config = tf.SiglipConfig(text_config=TINY | {"vocab_size": 1040}, vision_config=VISION)
    return tf.SiglipModel(config), tf.SiglipProcessor(tf.SiglipImageProcessorPil(size=SQUARE), build_tokenizer())


def build_blip2(image_token_index=9):
    former = TINY | {"vocab_size": 1040, "encoder_hidden_size": 32, "use_qformer_text_input": True}
    config = tf.Blip2Config(
        vision_config=VISION | {"initializer_range": 0.02},
        qformer_config=former,
        num_query_tokens=32,
        image_token_index=image_token_index,
    )
    return tf.Blip2ForImageTextRetrieval(config), tf.Blip2Processor(
        tf.BlipImageProcessorPil(size=SQUARE), build_tokenizer()
    )


def build_depth_anything(kind="relative"):
    backbone = tf.Dinov2Config(**TINY | {"num_hidden_layers": 2}, out_indices=[1, 2], reshape_hidden_states=False)
    sizes = {"reassemble_hidden_size": 32, "neck_hidden_sizes": [8, 8], "fusion_hidden_size": 8, "head_hidden_size": 8}
    config = tf.DepthAnythingConfig(
        backbone_config=backbone, reassemble_factors=[2, 1], depth_estimation_type=kind, **sizes
    )
    processor = tf.DPTImageProcessorPil(size={"height": 28, "width": 28}, keep_aspect_ratio=True, ensure_multiple_of=14)
    return tf.DepthAnythingForDepthEstimation(config), processor


def save_checkpoint(make, directory):
    torch.manual_seed(0)
    for part in make():
        part.save_pretrained(directory)
    return str(directory)


def load_tiny_detector(make, directory):
    return load_detector(
        PerceptionConfig(detector=save_checkpoint(make, directory), segmenter="none", detection_threshold=0)
    )


@pytest.mark.parametrize("make", [build_grounding_dino, build_owlv2, build_detr])
def test_detections_are_independent_of_batch(make, tmp_path):
    model = load_tiny_detector(make, tmp_path)
    together = model.detect_objects(IMAGES, ["sofa", "pool table"])
    (alone,) = model.detect_objects(IMAGES[:1], ["sofa"])
    assert alone and all(item.label == "sofa" and item.mask.dtype == bool for item in alone)
    assert [item.score for item in together[0]] == pytest.approx([item.score for item in alone], abs=1e-3)


def test_unknown_class_is_not_detected_and_logs_warning(tmp_path, caplog):
    assert load_tiny_detector(build_detr, tmp_path).detect_objects(IMAGES[:1], ["canoe"]) == [[]]
    assert "canoe" in caplog.text


def test_blip2_reads_the_goal_whether_or_not_its_config_has_an_image_token(tmp_path):
    scores = []
    for index in (None, 9):
        directory = save_checkpoint(lambda index=index: build_blip2(index), tmp_path / str(index))
        scores.append(
            load_scorer(PerceptionConfig(scorer=directory)).score_images(IMAGES[:1] * 2, ["bed", "pool table"])
        )
    assert scores[1] == pytest.approx(scores[0])
    assert len({0.5, *scores[1]}) == 3


def build_smolvlm():
    return tiny_vlms.build_model(tiny_vlms.smolvlm)


@pytest.mark.parametrize(
    "make",
    [build_grounding_dino, build_owlv2, build_detr, build_siglip, build_blip2, build_smolvlm, build_depth_anything],
)
def test_gpu_outputs_match_cpu(make, tmp_path):
    name = save_checkpoint(make, tmp_path)

    @torch.inference_mode()
    def run_perception(device):
        config = PerceptionConfig(detector=name, scorer=name, detection_threshold=0, perception_device=device)
        if make is build_depth_anything:
            return DepthModel(name, device)(IMAGES).ravel()
        if make in (build_siglip, build_blip2, build_smolvlm):
            scorer = load_scorer(config)
            return [
                *scorer.score_images(IMAGES, ["bed", "<image>"]),
                *scorer.classify_images(IMAGES, ["pool", "room"]).ravel(),
            ]
        box_detector = load_box_detector(config)
        scores = [box.score for box in box_detector.detect_all_names(IMAGES, ["sofa"])[0]]
        return sorted([*scores, *box_detector.detect_boxes(IMAGES, ["sofa"] * 2)[0][1]])

    expected = run_perception("cpu")
    with use_real_or_fake_cuda():
        assert len(expected) > 1 and run_perception("cuda") == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize("make", [build_siglip, build_blip2])
def test_scores_depend_on_image_and_goal_and_not_on_batch(make, tmp_path):
    scorer = load_scorer(PerceptionConfig(scorer=save_checkpoint(make, tmp_path)))
    scores = scorer.score_images([IMAGES[0], IMAGES[1], IMAGES[0]], ["pool table", "pool table", "bed"])
    assert len(set(scores)) == 3 and all(0 < item < 1 for item in scores)
    assert scorer.score_images(IMAGES[:1], ["bed"]) == pytest.approx(scores[2:], abs=1e-4)


@pytest.mark.parametrize("make", [build_grounding_dino, build_owlv2, build_detr])
def test_multi_name_detection_is_labeled_and_independent_of_batch(make, tmp_path):
    box_detector = load_box_detector(PerceptionConfig(detector=save_checkpoint(make, tmp_path), detection_threshold=0))
    names = ["pool table", "sofa", *map(str, range(50))]
    with torch.inference_mode():
        together = box_detector.detect_all_names(IMAGES, names)
        (alone,) = box_detector.detect_all_names(IMAGES[:1], names)
    assert alone and all(box.name in names and 0 <= min(box.edges) <= max(box.edges) <= 1 for box in alone)
    assert [box.score for box in together[0]] == pytest.approx([box.score for box in alone], abs=1e-3)


def test_grounding_dino_pools_scores_over_name_tokens(tmp_path):
    box_detector = load_box_detector(PerceptionConfig(detector=save_checkpoint(build_grounding_dino, tmp_path)))

    def override_logits(network, inputs, outputs):
        # The tokens are: [CLS] pool table . table . bed . [SEP]
        outputs.logits[:] = -9
        outputs.logits[0, 0, [2, 4]] = outputs.logits[0, 1, [1, 2]] = outputs.logits[0, 2, 6] = 9
        outputs.logits[0, 3, [0, 3, 8]] = 9

    box_detector._model.register_forward_hook(override_logits)
    with torch.inference_mode():
        (boxes,) = box_detector.detect_all_names(IMAGES[:1], ["pool table", "table", "bed"])
    assert [box.name for box in boxes] == ["table", "pool table", "bed"]


@pytest.mark.parametrize("make", [build_siglip, build_blip2])
def test_classification_is_unchanged_by_text_embedding_cache(make, tmp_path):
    scorer = load_scorer(PerceptionConfig(scorer=save_checkpoint(make, tmp_path)))
    first, again = (scorer.classify_images(images, ["bed room", "pool", "a table"]) for images in (IMAGES, IMAGES[1:]))
    assert first.shape == (2, 3) and first.sum(1) == pytest.approx(1) and again == pytest.approx(first[1:], abs=1e-4)


@pytest.mark.parametrize(("kind", "sign"), [("relative", -1), ("metric", 1)])
def test_depth_increases_with_distance(tmp_path, kind, sign):
    model = DepthModel(save_checkpoint(lambda: build_depth_anything(kind), tmp_path))
    model._model.head.conv3.bias.data[:] = 1
    depths = model(IMAGES)
    assert depths.shape == (2, 28, 42) and (np.sign(depths) == sign).all()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_tour_captions_use_all_three_models(tmp_path, precision):
    (frames := tmp_path / "frames").mkdir()
    wall = cv2.resize(IMAGES[0], (256, 192))
    for k in range(8):
        cv2.imwrite(str(frames / f"{k}.png"), wall[:96, 4 * k : 4 * k + 128])
    makers = {"scorer": build_siglip, "detector": build_grounding_dino, "depth": build_depth_anything}
    models = {role: save_checkpoint(make, tmp_path / role) for role, make in makers.items()}
    settings = {"videos": (frames,), "out": tmp_path / "out", "fps": 2, "reconstruct": False, "detection_threshold": 0}
    with pytest.raises(WayfareError, match="neither Depth Anything nor DPT"):
        make_tours(TourConfig(**settings, **models | {"depth": models["scorer"]}))
    make_tours(TourConfig(**settings, **models, precision=precision))
    (survey,) = read_video_reports(tmp_path / "out")
    assert len(survey.captions) == 2 and all(item.room and item.objects[0].band for item in survey.captions)


def test_detection_box_is_normalized():
    mask = np.zeros((10, 20), bool)
    mask[2:5, 10:15] = True
    assert Detection("bed", 1, mask).box == (0.5, 0.2, 0.75, 0.5)


def test_vlfm_with_models_needs_no_privileges(generated, tmp_path):
    models = {
        "detector": save_checkpoint(build_grounding_dino, tmp_path / "d"),
        "scorer": save_checkpoint(build_siglip, tmp_path / "s"),
    }
    settings = {"segmenter": "none", "detection_threshold": 0, "perceive_every": 3, "resolution": (64, 48)}
    run = {"task": "iign", "data": generated, "out": tmp_path / "run", "limit": 2, "max_steps": 25}
    result = evaluate(EvalConfig(agent="vlfm", **run, **models, **settings))
    assert result["complete"] and result["privileges"] == []
    assert result["provenance"]["perception"]["detector"] == models["detector"]


@pytest.mark.parametrize("role", ["detector", "segmenter", "scorer"])
@pytest.mark.parametrize("fault", ["empty", "damaged", "another kind"])
def test_invalid_checkpoint_fails_before_first_episode(generated, tmp_path, role, fault):
    models = {
        "detector": save_checkpoint(build_detr, tmp_path / "d"),
        "segmenter": "none",
        "scorer": save_checkpoint(build_siglip, tmp_path / "s"),
    }
    (bad := tmp_path / "bad").mkdir()
    if fault != "empty":
        save_checkpoint(build_detr if (role == "detector") == (fault == "damaged") else build_siglip, bad)
    if fault == "damaged":
        (bad / "model.safetensors").write_bytes(b"junk")
    with pytest.raises(InputError, match=f"The {role} {bad} cannot be loaded"):
        evaluate(
            EvalConfig(task="iign", agent="vlfm", data=generated, out=tmp_path / "run", **models | {role: str(bad)})
        )
    assert not (tmp_path / "run").exists()


def test_real_weights_segment_rendered_bed_and_score_its_room(tmp_path):
    if not os.environ.get("WAYFARE_TEST_WEIGHTS"):
        pytest.skip("set WAYFARE_TEST_WEIGHTS=1 to download DETR, SAM 2.1 tiny and SmolVLM")
    generate(GenerateConfig(out=tmp_path, houses=1, seed=100, episodes=1, tasks=("pointnav",), splits=("val_unseen",)))
    scene = Scene.load(next(tmp_path.rglob("*.glb")))
    bed = next(item for item in scene.house.objects if item.category == "bed")
    low, high = scene.house.regions[bed.region].bounds
    camera_positions = np.random.default_rng(0).uniform(low + 0.4, high - 0.4, (40, 3))
    x, _, z = (bed.center - camera_positions[np.linalg.norm(camera_positions - bed.center, axis=1).argmax()]).T
    pose = (bed.center[0] - x, low[1] + 1.25, bed.center[2] - z, np.arctan2(-x, -z), -0.2)
    frames = render(scene, Camera(640, 480, 79), [pose], outputs=["rgb", "semantic"])
    config = PerceptionConfig(
        detector="facebook/detr-resnet-50",
        segmenter="facebook/sam2.1-hiera-tiny",
        scorer="HuggingFaceTB/SmolVLM-256M-Instruct",
    )
    mask = load_detector(config).detect_objects(frames.rgb, ["bed"])[0][0].mask
    ground_truth = cv2.resize((frames.semantic[0] == bed.index).astype(np.uint8), mask.shape[::-1]) > 0
    assert ground_truth[mask].mean() > 0.7
    likely, unlikely = load_scorer(config).score_images([frames.rgb[0]] * 2, ["bed", "bathtub"])
    assert likely > unlikely
