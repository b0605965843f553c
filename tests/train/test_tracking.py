"""The best checkpoint, and logging to Weights & Biases."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

from train import toy

from wayfare.checkpoints import Checkpoint, list_checkpoints
from wayfare.errors import InputError
from wayfare.train import train
from wayfare.train.config import WandbConfig
from wayfare.train.metrics_logger import read_history

SCORES_BY_STEP = {
    2: {"spl": 0.1, "ne": 3.0},
    4: {"spl": float("nan"), "ne": 5.0},
    6: {"spl": 0.5, "ne": 4.0},
    8: {"spl": 0.5, "ne": 4.0},
    10: {"spl": 0.2, "ne": 1.0},
    12: {"spl": 0.3, "ne": 2.0},
}


class ScriptedTrainer(toy.Toy):
    def gather(self, step):
        self.step = step + 1
        return {}

    def evaluate(self):
        return SCORES_BY_STEP[self.step]


def build_scripted_config(out, **overrides):
    return toy.build_config(out, trainer=f"{__name__}:ScriptedTrainer", evaluate_every=2, keep_latest_k=1, **overrides)


def test_best_checkpoint_survives_resuming_and_pruning(tmp_path):
    config = build_scripted_config(tmp_path / "run")
    train(replace(config, stop_at=8))
    best_directory = config.out / "checkpoints/best"
    best_directory.rename(best_directory.with_name(".previous_best"))  # A crash while it was being replaced.
    result = train(config)
    assert [path.name for path in list_checkpoints(config.out)] == ["step_00000012"]
    assert result["best"] == {"checkpoint": best_directory, "step": 6, "metric": "spl", "score": 0.5}
    assert train(config)["best"] == result["best"]
    train(replace(config, out=tmp_path / "reference", stop_at=6))
    assert Checkpoint.find(best_directory).compute_digest() == Checkpoint.find(tmp_path / "reference").digest
    train(replace(config, out=tmp_path / "plain", trainer=toy.NAME, evaluate_every=0))
    assert Checkpoint.find(tmp_path / "plain").digest == Checkpoint.find(config.out).digest
    assert not (tmp_path / "plain/checkpoints/best").exists()


@pytest.mark.parametrize(("mode", "expected_step"), [(None, 10), ("max", 4)])
def test_best_metric_has_a_direction(tmp_path, mode, expected_step):
    result = train(build_scripted_config(tmp_path, best_metric="ne", best_mode=mode))
    assert Checkpoint.find(result["best"]["checkpoint"]).step == expected_step


def test_unreported_best_metric_loses_no_step(tmp_path):
    with pytest.raises(InputError, match="best_mode"):
        toy.build_config(tmp_path, best_metric="collisions")
    config = toy.build_config(tmp_path, evaluate_every=2, best_metric="sr")
    with pytest.raises(InputError, match="best_metric is 'sr', but validation reports: loss"):
        train(config)
    assert train(replace(config, best_metric="loss", stop_at=2))["best"]["step"] == 2


def test_directory_named_best_by_the_user_is_not_replaced(tmp_path):
    config = build_scripted_config(tmp_path, stop_at=2)
    train(config)
    (tmp_path / "checkpoints/best/validation.json").unlink()
    with pytest.raises(InputError, match="Rename it"):
        train(replace(config, stop_at=None))


def test_online_wandb_requires_a_key_in_the_environment(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.delenv("WANDB_MODE", raising=False)
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match="WANDB_API_KEY"):
        train(toy.build_config(tmp_path, wandb=WandbConfig(project="vln")))
    with pytest.raises(InputError, match="extra `wandb`"):
        train(toy.build_config(tmp_path, wandb=WandbConfig(project="vln", offline=True)))


def read_wandb_rows(path):
    """Parse a W&B transaction log that is under one block: a 7-byte header, then records with 7-byte headers."""
    from wandb.proto.wandb_internal_pb2 import Record

    content = path.read_bytes()
    offset = 7
    rows = []
    while offset < len(content):
        end = offset + 7 + int.from_bytes(content[offset + 4 : offset + 6], "little")
        items = Record.FromString(content[offset + 7 : end]).history.item
        rows.append({item.key or item.nested_key[0]: json.loads(item.value_json) for item in items})
        offset = end
    return rows


def test_offline_wandb_logs_the_history_and_opens_no_network_connection(tmp_path):
    pytest.importorskip("wandb", reason="needs the extra `wandb`")
    isolation = ["unshare", "-rn", "strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg"]
    if not shutil.which("unshare") or subprocess.run([*isolation, "true"], capture_output=True).returncode:
        pytest.skip("needs strace and unprivileged network namespaces")
    out = tmp_path / "run"
    train(toy.build_config(out, stop_at=4))
    script = f"""
from train import toy
from wayfare.train import train
from wayfare.train.config import WandbConfig
for stop_at in (8, None):
    train(toy.build_config({str(out)!r}, stop_at=stop_at, wandb=WandbConfig(project="vln", offline=True)))
"""
    api_key = "0123456789abcdef" * 2 + "01234567"
    search_path = os.pathsep.join(map(str, Path(__file__).parents[1:3]))
    environment = os.environ | {"HOME": str(tmp_path), "PYTHONPATH": search_path, "WANDB_API_KEY": api_key}
    trace_path = tmp_path / "trace"
    subprocess.run(
        [*isolation, "-o", trace_path, sys.executable, "-c", script], env=environment, check=True, timeout=600
    )
    trace = trace_path.read_text()
    assert "AF_UNIX" in trace and not re.search("AF_INET", trace)
    logs = sorted(out.glob("wandb/offline-run-*/*.wandb"))
    assert {path.name for path in logs} == {f"run-{(out / 'wandb/run_id').read_text()}.wandb"}
    rows = [row for path in logs for row in read_wandb_rows(path)]
    for name in ("train/loss", "eval/loss"):
        expected = [(row["step"], row[name]) for row in read_history(out) if name in row]
        assert expected and sorted((row["step"], row[name]) for row in rows if name in row) == expected
    files = (path for path in tmp_path.rglob("*") if path.is_file() and path != trace_path)
    assert not [path for path in files if api_key.encode() in path.read_bytes()]
