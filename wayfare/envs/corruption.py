"""Five of ImageNet-C's image corruptions, with the parameters of the `imagecorruptions` package, and users' own."""

import functools
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from wayfare.envs.types import ImageBatch
from wayfare.envs.user_functions import fingerprint_function, get_function_name
from wayfare.errors import InputError
from wayfare.plugins import import_object
from wayfare.utils.fingerprints import Fingerprint, hash_fingerprint

type CorruptionFunction = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""Maps one uint8 [H, W, 3] frame, which it may modify, and that frame's generator to a frame of the same type."""

CUSTOM_KIND = "custom"
SEVERITIES = (1, 2, 3, 4, 5)
_DEFAULT_SEVERITY = 3
_NUM_QUANTILES = 1 << 16


def _to_uint8(values: np.ndarray) -> np.ndarray:
    # Round down, as the published code does. The margin stops float32 error from darkening uniform regions.
    return np.clip(values + 1e-3, 0, 255).astype(np.uint8)


@functools.cache
def _build_noise_table(sigma: float) -> np.ndarray:
    """Return equiprobable intensity offsets. A table lookup is several times faster than sampling a normal."""
    quantile = statistics.NormalDist(0, 255 * sigma).inv_cdf
    return np.floor([quantile((index + 0.5) / _NUM_QUANTILES) for index in range(_NUM_QUANTILES)]).astype(np.int16)


def _apply_noise(frame: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    offsets = _build_noise_table(sigma).take(rng.integers(_NUM_QUANTILES, size=frame.shape, dtype=np.uint16))
    return np.clip(frame + offsets, 0, 255).astype(np.uint8)


def _apply_motion_blur(frame: np.ndarray, strength: tuple[int, float], rng: np.random.Generator) -> np.ndarray:
    """Blur along a line within 45 degrees of horizontal, with half-Gaussian weights."""
    import cv2

    radius, sigma = strength
    angle = math.radians(rng.uniform(-45, 45))
    distances = np.arange(2 * radius + 1)
    rows, columns = (
        np.ceil(distances * component - 0.5).astype(int) for component in (math.sin(angle), math.cos(angle))
    )
    kernel = np.zeros((np.ptp(rows) + 1, columns.max() + 1), np.float32)
    np.add.at(kernel, (rows - rows.min(), columns), np.exp(-0.5 * np.square(distances / sigma)))
    anchor = (0, -int(rows.min()))
    return _to_uint8(cv2.filter2D(frame, cv2.CV_32F, kernel / kernel.sum(), None, anchor, 0, cv2.BORDER_REPLICATE))


def _apply_defocus(frame: np.ndarray, strength: tuple[int, float], _: object) -> np.ndarray:
    import cv2

    radius, sigma = strength
    # The published kernel's size decides how its softened edge is reflected, which brightens the two widest slightly.
    half_size = max(radius, 8)
    blur_size = 3 if radius <= 8 else 5
    disk = (np.hypot(*np.ogrid[-half_size : half_size + 1, -half_size : half_size + 1]) <= radius).astype(np.float32)
    return _to_uint8(
        cv2.filter2D(frame, cv2.CV_32F, cv2.GaussianBlur(disk / disk.sum(), (blur_size, blur_size), sigma))
    )


def _apply_jpeg(frame: np.ndarray, quality: int, _: object) -> np.ndarray:
    import cv2

    encoded = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


@functools.cache
def _build_brightness_table(amount: float) -> np.ndarray:
    """Return the new intensity by [HSV value, channel intensity]. Preserving hue and saturation is a scaling."""
    value, level = np.ogrid[:256, :256]
    return _to_uint8(np.minimum(value + 255 * amount, 255) * np.where(value, level / np.maximum(value, 1), 1))


def _apply_brightness(frame: np.ndarray, amount: float, _: object) -> np.ndarray:
    value = np.maximum(np.maximum(frame[..., :1], frame[..., 1:2]), frame[..., 2:])
    return _build_brightness_table(amount).take((value.astype(np.uint16) << 8) + frame)


_TRANSFORMS: dict[str, tuple[Callable[..., np.ndarray], tuple[object, ...]]] = {
    "noise": (_apply_noise, (0.08, 0.12, 0.18, 0.26, 0.38)),
    "motion": (_apply_motion_blur, ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15))),
    "jpeg": (_apply_jpeg, (25, 18, 15, 10, 7)),
    "defocus": (_apply_defocus, ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))),
    "brightness": (_apply_brightness, (0.1, 0.2, 0.3, 0.4, 0.5)),
}


