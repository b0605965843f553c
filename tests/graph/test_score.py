import json
import math

import pytest

from wayfare.cli import main
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate, measure, read_records
from wayfare.runs.scoring import ScoreConfig, score_predictions
from wayfare.tasks import PRESETS, load_dataset
from wayfare.tasks.submissions import encode_r2r_submission, encode_rxr_submission
from wayfare.viz import compare, write_report, write_videos

SHORTEST_PATH_LENGTH = 7 + math.sqrt(17)


def score_file(data, tmp_path, task, predictions, name="mine.json", **options):
    file = tmp_path / name
    file.write_bytes(predictions if isinstance(predictions, bytes) else json.dumps(predictions).encode())
    return score_predictions(ScoreConfig(task=task, data=data, predictions=file, out=tmp_path / "scored", **options))


def make_prediction(name, viewpoints, **extra_fields):
    return {"instr_id": name, "trajectory": [[viewpoint, 0, 0] for viewpoint in viewpoints]} | extra_fields


def test_unmatched_predictions_are_counted_and_ignored(flat, tmp_path):
    nested = {"instr_id": "1_1", "trajectory": [["a"], ["b"], ["a", "d"]]}
    result = score_file(
        flat,
        tmp_path,
        "r2r",
        [make_prediction("1_0", "aabbce"), nested, make_prediction("1_2", ["nowhere"]), make_prediction(7, "a")],
    )
    assert result["ignored_predictions"] == 2 and result["episodes"] == 2
    expected = {
        "sr": 0.5,
        "spl": SHORTEST_PATH_LENGTH / 24,
        "os": 0.5,
        "ne": (SHORTEST_PATH_LENGTH - 3) / 2,
        "path_length": 11.5,
        "steps": 4,
    }
    assert result["metrics"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([], "no prediction for 1 of 2 episodes: flat/1_1"),
        ([make_prediction("1_1", "abe")], "episode flat/1_1 jumps from b to e"),
        ([make_prediction("1_1", "bce")], "episode flat/1_1 does not begin at its start"),
        ([make_prediction("1_1", "")], "episode flat/1_1 does not begin at its start"),
        ([make_prediction("1_1", ["a", "out"])], "episode flat/1_1 has viewpoint 'out'"),
        ([make_prediction("1_1", "a")] * 2, "2 predictions for episode flat/1_1"),
        ([{"instr_id": "1_1", "trajectory": [[0, 0, 0]]}], "episode flat/1_1, step 0"),
        ([{"trajectory": []}], "no `instr_id`"),
    ],
)
def test_invalid_prediction_names_episode_and_writes_nothing(flat, tmp_path, second, message):
    with pytest.raises(InputError, match=message):
        score_file(flat, tmp_path, "r2r", [make_prediction("1_0", "a"), *second])
    assert not (tmp_path / "scored").exists()


def test_grounding_requires_predicted_objects_but_not_boxes(flat, tmp_path):
    routes = [make_prediction("1_7_0", "adce"), make_prediction("1_7_1", "a")]
    (tmp_path / "second").mkdir()
    assert set(score_file(flat, tmp_path / "second", "reverie", routes)["unavailable"]) == {"rgs", "rgspl"}
    (flat / "REVERIE/BBoxes.json").unlink()
    result = score_file(flat, tmp_path, "reverie", [routes[0] | {"predObjId": 7}, routes[1] | {"pred_objid": None}])
    assert set(result["unavailable"]) == {"sr", "spl", "os"} and result["metrics"]["rgs"] == 0.5


@pytest.mark.parametrize(
    ("path", "heading", "expected_rgs"), [("adce", 0.25, 1), ("adce", 0.27, 0), ("adcef", 0.25, 0)]
)
def test_soon_grounding_requires_direction_within_outline(flat, tmp_path, path, heading, expected_rgs):
    trajectory = {"path": make_prediction("", path)["trajectory"], "obj_heading": [heading], "obj_elevation": [0.5]}
    metrics = score_file(flat, tmp_path, "soon", [{"instr_id": 5, "trajectory": [trajectory]}])["metrics"]
    assert (metrics["sr"], metrics["rgs"]) == (1, expected_rgs)


def test_goal_progress_can_be_negative(flat, tmp_path):
    result = score_file(flat, tmp_path, "cvdn", [make_prediction("cvdn_0_9", "ag", inst_idx=9)])
    assert result["metrics"]["gp"] == pytest.approx(-2)


