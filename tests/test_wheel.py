"""What someone gets who installs a wheel, and has no clone."""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def files(folder):
    return {
        path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The unpacked wheel. It is built from a copy, since building leaves files."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in ("wayfare", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    return site


def python(site, folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(site)}
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def test_it_holds_every_file_of_the_package_and_the_recipes(installed):
    recipes = {"configs" / name for name in files(ROOT / "configs")}
    assert files(installed / "wayfare") == files(ROOT / "wayfare") | recipes


def test_the_command_for_an_extra_needs_neither_a_clone_nor_wayfare_on_an_index(installed, tmp_path):
    code = "from wayfare.plugins import format_install_command; print(format_install_command('train'))"
    command = shlex.split(python(installed, tmp_path, "-c", code).stdout)
    libraries = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["train"]
    assert sys.executable in command
    assert list(map(Requirement, command[-len(libraries) :])) == list(map(Requirement, libraries))


def test_train_tells_how_to_get_the_recipes(installed, tmp_path):
    error = python(installed, tmp_path, "-m", "wayfare", "train", "--config", "configs/vlm-small.yaml").stderr
    assert str(installed) in error
    subprocess.run(shlex.split(error.split("`")[1]), cwd=tmp_path, check=True)
    assert files(tmp_path / "configs") == files(ROOT / "configs")
