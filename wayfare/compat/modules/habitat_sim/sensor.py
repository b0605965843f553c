"""Sensor specifications, and the cameras that they attach to scene nodes."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import magnum as mn
import numpy as np
from _wayfare_support import define_unsupported_class, raise_unsupported

from .geo import to_point
from .scene import SceneNode

SensorType = enum.Enum("SensorType", "NONE CUSTOM COLOR DEPTH SEMANTIC AUDIO", start=0)
SensorSubType = enum.Enum("SensorSubType", "NONE CUSTOM PINHOLE ORTHOGRAPHIC FISHEYE EQUIRECTANGULAR IMPULSERESPONSE")
FisheyeSensorModelType = enum.Enum("FisheyeSensorModelType", "DOUBLE_SPHERE")
AudioSensor = define_unsupported_class("habitat_sim.sensor.AudioSensor", "audio")
AudioSensorSpec = define_unsupported_class("habitat_sim.sensor.AudioSensorSpec", "audio")
FisheyeSensorSpec = define_unsupported_class("habitat_sim.sensor.FisheyeSensorSpec", "fisheye cameras")
FisheyeSensorDoubleSphereSpec = define_unsupported_class(
    "habitat_sim.sensor.FisheyeSensorDoubleSphereSpec", "fisheye cameras"
)

_NEAR = 0.01
_OUTPUTS = {SensorType.COLOR: "rgb", SensorType.DEPTH: "depth", SensorType.SEMANTIC: "semantic"}
_PROJECTIONS = {SensorSubType.PINHOLE: "pinhole", SensorSubType.EQUIRECTANGULAR: "equirectangular"}


@dataclass(eq=False)
class SensorSpec:
    """The base of all specifications, and 0.1.7's camera, whose `parameters` may have "hfov", "near" and "far"."""

    uuid: str = "rgba_camera"
    sensor_type: Any = SensorType.COLOR
    sensor_subtype: Any = SensorSubType.PINHOLE
    position: Any = field(default_factory=lambda: to_point([0, 1.5, 0]))
    orientation: Any = field(default_factory=lambda: to_point([0, 0, 0]))
    resolution: Any = field(default_factory=lambda: [84, 84])
    """Height, then width."""
    channels: int = 4
    encoding: str = "rgba_uint8"
    gpu2gpu_transfer: bool = False
    noise_model: str = "None"
    noise_model_kwargs: dict = field(default_factory=dict)
    parameters: dict = field(default_factory=dict)


@dataclass(eq=False)
class VisualSensorSpec(SensorSpec):
    resolution: Any = field(default_factory=lambda: [128, 128])
    near: float = _NEAR
    far: float = 1000.0
    clear_color: Any = field(default_factory=lambda: mn.Color4(0, 0, 0, 1))


@dataclass(eq=False)
class CameraSensorSpec(VisualSensorSpec):
    hfov: Any = 90.0
    ortho_scale: float = 0.1


@dataclass(eq=False)
class EquirectangularSensorSpec(VisualSensorSpec):
    uuid: str = "equirectangular"
    sensor_subtype: Any = SensorSubType.EQUIRECTANGULAR


class Sensor:
    """A camera on its own child node of `parent`. Its projection is fixed when it is created."""

    __slots__ = ("_camera", "_far", "_output", "_spec", "node")

    def __init__(self, parent: SceneNode, spec: SensorSpec) -> None:
        self._spec = spec
        self.set_projection_params(spec)
        self.node = parent.create_child()
        self.set_transformation_from_spec()

    def set_projection_params(self, sensor_spec: SensorSpec) -> None:
        def get_parameter(name: str, default: float) -> float:
            value = sensor_spec.parameters.get(name, getattr(sensor_spec, name, default))
            return float(mn.Deg(value))

        name = f"The sensor {sensor_spec.uuid!r}"
        if sensor_spec.sensor_type not in _OUTPUTS:
            raise_unsupported(name, f"sensor_type {sensor_spec.sensor_type}")
        if sensor_spec.sensor_subtype not in _PROJECTIONS:
            raise_unsupported(name, f"sensor_subtype {sensor_spec.sensor_subtype}")
        if not math.isclose(get_parameter("near", _NEAR), _NEAR, rel_tol=1e-5):
            raise_unsupported(name, f"a near plane other than {_NEAR} m")
        if list(mn.Color4(*getattr(sensor_spec, "clear_color", (0, 0, 0)))) != [0, 0, 0, 1]:
            raise_unsupported(name, "a clear_color other than black")
        height, width = map(int, sensor_spec.resolution)
        self._output = _OUTPUTS[sensor_spec.sensor_type]
        self._far = get_parameter("far", 1000)
        self._camera: dict[str, Any] = {
            "width": width,
            "height": height,
            "hfov": get_parameter("hfov", 90),
            "projection": _PROJECTIONS[sensor_spec.sensor_subtype],
        }

    def set_transformation_from_spec(self) -> None:
        self.node.translation = list(self._spec.position)
        self.node.rotation = mn.Quaternion()
        for rotate, angle in zip((self.node.rotate_x, self.node.rotate_y, self.node.rotate_z), self._spec.orientation):
            if angle:
                rotate(mn.Rad(angle))

    def specification(self) -> SensorSpec:
        return self._spec

    def is_visual_sensor(self) -> bool:
        return True

    def zoom(self, factor: float) -> None:
        raise_unsupported("CameraSensor.zoom", "camera zoom (set fov instead)")

    @property
    def object(self) -> SceneNode:
        return self.node

    @property
    def framebuffer_size(self) -> mn.Vector2i:
        return mn.Vector2i(self._camera["width"], self._camera["height"])

    @property
    def hfov(self) -> mn.Deg:
        return mn.Deg(self._camera["hfov"])

    @hfov.setter
    def hfov(self, angle: Any) -> None:
        self._camera["hfov"] = float(mn.Deg(angle))

    fov = hfov

    @property
    def render_camera(self) -> SimpleNamespace:
        """A snapshot of a pinhole camera's `projection_matrix`, `camera_matrix` and `viewport`."""
        if self._camera["projection"] != "pinhole":
            raise_unsupported("Sensor.render_camera", "a projection matrix for equirectangular cameras")
        scale = 1 / math.tan(math.radians(self._camera["hfov"]) / 2)
        aspect_ratio = self._camera["width"] / self._camera["height"]
        projection = np.diag([scale, scale * aspect_ratio, (self._far + _NEAR) / (_NEAR - self._far), 0])
        projection[2, 3] = 2 * self._far * _NEAR / (_NEAR - self._far)
        projection[3, 2] = -1
        return SimpleNamespace(
            node=self.node,
            projection_matrix=mn.Matrix4(projection),
            camera_matrix=self.node.absolute_transformation().inverted(),
            viewport=self.framebuffer_size,
        )


VisualSensor = CameraSensor = EquirectangularSensor = Sensor


class SensorFactory:
    @staticmethod
    def create_sensors(node: SceneNode, specs: list[SensorSpec]) -> dict[str, Sensor]:
        node.subtree_sensors.update({spec.uuid: Sensor(node, spec) for spec in specs})
        return node.subtree_sensors

    @staticmethod
    def delete_subtree_sensor(node: SceneNode, uuid: str) -> None:
        del node.subtree_sensors[uuid]