@pytest.mark.parametrize("task", ["r2r", "reverie", "soon", "cvdn"])
@pytest.mark.parametrize("agent", ["random", "expert"])
def test_submission_reproduces_run_metrics(generated, tmp_path, task, agent):
    result = evaluate(EvalConfig(task=task, agent=agent, data=generated, out=tmp_path / "run"))
    rescored = score_file(generated, tmp_path, task, (tmp_path / "run/submission.json").read_bytes())
    assert rescored["metrics"] == pytest.approx(result["metrics"])
    assert not compare(tmp_path / "run", tmp_path / "scored").lost


@pytest.mark.parametrize(("task", "name"), [("r2r-ce", "a.json"), ("rxr-ce", "a.jsonl"), ("iign", "a.json")])
@pytest.mark.parametrize("agent", ["random", "expert"])
def test_continuous_predictions_reproduce_run_metrics(generated, tmp_path, task, name, agent):
    evaluate(EvalConfig(task=task, agent=agent, data=generated, limit=3, out=tmp_path / "run"))
    records = {record.episode.key: record for record in read_records(tmp_path / "run")}
    write = encode_rxr_submission if task == "rxr-ce" else encode_r2r_submission
    assert not score_file(generated, tmp_path, task, write(records.values()), name, limit=3)["ignored_predictions"]
    for record in read_records(tmp_path / "scored"):
        run_metrics = records.pop(record.episode.key).metrics
        # RxR's format leaves out turns.
        assert record.metrics | {"steps": 0} == pytest.approx(
            {key: run_metrics[key] for key in record.metrics} | {"steps": 0}
        )
    assert not records


def test_teleport_is_scored_as_path_and_success_requires_stop(generated, tmp_path):
    episodes = load_dataset(PRESETS["r2r-ce"], generated, "val_unseen").episodes
    jumps = {
        episode.id: [{"position": episode.start_position}, {"position": episode.goals[0], "stop": index > 0}]
        for index, episode in enumerate(episodes)
    }
    result = score_file(generated, tmp_path, "r2r-ce", jumps)
    assert result["metrics"]["sr"] == pytest.approx(1 - 1 / len(episodes))
    assert any("longer than a step" in note for note in result["departures"])
    for record in read_records(tmp_path / "scored"):
        assert record.metrics["path_length"] > record.distances[0] - 0.26
    jumps[episodes[1].id][1]["position"] = (500, 0, 0)
    with pytest.raises(InputError, match=f"episode {episodes[1].key} leaves the navmesh at"):
        score_file(generated, tmp_path, "r2r-ce", jumps)


def test_report_works_without_meshes_and_video_and_play_raise(flat, tmp_path, capsys):
    file = tmp_path / "mine.json"
    file.write_text(json.dumps([make_prediction("1_0", "adce"), make_prediction("1_1", "ag")]))
    main(["score", "--task", "r2r", "--data", str(flat), "--predictions", str(file), "--out", str(tmp_path / "run")])
    assert "0.5000" in capsys.readouterr().out
    assert "Never near" in write_report(tmp_path / "run").read_text()
    with pytest.raises(InputError, match="has a graph and no mesh"):
        write_videos(tmp_path / "run")
    with pytest.raises(SystemExit, match="viewpoint graphs"):
        main(["play", "--task", "r2r", "--data", str(flat), "--out", str(tmp_path / "played")])


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("shortest", {"path_length": 9.480, "sr": 1, "spl": 1}),
        ("random", {"path_length": 9.841, "ne": 9.217, "sr": 0.1592, "os": 0.2112, "spl": 0.1398}),
    ],
)
def test_real_r2r_predictions_match_official_evaluator(real_data, tmp_path, name, published):
    result = score_file(
        real_data, tmp_path, "r2r", (real_data / f"predictions/val_unseen_{name}_agent.json").read_bytes()
    )
    assert result["episodes"] == 2349
    assert {key: round(result["metrics"][key], 3 if published[key] > 1 else 4) for key in published} == published


def test_expert_matches_published_goal_progress_on_cvdn(real_data, tmp_path):
    metrics = measure(EvalConfig(task="cvdn", agent="expert", data=real_data, out=tmp_path))
    assert round(metrics["gp"], 2) == 8.36
