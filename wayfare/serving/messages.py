"""The requests of protocol version 1, and their parser. No field names a file or a module."""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from wayfare.client import unpack_message
from wayfare.errors import InputError
from wayfare.sim.camera import MAX_SIDE

MAX_MESSAGE_VALUES = 50_000
"""The limit on a request's values outside arrays. Each becomes a Python object, which takes time and memory."""
MAX_TEXT_LENGTH = 10_000
"""The limit on an instruction, an answer or a question, in characters."""

_Seed = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]
_Side = Annotated[int, msgspec.Meta(ge=1, le=MAX_SIDE)]
_Positive = Annotated[float, msgspec.Meta(ge=1e-3, le=1e6)]
_Name = Annotated[str, msgspec.Meta(max_length=1000)]
ImageFormat = Literal["raw", "jpeg"]


class CameraSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A client's undistorted pinhole camera, which faces forward. It has either `hfov` or `intrinsics`."""

    width: _Side
    height: _Side
    hfov: Annotated[float, msgspec.Meta(ge=1, le=179)] | None = None
    """In degrees."""
    intrinsics: tuple[_Positive, _Positive, _Positive, _Positive] | None = None
    """fx, fy, cx and cy in pixels, in OpenCV's convention: the first pixel's center is at 0."""
    mount_height: _Positive | None = None
    """Meters above the floor."""
    color_order: Literal["rgb", "bgr"] = "rgb"
    depth_unit: Literal["m", "mm"] | None = None

    def __post_init__(self) -> None:
        if (self.hfov is None) == (self.intrinsics is None):
            raise ValueError("A camera needs exactly one of `hfov` and `intrinsics`")


class BodySpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A client's dimensions and action magnitudes, in meters and degrees. A field that is None is not checked."""

    height: _Positive | None = None
    radius: _Positive | None = None
    step: _Positive | None = None
    turn: _Positive | None = None
    tilt: _Positive | None = None
    dead_reckoning: bool = False
    """Whether `gps` and `compass` may be integrated from the actions, although the agent observes depth."""


class Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="type"):
    """A client's message. The server sends one reply to each."""


class Configure(Request, tag="configure", frozen=True):
    camera: CameraSpec | None = None
    depth_camera: CameraSpec | None = None
    """Defaults to `camera`."""
    body: BodySpec = BodySpec()


class ResetAgent(Request, tag="reset", frozen=True):
    seed: _Seed = 0


class Act(Request, tag="act", frozen=True):
    observation: dict[str, Any]


class ListEpisodes(Request, tag="list_episodes", frozen=True):
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0
    count: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1000


class ResetEnv(Request, tag="reset", frozen=True):
    episode: _Name | int
    seed: _Seed = 0
    image_format: ImageFormat = "raw"


class Step(Request, tag="step", frozen=True):
    action: Any
    extras: dict[str, Any] | None = None


class SaveState(Request, tag="save_state", frozen=True):
    pass


class RestoreState(Request, tag="restore_state", frozen=True):
    state: _Name
    seed: _Seed | None = None
    image_format: ImageFormat = "raw"


class DeleteState(Request, tag="delete_state", frozen=True):
    state: _Name


class CloseSession(Request, frozen=True):
    """Queued by the server when a connection ends. No client can send it."""


_REQUEST_TYPES: dict[str, object] = {
    "agent": Configure | ResetAgent | Act,
    "env": ListEpisodes | ResetEnv | Step | SaveState | RestoreState | DeleteState,
}
_UNTYPED_FIELDS = ("observation", "action", "extras")


def parse_request(data: bytes | str, service: str) -> Request:
    """Decode and validate a WebSocket message to the `service` agent or env. Raises `InputError` if it is invalid."""
    if isinstance(data, str):
        raise InputError("A request must be a binary WebSocket message in MessagePack, got text.")
    try:
        message = unpack_message(data, MAX_MESSAGE_VALUES)
    except ValueError as error:
        raise InputError(str(error)) from None
    return convert_request(message, service)


def convert_request(message: dict[str, Any], service: str) -> Request:
    """Validate a decoded message. For an agent, one without `type` is an observation, as openpi's client sends."""
    if service == "agent" and "type" not in message:
        message = {"type": "act", "observation": message}
    fields = {key: value if key in _UNTYPED_FIELDS else _to_builtin(value) for key, value in message.items()}
    try:
        return msgspec.convert(fields, _REQUEST_TYPES[service])
    except msgspec.ValidationError as error:
        raise InputError(f"The request is invalid: {error!s:.300}.") from None


def _to_builtin(value: object, depth: int = 2) -> object:
    """Convert NumPy's scalars and short vectors, down to the elements of a camera's fields."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.shape in ((), (4,))):
        return value.tolist()
    if depth and isinstance(value, dict):
        return {key: _to_builtin(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_to_builtin(item, depth - 1) for item in value]
    return value
