"""The files that commit 14988e7 wrote. See tests/data/released/version_1/README.md."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from wayfare.cli import main


@pytest.fixture(scope="session")
def extracted_fixtures(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(data / "released/version_1/fixtures.tar.xz", directory, filter="data")
    for name in ("scan_small.glb", "scan_small.house", "scan_small_semantic.ply"):
        link = directory / "dataset/scene_datasets/own/scan_small" / name
        link.symlink_to(data / "scene_datasets/mp3d/scan_small" / name)
    (directory / "frames").symlink_to(data / "tours/version_1/videos/house/frames")
    # That commit identified a VLM's weights by modification time, which the archive rounds to seconds.
    for entry in json.loads((directory / "runs/vlm/run.json").read_text())["vlm"]["weights"]:
        name, _, modified_ns = entry.split()
        (path,) = directory.glob(f"training/vlm/checkpoints/*/{name}")
        os.utime(path, ns=(int(modified_ns), int(modified_ns)))
    return directory


@pytest.fixture(autouse=True)
def working_directory(extracted_fixtures, tmp_path, monkeypatch):
    """Run each test in its own copy, since the stored settings hold relative paths."""
    monkeypatch.chdir(shutil.copytree(extracted_fixtures, tmp_path / "released", symlinks=True))


@pytest.fixture
def repeat_command():
    """Return a function that repeats the command line that wrote a directory."""

    def run(directory):
        command = json.loads(Path("commands.json").read_text())[directory]
        main([*shlex.split(command), "--out", directory, "--quiet"])

    return run
