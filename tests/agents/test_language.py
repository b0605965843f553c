"""The search agents' parsing of instructions and answers. The sentences are model-written."""

import numpy as np
import pytest

from wayfare.agents.search.directions import parse_directions
from wayfare.agents.search.goal_spec import GoalSpec, parse_yes_no


def test_goal_spec_parses_noun_attributes_room_and_neighbor():
    goal_spec = GoalSpec.from_instruction(
        "Look for the round light brown pool table made of wood near the red sofa in the game room."
    )
    assert goal_spec.noun == "pool table"
    assert goal_spec.attributes == {
        "color": {"light brown"},
        "shape": {"round"},
        "material": {"wood"},
        "room": {"game room"},
    }
    assert goal_spec.is_neighbor("sofa", {}) and not goal_spec.is_neighbor("table", {})
    assert goal_spec.matches_label("pool table", {}) and not goal_spec.matches_label("table", {})


def test_unknown_adjective_must_match_an_attribute():
    goal_spec = GoalSpec.from_instruction("Find the ladder-backed chair.")
    assert goal_spec.matches_label("chair", {"shape": "ladder-backed"})
    assert not goal_spec.matches_label("chair", {"shape": "boxy"})


@pytest.mark.parametrize(
    "answer",
    [
        "It is an office chair. Its color is gray. It is made of wood. It is in the bedroom. It is upstairs.",
        "A grey wooden one, not the red one, on the floor above; look inside a bedroom, next to a blue kitchen stool.",
    ],
)
def test_paraphrased_answers_distinguish_objects(answer):
    goal_spec = GoalSpec.from_instruction("Search for the chair.")
    goal_spec.update_from_answer(answer)
    matching = {"color": "gray", "material": "wood", "room": "bedroom"}
    assert goal_spec.floor_offset == 1
    assert goal_spec.compute_mismatch(matching) == goal_spec.compute_mismatch({}) == 0
    for mismatch in ({"color": "red"}, {"color": "blue"}, {"room": "office"}, {"room": "kitchen"}):
        assert goal_spec.compute_mismatch(matching | mismatch) == 1


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Yes, no doubt about it.", True),
        ("That's the one.", True),
        ("No, that is the right colour only.", False),
        ("That is the wrong one.", False),
        ("It isn't the right one.", False),
        ("Hard to say.", None),
        ("", None),
    ],
)
def test_parse_yes_no(answer, expected):
    assert parse_yes_no(answer) is expected


@pytest.mark.parametrize(
    ("answer", "endpoint", "climb"),
    [
        ("Turn left about 90 degrees and go 2 meters, past the bed on your right. Then walk 1 meter.", (0, -3), 0),
        (
            "Go one and a half metres, make a 90° turn clockwise, and descend the stairs for half a metre.",
            (1.5, 0.5),
            -1,
        ),
        ("Turn around and head up the stairs for 10 feet.", (-3, 0), 1),
        ("You are next to it.", (0, 0), 0),
    ],
)
def test_parse_directions_returns_endpoint_and_climb(answer, endpoint, climb):
    directions = parse_directions(answer, np.zeros(2), 0.0)
    assert directions.polyline[-1] == pytest.approx(endpoint, abs=1e-6)
    assert directions.climb == climb


def test_parsers_accept_random_text():
    rng = np.random.default_rng(0)
    words = "left 1e9 99999 meters degrees up stairs ( [ not in the near . , \\ é a half"
    for _ in range(300):
        text = " ".join(rng.choice(words.split(), rng.integers(20)))
        GoalSpec.from_instruction(text).update_from_answer(text)
        assert np.isfinite(parse_directions(text, np.zeros(2), 0.0).polyline).all()
