"""Text metrics against pycocoevalcap, turn words, the reward and the quality filter."""

import math
import shutil
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from npc.mock_server import MockChatServer

from wayfare.errors import WayfareError
from wayfare.models.chat.config import ChatConfig
from wayfare.sim.simulator import EmbodimentConfig
from wayfare.speaker.compression import RouteMotion
from wayfare.speaker.metrics.ngram import TokenizedSentence, compute_exact_match_score
from wayfare.speaker.metrics.scoring import InstructionScores
from wayfare.speaker.metrics.tokenizer import tokenize_ptb
from wayfare.speaker.metrics.turn_accuracy import align_turns, extract_route_turns, extract_turn_words
from wayfare.speaker.quality import FilterConfig, score_instructions
from wayfare.speaker.reward import TextReward, TextRewardConfig
from wayfare.tasks import PRESETS, load_dataset


def load_instructions_by_route(data):
    routes = defaultdict(list)
    for episode in load_dataset(PRESETS["r2r-ce"], data, "val_unseen").episodes:
        routes[episode.route].append(episode.instruction)
    return list(routes.values())


def create_coco_scorers():
    pytest.importorskip("pycocoevalcap")
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    return Bleu(4), Rouge(), Cider()


def compute_coco_scores(tokenized):
    """Score each route's first text against its others. Return corpus and per-route scores."""
    tables = [{index: texts[part] for index, texts in enumerate(tokenized)} for part in (slice(1, None), slice(1))]
    (bleus, sentence_bleus), rouge, cider = (scorer.compute_score(*tables) for scorer in create_coco_scorers())
    results = {
        "bleu_1": (bleus[0], sentence_bleus[0]),
        "bleu_4": (bleus[3], sentence_bleus[3]),
        "rouge_l": rouge,
        "cider": cider,
    }
    return tuple({name: pair[part] for name, pair in results.items()} for part in (0, 1))


def compute_scores(routes, java=False):
    scores = InstructionScores()
    scores.add_caption_metrics([texts[0] for texts in routes], [texts[1:] for texts in routes], java)
    return scores


def test_real_instruction_scores_match_pycocoevalcap(real_data):
    create_coco_scorers()
    if not shutil.which("java"):
        pytest.skip("Stanford's tokenizer needs Java")
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    routes = load_instructions_by_route(real_data)
    captions = {index: [{"caption": " ".join(text.split())} for text in texts] for index, texts in enumerate(routes)}
    tokenized = list(PTBTokenizer().tokenize(captions).values())
    assert len(routes) == 613 and tokenized == [[" ".join(tokenize_ptb(text)) for text in texts] for texts in routes]
    assert compute_scores(routes).metrics == pytest.approx(compute_coco_scores(tokenized)[0], abs=1e-9)


def test_random_text_scores_and_rewards_match_pycocoevalcap():
    rng = np.random.default_rng(0)
    routes = [[" ".join(rng.choice(list("abcde"), rng.integers(1, 25))) for _ in range(3)] for _ in range(60)]
    routes[0][0] = ""
    corpus_scores, route_scores = compute_coco_scores(routes)
    scores = compute_scores(routes)
    assert scores.metrics == pytest.approx(corpus_scores, abs=1e-9)
    assert all(low < corpus_scores[name] < high for name, (low, high) in scores.intervals.items())
    reward = TextReward(TextRewardConfig(meteor=0), [texts[1:] for texts in routes])
    weights = {"bleu_1": 0.25, "bleu_4": 0.25, "rouge_l": 0.2, "cider": 0.05}
    expected = sum(weight * np.array(route_scores[name]) for name, weight in weights.items())
    assert [reward(texts[:1], texts[1:])[0] for texts in routes] == pytest.approx(expected, abs=1e-9)


def test_tokenizer_matches_penn_treebank():
    text = "Don't pass the kid's L-shaped sofa (2.5 m),\r\nand/or you cannot stop.Wait!"
    assert " ".join(tokenize_ptb(text)) == (
        "do n't pass the kid 's l-shaped sofa -lrb- 2.5 m -rrb- and/or you can not stop.wait"
    )


