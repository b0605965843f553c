"""Converts a client's frames to those of a task's sensor, or refuses them with the reason."""

import io
import math

import cv2
import numpy as np
from PIL import Image

from wayfare.errors import InputError
from wayfare.serving.messages import CameraSpec
from wayfare.sim import Sensor

MAX_CAMERA_PIXELS = 4096 * 2160
_FOV_TOLERANCE = 0.02
"""The fraction of a frame's side that may be filled by repeating its border."""
_MOUNT_HEIGHT_TOLERANCE = 0.1
_MAX_MEDIAN_DEPTH_METERS = 100
_MIN_FARTHEST_DEPTH_MILLIMETERS = 20


class FrameConverter:
    """Converts the frames of one sensor.

    Args:
        sensor: The sensor that the agent expects.
        spec: The client's camera, or None if its frames are already in the sensor's format.

    Raises:
        InputError: The camera's frames cannot be converted to the sensor's.
    """

    def __init__(self, sensor: Sensor, spec: CameraSpec | None) -> None:
        self._sensor = sensor
        self._spec = spec
        self._size = (spec.width, spec.height) if spec else (sensor.camera.width, sensor.camera.height)
        self._crop = None
        if spec:
            _check_camera(sensor, spec)
            self._crop = _compute_crop(sensor, spec)

    def convert(self, frame: object) -> np.ndarray:
        """Return uint8 [H, W, 3] for RGB, float32 [H, W, 1] in the sensor's range for depth, or int32 [H, W, 1]."""
        name = self._sensor.name
        is_color = self._sensor.output == "rgb"
        is_encoded = is_color and isinstance(frame, bytes)
        array = self._decode_image(frame) if isinstance(frame, bytes) and is_color else frame
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "iuf":
            raise InputError(f"`{name}` must be a numeric array, got {getattr(array, 'dtype', type(array).__name__)}.")
        width, height = self._size
        shape = (height, width, 3 if is_color else 1)
        if array.shape != shape and (is_color or array.shape != shape[:2]):
            fix = "It must match the stated camera." if self._spec else "To have it resized, state the `camera`."
            raise InputError(f"`{name}` must have shape {list(shape)}, got {list(array.shape)}. {fix}")
        array = array.reshape(shape)
        if self._sensor.output == "depth":
            return self._convert_depth(array)
        if not is_color:
            return self._resample(array.astype(np.int32))
        if array.dtype != np.uint8:
            raise InputError(f"`{name}` must have dtype uint8, got {array.dtype}.")
        array = self._resample(array)
        return array[..., ::-1] if self._spec and self._spec.color_order == "bgr" and not is_encoded else array

    def _decode_image(self, data: bytes) -> np.ndarray:
        try:
            with Image.open(io.BytesIO(data), formats=["JPEG", "PNG"]) as image:
                # The size is known from the header, before any memory is allocated.
                if image.size != self._size:
                    raise ValueError(f"its size is {image.size}, expected {self._size}")
                return np.asarray(image.convert("RGB"))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"`{self._sensor.name}` is not a valid JPEG or PNG frame: {error!s:.200}.") from None

    def _convert_depth(self, depth: np.ndarray) -> np.ndarray:
        name = self._sensor.name
        limits = self._sensor.depth_range
        if self._spec is None:
            low, high = (0, 1) if limits.normalize else (limits.low, limits.high)
            if depth.dtype.kind != "f" or not low - 1e-4 <= depth.min() <= depth.max() <= high + 1e-4:
                raise InputError(
                    f"`{name}` must be floats in [{low:g}, {high:g}], for {limits.low:g} to {limits.high:g} m, got "
                    f"{depth.dtype} in [{depth.min():g}, {depth.max():g}]. To send meters or millimeters, state the "
                    "`camera` with its `depth_unit`."
                )
            return depth.astype(np.float32, copy=False)
        is_integer = depth.dtype.kind != "f"
        with np.errstate(over="ignore"):
            depth = self._resample(depth.astype(np.float32))
        samples = depth[::4, ::4]
        samples = samples[np.isfinite(samples) & (samples > 0)]
        if self._spec.depth_unit == "m":
            if is_integer or (samples.size and np.median(samples) > _MAX_MEDIAN_DEPTH_METERS):
                raise InputError(
                    f"`{name}` has integers or a median above {_MAX_MEDIAN_DEPTH_METERS}, but `depth_unit` is m. "
                    "If it is in millimeters, state mm."
                )
        elif not is_integer and samples.size and samples.max() < _MIN_FARTHEST_DEPTH_MILLIMETERS:
            raise InputError(
                f"`{name}` is at most {samples.max():g}, but `depth_unit` is mm. If it is in meters, state m."
            )
        else:
            depth /= 1000
        # NaN is a hole, which Habitat reports as 0.
        depth = np.nan_to_num(depth, copy=False).clip(limits.low, limits.high)
        return (depth - limits.low) / (limits.high - limits.low) if limits.normalize else depth

    def _resample(self, frame: np.ndarray) -> np.ndarray:
        if self._crop is None:
            return frame
        camera = self._sensor.camera
        left, top, crop_width, crop_height = self._crop
        scale_x = crop_width / camera.width
        scale_y = crop_height / camera.height
        is_color = self._sensor.output == "rgb"
        if is_color and max(scale_x, scale_y) > 1.5:
            # A box filter of one output pixel's size prevents aliasing. An odd size does not shift the image.
            frame = cv2.blur(frame, (int(scale_x) | 1, int(scale_y) | 1))
        matrix = np.array([[scale_x, 0, left + scale_x / 2 - 0.5], [0, scale_y, top + scale_y / 2 - 0.5]])
        # Interpolated depth would put points between the surfaces at an edge.
        flags = (cv2.INTER_LINEAR if is_color else cv2.INTER_NEAREST) | cv2.WARP_INVERSE_MAP
        size = (camera.width, camera.height)
        resampled = cv2.warpAffine(frame, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return resampled.reshape(camera.height, camera.width, -1)


def _check_camera(sensor: Sensor, spec: CameraSpec) -> None:
    if sensor.camera.projection != "pinhole":
        raise InputError(f"`{sensor.name}` is not a pinhole camera. Send it in the task's format, with no `camera`.")
    if spec.width * spec.height > MAX_CAMERA_PIXELS:
        raise InputError(f"A camera may have {MAX_CAMERA_PIXELS:,} pixels, got {spec.width} x {spec.height}.")
    if sensor.output == "depth" and spec.depth_unit is None:
        raise InputError(f"The agent observes `{sensor.name}`, so the camera needs a `depth_unit`: m or mm.")
    if spec.mount_height is not None and abs(spec.mount_height - sensor.height) > _MOUNT_HEIGHT_TOLERANCE:
        raise InputError(
            f"The camera's `mount_height` is {spec.mount_height:g} m, but the agent expects {sensor.height:g} m. If "
            f"the agent supports that height, load it with --camera-height {spec.mount_height:g}."
        )


def _compute_crop(sensor: Sensor, spec: CameraSpec) -> tuple[float, float, float, float]:
    """Return the left, top, width and height of the sensor's field of view in the client's frame, in pixels."""
    if spec.intrinsics:
        focal_x, focal_y, center_x, center_y = spec.intrinsics
        center_x += 0.5
        center_y += 0.5
    else:
        assert spec.hfov
        focal_x = focal_y = spec.width / 2 / math.tan(math.radians(spec.hfov) / 2)
        center_x = spec.width / 2
        center_y = spec.height / 2
    if not (center_x < spec.width and center_y < spec.height):
        raise InputError(f"`intrinsics` must be fx, fy, cx, cy, with the center in the frame, got {spec.intrinsics}.")
    camera = sensor.camera
    crop_width = camera.width * focal_x / camera.focal_length
    crop_height = camera.height * focal_y / camera.focal_length
    coverage = min(
        2 * min(center_x, spec.width - center_x) / crop_width, 2 * min(center_y, spec.height - center_y) / crop_height
    )
    if coverage < 1 - _FOV_TOLERANCE:
        max_hfov = math.degrees(2 * math.atan(coverage * math.tan(math.radians(camera.hfov) / 2)))
        raise InputError(
            f"The camera's field of view is too narrow for `{sensor.name}`, which is {camera.width} x {camera.height} "
            f"with hfov {camera.hfov:g}. At that aspect ratio, the camera covers hfov {max_hfov:.1f}. Use a wider "
            f"camera or, if the agent supports it, load it with --hfov {math.floor(max_hfov)}."
        )
    return center_x - crop_width / 2, center_y - crop_height / 2, crop_width, crop_height
