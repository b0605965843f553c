from dataclasses import replace

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

from models.one_thread import one_thread  # noqa: F401
from train import tiny

from wayfare.train import train
from wayfare.train.metrics_logger import read_history
from wayfare.train.step import DivergenceError


def test_kl_violations_are_counted_across_resumes(generated, tmp_path):
    speaker = train(tiny.speaker(generated, tmp_path / "speaker"))["checkpoint"]
    config = replace(tiny.speaker_grpo(generated, tmp_path / "whole", speaker), steps=12, max_kl=1e-30)
    with pytest.raises(DivergenceError, match="3 consecutive steps"):
        train(config)
    last_step = read_history(config.out)[-1]["step"]

    config = replace(config, out=tmp_path / "resumed")
    for step in range(1, last_step + 1):
        train(replace(config, stop_at=step))
    with pytest.raises(DivergenceError, match="3 consecutive steps"):
        train(replace(config, stop_at=last_step + 1))
