"""Compares two recordings of `exec_rollouts.py`: habitat-sim's, and one made under `wayfare exec`.

python benchmarks/exec_agreement.py real.npz exec.npz --data DIR
"""

import argparse
import gzip
import json
import math
from pathlib import Path

import numpy as np

from wayfare.tasks.continuous.dtw import compute_dtw

GROUND_TRUTH_PATH = "datasets/R2R_VLNCE_v1-3_preprocessed/val_unseen/val_unseen_gt.json.gz"
SUCCESS_DISTANCE = 3.0
MAX_DEPTH = 10.0


def compute_ndtw(positions: np.ndarray, reference_path: list) -> float:
    has_moved = np.r_[True, np.diff(positions, axis=0).any(1)]
    return math.exp(-compute_dtw(positions[has_moved], reference_path) / (len(reference_path) * SUCCESS_DISTANCE))


def print_rollout_agreement(expected: dict, actual: dict, ground_truth: dict, policy: str) -> None:
    position_errors = []
    metric_errors = []
    for key in (key for key in expected if key.startswith(policy) and key.endswith("positions")):
        episode_id = key.split("/")[1]
        same_length = len(expected[key]) == len(actual[key])
        position_errors.append(np.linalg.norm(expected[key] - actual[key], axis=1).max() if same_length else math.inf)
        expected_metrics, actual_metrics = (
            np.r_[
                recording[f"{policy}/{episode_id}/metrics"][:2],
                compute_ndtw(recording[key], ground_truth[episode_id]["locations"]),
            ]
            for recording in (expected, actual)
        )
        metric_errors.append(np.abs(expected_metrics - actual_metrics).max())
    print(
        f"{policy}: of {len(position_errors)} episodes, {np.sum(np.array(position_errors) <= 1e-4)} have positions "
        f"within 0.1 mm (maximum {1000 * max(position_errors):.4f} mm), and {np.sum(np.array(metric_errors) <= 1e-3)} "
        "have SR, SPL and nDTW within 1e-3"
    )


def print_frame_agreement(expected: dict, actual: dict) -> None:
    squared_errors = (expected["rgb"].astype(float) - actual["rgb"]) ** 2
    psnr = 10 * np.log10(255**2 / squared_errors.mean((1, 2, 3)))
    depth_matches = np.abs(expected["depth"] - actual["depth"]) * MAX_DEPTH <= 0.002
    print(
        f"{len(psnr)} frames: PSNR minimum {psnr.min():.1f} dB, median {np.median(psnr):.1f} dB; "
        f"{depth_matches.mean():.3%} of depth within 2 mm"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("expected", type=Path)
    parser.add_argument("actual", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    expected = dict(np.load(arguments.expected))
    actual = dict(np.load(arguments.actual))
    ground_truth = json.loads(gzip.decompress((arguments.data / GROUND_TRUTH_PATH).read_bytes()))
    for policy in ("replay", "random", "follower"):
        print_rollout_agreement(expected, actual, ground_truth, policy)
    if "rgb" in expected:
        print_frame_agreement(expected, actual)


if __name__ == "__main__":
    main()