def test_unavailable_metric_has_no_value(monkeypatch):
    monkeypatch.setenv("PATH", "")
    scores = compute_scores([["go left", "go right"]], java=True)
    assert set(scores.metrics) == {"bleu_1", "bleu_4", "rouge_l"}
    assert set(scores.unavailable) == {"cider", "meteor", "spice"}
    with pytest.raises(WayfareError, match=r"Java|speaker"):
        TextReward(TextRewardConfig(), [])


def test_exact_match_score_matches_reference_examples():
    reference = [TokenizedSentence("the cat sat on the mat")]
    assert compute_exact_match_score(reference[0], reference) == pytest.approx(0.9977, abs=1e-4)
    assert compute_exact_match_score(TokenizedSentence("the cat was sat on the mat"), reference) == pytest.approx(
        0.9654, abs=1e-4
    )


def build_poses(*segments):
    """Return poses for segments of (leftward degrees, meters)."""
    poses = [np.array([1.0, 0, 2, 3.0, 0])]
    for degrees, meters in segments:
        yaw = poses[-1][3] + math.radians(degrees)
        poses.append(np.r_[poses[-1][:3] + meters * np.array([-math.sin(yaw), 0, -math.cos(yaw)]), yaw, 0])
    return np.array(poses)


def test_turn_words_align_with_route_turns():
    text = "Turn all the way around, pass the bed on your left and make a sharp right. Veer left. Turn to your right."
    assert extract_turn_words(text) == ["around", "right", "left", "right"]
    turns = extract_route_turns(build_poses((170, 2), (-5, 1), (-90, 3), (30, 3), (-80, 2)))
    assert [(round(degrees, -1), is_required) for degrees, is_required in turns] == [
        (170, 1),
        (-90, 1),
        (30, 0),
        (-80, 1),
    ]
    assert align_turns(extract_turn_words(text), turns) == (4, 0)
    assert align_turns(["left", "right", "right"], turns) == (3, 0)
    assert align_turns(["around", "right", "left", "left"], turns) == (3, 1)
    assert align_turns([], turns) == (0, 3)
    assert align_turns(["left"], extract_route_turns(build_poses((0, 5)))) == (0, 1)
    assert align_turns(["right"], extract_route_turns(build_poses((-45, 0), (-45, 0)))) == (1, 0)


ROUTE = SimpleNamespace(
    key="a/1",
    poses=build_poses((0, 2), (90, 2)),
    motion=RouteMotion.from_actions([1] * 8 + [2] * 6, EmbodimentConfig()),
)
VALID_INSTRUCTION = "Walk past the sofa, turn left and stop by the lamp."


def test_rules_reject_wrong_short_repetitive_and_overlay_text():
    invalid_instructions = [
        VALID_INSTRUCTION.replace("left", "right"),
        "Turn left and stop.",
        VALID_INSTRUCTION * 3,
        f"Follow the ribbon. {VALID_INSTRUCTION}",
    ]
    quality_scores = score_instructions(
        [(text, ROUTE) for text in (VALID_INSTRUCTION, *invalid_instructions)], FilterConfig(by="rules")
    )
    assert quality_scores[0] == 10 and max(quality_scores[1:]) < 6


def test_judge_receives_moves_and_invalid_reply_raises():
    pytest.importorskip("openai")
    replies = {VALID_INSTRUCTION: "9", "Go.": "Score: 2/10", "Hm.": "Between 3 and 8, I think."}
    with MockChatServer(
        lambda messages: replies.get(messages[-1]["content"].rpartition("Directions: ")[2], "Yes")
    ) as server:
        config = FilterConfig(by="judge", judge=ChatConfig(model="judge", base_url=server.url))
        assert score_instructions([(VALID_INSTRUCTION, ROUTE), ("Go.", ROUTE)], config) == [9, 2]
        assert "forward 2 m; turn left 90 degrees" in server.requests[-1][1]["messages"][-1]["content"]
        with pytest.raises(WayfareError, match="for route a/1, not 1 to 10"):
            score_instructions([("Hm.", ROUTE)], config)
