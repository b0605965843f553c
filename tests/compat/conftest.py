import os
import subprocess
import sys
import textwrap

import pytest

from wayfare.compat.launcher import ExecConfig, build_environment

_PREAMBLE = """
import os, sys
import habitat_sim, magnum as mn, numpy as np

def create_simulator(*sensors, scene_id=os.environ["SCENE"], body={}, **options):
    config = habitat_sim.SimulatorConfiguration(scene_id=scene_id, **options)
    agent = habitat_sim.AgentConfiguration(sensor_specifications=list(sensors), **body)
    return habitat_sim.Simulator(habitat_sim.Configuration(config, [agent]))

def create_spec(sensor_type, **fields):
    return habitat_sim.CameraSensorSpec(uuid=sensor_type, sensor_type=habitat_sim.SensorType[sensor_type], **fields)

def get_error(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError(f"{function} raised no error.")
"""


@pytest.fixture
def scene_path(data):
    return data / "scene_datasets/mp3d/scan_small/scan_small.glb"


@pytest.fixture
def run_script(scene_path):
    """Return a function that runs Python source with the client modules, and returns its stderr.

    It returns only after every process that inherited stderr has exited, so a leaked engine causes a timeout.
    """

    def run(source, expected_status=0, **options):
        result = subprocess.run(
            [sys.executable, "-c", _PREAMBLE + textwrap.dedent(source)],
            env=build_environment(ExecConfig(device="cpu", **options)) | {"SCENE": os.fspath(scene_path)},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == expected_status, result.stderr
        return result.stderr

    return run
