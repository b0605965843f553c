"""Builds the environment variables with which a command imports Wayfare's `habitat_sim`."""

import json
import os
import re
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from wayfare.errors import InputError

MODULES_DIRECTORY = Path(__file__).with_name("modules")
_INTERPRETER_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "LD_PRELOAD")
"""The engine process gets the launcher's values of these, because the command may activate another environment."""


@dataclass(frozen=True, kw_only=True)
class ExecConfig:
    """Run a command with Wayfare's habitat_sim and magnum modules: wayfare exec [OPTIONS] -- COMMAND..."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The renderer. auto uses CUDA where it is available. The program's gpu_device_id selects the GPU."""
    habitat_version: str | None = None
    """The habitat-sim release to follow, such as 0.2.5. Defaults to habitat-lab's version, or else 0.3.3."""
    subprocess: bool = False
    """Run the engine in a child process even if the command uses Wayfare's own Python environment."""
    depth_distortion_file: Path | None = None
    """habitat-sim's redwood-depth-dist-model.npy, which adds one sensor's calibration error to Redwood depth noise."""


def build_environment(config: ExecConfig) -> dict[str, str]:
    """Return this process's environment variables, with the client modules first on `PYTHONPATH`."""
    if config.habitat_version is not None and not re.fullmatch(r"0\.(1\.7|2\.[0-5]|3\.[0-4])", config.habitat_version):
        raise InputError(f"habitat_version must be a release from 0.1.7 to 0.3.4, got {config.habitat_version!r}.")
    inherited_paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    engine_variables = {name: os.environ.get(name) for name in _INTERPRETER_VARIABLES}
    # The package's parent directory is included for a clone that is not installed.
    engine_paths = [Path(__file__).parents[2], *(Path(path).absolute() for path in inherited_paths)]
    engine_variables["PYTHONPATH"] = os.pathsep.join(map(str, engine_paths))
    settings = {**asdict(config), "python": sys.executable, "prefix": sys.prefix, "variables": engine_variables}
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(MODULES_DIRECTORY), *inherited_paths]),
        "WAYFARE_EXEC": json.dumps(settings, default=os.path.abspath),
    }