@dataclass(frozen=True)
class Corruption:
    """One kind at one severity. As text it is `kind:severity`."""

    kind: str
    severity: int

    def __str__(self) -> str:
        return f"{self.kind}:{self.severity}"

    @classmethod
    def from_name(cls, name: str | CorruptionFunction) -> "Corruption":
        """Parse one name, such as `jpeg:5` or `module:function`, or wrap a function."""
        if callable(name):
            return CustomCorruption(CUSTOM_KIND, 1, get_function_name(name), name)
        parsed = parse_corruptions([name])
        if len(parsed) > 1:
            raise InputError(f"corruption is {name!r}, which is {len(parsed)} of them. Name one, or use --corrupt.")
        return parsed[0]

    def apply(self, frames: ImageBatch, seeds: Iterable[int | Sequence[int]]) -> ImageBatch:
        """Return a corrupted copy of uint8 [N, H, W, 3] frames. Each result depends only on its frame and its seed.

        A seed is one or more non-negative integers. A tensor is processed on the CPU, and returned as a tensor.
        """
        if not isinstance(frames, np.ndarray):
            return frames.new_tensor(self.apply(frames.cpu().numpy(), seeds))
        corrupted = np.empty_like(frames)
        for frame, result, seed in zip(frames, corrupted, seeds, strict=True):
            result[:] = self._transform_frame(frame, np.random.default_rng(seed))
        return corrupted

    @property
    def cache_key(self) -> str:
        """A text that is equal across runs only if the corrupted frames are."""
        return str(self)

    def _transform_frame(self, frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        transform, strengths = _TRANSFORMS[self.kind]
        return transform(np.ascontiguousarray(frame), strengths[self.severity - 1], rng)


@dataclass(frozen=True)
class CustomCorruption(Corruption):
    """A user's function. As text it is its `reference`, and `severity` numbers the functions of one run from 1."""

    reference: str
    function: CorruptionFunction = field(compare=False)

    def __str__(self) -> str:
        return self.reference

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        """The hashes of the function's source and parameters."""
        return fingerprint_function("corruption", self.function)

    @property
    def cache_key(self) -> str:
        return hash_fingerprint(self.fingerprint)

    def _transform_frame(self, frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        result = self.function(frame.copy(), rng)
        if not (isinstance(result, np.ndarray) and result.shape == frame.shape and result.dtype == np.uint8):
            actual = f"{result.dtype} {list(result.shape)}" if isinstance(result, np.ndarray) else f"{result!r:.80}"
            raise InputError(f"Corruption {self} must return a uint8 {list(frame.shape)} array, got {actual}.")
        return result


def is_function_reference(name: str) -> bool:
    """Return whether a corruption's name refers to a user's function, as `module:name` or `file.py:name`."""
    location, _, attribute = name.rpartition(":")
    return bool(location) and location not in (*_TRANSFORMS, "all") and not attribute.isdecimal() and attribute != "all"


def _import_corruption(reference: str, index: int) -> CustomCorruption:
    function = import_object(reference, "corruption", _TRANSFORMS)
    if not callable(function) or isinstance(function, type):
        raise InputError(f"Corruption {reference} must be a function of (frame, rng), got {function!r:.80}.")
    return CustomCorruption(CUSTOM_KIND, index + 1, reference, function)


def parse_corruptions(names: Iterable[str]) -> list[Corruption]:
    """Parse `kind`, `kind:severity` or `module:function`. Kind and severity may be `all`; severity defaults to 3."""
    parsed: list[Corruption] = []
    for name in dict.fromkeys(map(str, names)):
        if is_function_reference(name):
            parsed.append(_import_corruption(name, sum(1 for other in parsed if other.kind == CUSTOM_KIND)))
            continue
        kind, colon, level = name.partition(":")
        kinds = [known for known in _TRANSFORMS if kind in (known, "all")]
        severities = [value for value in SEVERITIES if level in (str(value), "all")] if colon else [_DEFAULT_SEVERITY]
        if not (kinds and severities):
            raise InputError(
                f"There is no corruption {name!r}. Use {', '.join(_TRANSFORMS)} or all, "
                "and for a severity other than 3 add 1 to 5 or all, as in jpeg:5. Give your own as module:function."
            )
        parsed += [Corruption(selected_kind, severity) for selected_kind in kinds for severity in severities]
    return list(dict.fromkeys(parsed))
