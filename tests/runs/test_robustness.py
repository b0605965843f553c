"""Corruptions, against the `imagecorruptions` package and through every way to a frame."""

import json

import gymnasium
import numpy as np
import pytest
from PIL import Image
from scipy.stats import kstest

from wayfare import Decision
from wayfare.agents import BatchAgent
from wayfare.cli import main
from wayfare.envs.corruption import SEVERITIES, Corruption, parse_corruptions
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.viz import compare


@pytest.mark.parametrize(("row", "kind"), [(0, "motion"), (1, "jpeg"), (2, "defocus"), (3, "brightness")])
def test_frames_match_imagecorruptions_within_one_level(data, row, kind):
    # Each row is a frame, and what imagecorruptions 1.1.2 made of it at each severity, given our angles of motion.
    sheet = np.array(Image.open(data / "corruptions/imagecorruptions.png"))
    frames = np.stack(np.hsplit(np.vsplit(sheet, 4)[row], 6))
    for severity in SEVERITIES:
        actual = Corruption(kind, severity).apply(frames[:1], [severity])[0]
        assert np.abs(actual.astype(int) - frames[severity]).max() <= 1


def test_noise_has_published_sigma_and_is_seeded():
    grey = np.full((3, 64, 64, 3), 128, np.uint8)
    for severity, sigma in enumerate([0.08, 0.12, 0.18, 0.26, 0.38], 1):
        first, second, again = Corruption("noise", severity).apply(grey, [(1, 2), (1, 3), (1, 2)])
        assert (first == again).all() and (first == second).mean() < 0.05
        published = np.clip(128 + np.random.default_rng(0).normal(0, 255 * sigma, first.size), 0, 255).astype(np.uint8)
        assert kstest(first.ravel(), published).pvalue > 0.001


def test_parse_corruption_names():
    assert [str(corruption) for corruption in parse_corruptions(["jpeg", "noise:5", "jpeg:3"])] == ["jpeg:3", "noise:5"]
    assert (len(parse_corruptions(["all"])), len(parse_corruptions(["all:all"]))) == (5, 25)
    for name in ("fog", "jpeg:0", "jpeg:6", "jpeg:", ""):
        with pytest.raises(InputError, match="There is no corruption"):
            parse_corruptions([name])


class BrightnessSensitiveAgent(BatchAgent):
    """Follows the expert, unless even the darkest pixel is bright. Its extras are a sum of what it saw."""

    sensors = ("rgb", "expert_action")

    def act(self, slots, observations):
        return [
            Decision(0 if frame.max(-1).min() > 126 else action, {"sum": int(frame.sum())})
            for frame, action in zip(observations["rgb"], observations["expert_action"].tolist(), strict=True)
        ]


def test_paired_drops_are_independent_of_workers_and_slots(generated, tmp_path, capsys):
    arguments = [
        "eval",
        f"--data={generated}",
        "--agent=runs.test_robustness:BrightnessSensitiveAgent",
        "--resolution",
        "16",
        "12",
    ]
    main([*arguments, f"--out={tmp_path / 'a'}", "--corrupt", "noise", "brightness:5"])
    settings = {"resolution": (16, 12), "corrupt": ("noise", "brightness:5"), "slots": 1, "workers": 1}
    result = evaluate(
        EvalConfig(
            data=generated, agent="runs.test_robustness:BrightnessSensitiveAgent", out=tmp_path / "b", **settings
        )
    )
    clean = result["metrics"]["sr"]
    assert clean > 0.5 and f"brightness:5 0.000 +{clean:.3f}" in " ".join(capsys.readouterr().out.split())
    paired = compare(tmp_path / "a/brightness_5", tmp_path / "a")
    assert result["robustness"]["brightness:5"]["sr"] == {
        "mean": 0,
        "drop": pytest.approx(clean),
        "interval": pytest.approx(paired.metrics["sr"].interval),
    }
    assert paired.caveats == ["The corruption differs: A had brightness:5 and B had none."]
    seen = {
        name: {record.episode.key: record.extras for record in read_records(tmp_path / name)}
        for name in ("a", "b", "a/noise_3", "b/noise_3")
    }
    assert seen["a"] == seen["b"] != seen["a/noise_3"] == seen["b/noise_3"]


def test_run_interrupted_during_corruption_is_incomplete(generated, tmp_path):
    class Stopped(BrightnessSensitiveAgent):
        def act(self, slots, observations):
            if (tmp_path / "jpeg_3").exists():
                raise KeyboardInterrupt
            return super().act(slots, observations)

    config = EvalConfig(data=generated, agent="own", out=tmp_path, resolution=(16, 12), limit=2, corrupt=("jpeg",))
    with pytest.raises(KeyboardInterrupt):
        evaluate(config, Stopped())
    stopped = json.loads((tmp_path / "result.json").read_text())
    assert (stopped["episodes"], stopped["complete"]) == (2, False) and evaluate(config, BrightnessSensitiveAgent())[
        "complete"
    ]


def test_agent_without_rgb_is_rejected_before_clean_run(data, tmp_path):
    with pytest.raises(InputError, match="no RGB frames"):
        evaluate(EvalConfig(data=data, agent="random", out=tmp_path / "run", corrupt=("all",)))
    assert not (tmp_path / "run").exists()


def test_gymnasium_corrupts_rgb_but_not_depth(generated):
    def first(**more):
        with gymnasium.make("wayfare/R2R-CE-v0", data=generated, resolution=(16, 12), panorama=True, **more) as env:
            return env.reset(seed=1)[0]

    clean = first()
    corrupted = first(corruption="noise:1")
    changed = [name for name in clean if not np.array_equal(clean[name], corrupted[name])]
    assert len(changed) == 12 and all(name.startswith("rgb") for name in changed)
