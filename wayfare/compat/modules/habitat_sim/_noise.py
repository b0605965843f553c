"""Sensor and actuation noise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import magnum as mn
import numpy as np
from _wayfare_support import raise_unsupported

from ._controls import ActuationSpec, SceneNodeControl
from ._engine import SETTINGS, call_engine, print_notice
from .registry import registry
from .scene import SceneNode
from .sensor import SensorSpec, SensorType


class SensorNoiseModel:
    """The base class of noise models. A subclass defines `is_valid_sensor_type` and `apply`."""

    def __init__(self, *, gpu_device_id: int | None = None) -> None:
        self.gpu_device_id = gpu_device_id

    def apply(self, sensor_observation: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define apply.")

    def __call__(self, sensor_observation: Any) -> Any:
        return self.apply(sensor_observation)


def create_noise_model(spec: SensorSpec, gpu_device_id: int) -> SensorNoiseModel | None:
    """Return the registered model that `spec` names, or None for "None"."""
    if spec.noise_model == "None":
        return None
    model_class = registry.get_noise_model(spec.noise_model)
    if model_class is None:
        raise_unsupported(f"The sensor {spec.uuid!r}", f"the noise model {spec.noise_model}")
    if not model_class.is_valid_sensor_type(spec.sensor_type):
        raise AssertionError(f"The noise model {spec.noise_model} does not apply to {spec.sensor_type}.")
    return model_class(**{"gpu_device_id": gpu_device_id, **spec.noise_model_kwargs})


@dataclass
class PyRobotNoisyActuationSpec(ActuationSpec):
    robot: str = "LoCoBot"
    controller: str = "ILQR"
    noise_multiplier: float = 1.0


def _sample_seed() -> int:
    """Draw from NumPy's global generator, which is what habitat-lab seeds."""
    return int(np.random.randint(2**31))  # noqa: NPY002


def _define_noisy_motion(is_turn: bool, sign: int) -> type:
    class NoisyMotion(SceneNodeControl):
        def __call__(self, scene_node: SceneNode, actuation_spec: PyRobotNoisyActuationSpec) -> None:
            spec = actuation_spec
            noise = {"actuation": float(spec.noise_multiplier), "robot": spec.robot, "controller": spec.controller}
            forward, right, angle = call_engine("sample_motion", noise, is_turn, float(spec.amount), _sample_seed())
            axes = scene_node.rotation.to_matrix()
            scene_node.translate((axes[0] * right - axes[2] * forward) * (1 if is_turn else sign))
            scene_node.rotate_y_local(mn.Rad(angle * (sign if is_turn else 1)))
            scene_node.rotation = scene_node.rotation.normalized()

    return NoisyMotion


for _name, _sign in (("move_forward", 1), ("move_backward", -1), ("turn_left", 1), ("turn_right", -1)):
    _control = _define_noisy_motion(_name.startswith("turn"), _sign)
    registry.register_move_fn(_control, name=f"pyrobot_noisy_{_name}", body_action=True)


@registry.register_noise_model
class RedwoodDepthNoiseModel(SensorNoiseModel):
    def __init__(self, *, gpu_device_id: int | None = None, noise_multiplier: float = 1.0) -> None:
        super().__init__(gpu_device_id=gpu_device_id)
        self.noise_multiplier = noise_multiplier
        if SETTINGS["depth_distortion_file"] is None:
            print_notice("Redwood depth noise omits the sensor's distortion, unless --depth-distortion-file is given.")

    @staticmethod
    def is_valid_sensor_type(sensor_type: SensorType) -> bool:
        return sensor_type == SensorType.DEPTH

    def apply(self, sensor_observation: Any) -> np.ndarray:
        if not isinstance(sensor_observation, np.ndarray):
            raise_unsupported("RedwoodDepthNoiseModel", "support for gpu2gpu_transfer")
        table_path = SETTINGS["depth_distortion_file"]
        return call_engine(
            "add_depth_noise", sensor_observation, float(self.noise_multiplier), table_path, _sample_seed()
        )
