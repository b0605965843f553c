"""Draw one square on both backends with each glTF feature, and print how far the pictures are apart.

python benchmarks/habitat_materials.py --habitat-python PYTHON [--sheet pairs.png]
"""

import base64
import contextlib
import json
import shutil
import struct
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tyro

from wayfare.errors import WayfareError
from wayfare.sim import Camera, Sensor
from wayfare.sim.builders import create_scene_cache, create_simulator
from wayfare.sim.config import SimulatorConfig
from wayfare.sim.simulator import EmbodimentConfig, EpisodeStart

ANY_NAVMESH = Path(__file__).parents[1] / "tests/data/scene_datasets/mp3d/scan_small/scan_small.navmesh"
SENSORS = [Sensor(name=name, output=name, camera=Camera(128, 128), height=0) for name in ("rgb", "depth")]
SQUARE = np.float32([[-1, -1, -1.2], [1, -1, -1.6], [1, 1, -1.6], [-1, 1, -1.2]])
"""In the world frame, facing the camera."""
PAINT = np.float32([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0.2], [0.5, 0.5, 0.5, 1]])
TINT, CLAMP, MIRROR, NEAREST, LINEAR = [0.8, 0.4, 0.2, 1], 33071, 33648, 9728, 9729
MOVED = {"offset": [0.2, 0.1], "scale": [0.5, 1.5]}
UNLIT = {"extensions": {"KHR_materials_unlit": {}}}

CASES: dict[str, dict[str, Any]] = {
    "no material": {"base": None},
    "empty material": {},
    "base colour factor": {"base": {"baseColorFactor": TINT}},
    "unlit factor": {"base": {"baseColorFactor": TINT}, "material": UNLIT},
    "emissive": {"base": {"baseColorFactor": TINT}, "material": {"emissiveFactor": [0, 0, 1]}},
    "vertex colours, no material": {"base": None, "colours": PAINT},
    "vertex colours": {"colours": PAINT[:, :3]},
    "vertex colours as bytes": {"colours": np.uint8(PAINT * 255)},
    "vertex colours and factor": {"colours": PAINT, "base": {"baseColorFactor": TINT}},
    "vertex colours and texture": {"colours": PAINT, "sampler": {}},
    "texture": {"sampler": {}},
    "unlit texture": {"sampler": {}, "material": UNLIT},
    "texture and factor": {"sampler": {}, "base": {"baseColorFactor": TINT}},
    "grey texture": {"sampler": {}, "channels": 1},
    "alpha mask": {"sampler": {}, "channels": 4, "material": {"alphaMode": "MASK"}},
    "alpha blend": {"sampler": {}, "channels": 4, "material": {"alphaMode": "BLEND"}},
    "clamp": {"sampler": {"wrapS": CLAMP, "wrapT": CLAMP}},
    "clamp one way": {"sampler": {"wrapS": CLAMP}},
    "mirror": {"sampler": {"wrapS": MIRROR, "wrapT": MIRROR}},
    "nearest": {"sampler": {"magFilter": NEAREST, "minFilter": NEAREST}},
    **{f"far, filter {k}": {"sampler": {"minFilter": k}, "repeats": 41} for k in (NEAREST, LINEAR, *range(9984, 9988))},
    "texture moved and scaled": {"sampler": {}, "transform": MOVED},
    "texture rotated": {"sampler": {}, "transform": MOVED | {"rotation": 0.5}},
    "mirrored node": {"sampler": {}, "node": {"scale": [-1, 1, 1]}},
    "mirrored node, from behind": {"sampler": {}, "node": {"scale": [-1, 1, 1]}, "backwards": True},
    "double-sided, from behind": {"sampler": {}, "material": {"doubleSided": True}, "backwards": True},
    "Y-up stage config": {"sampler": {}, "stage": {"up": [0, 1, 0], "front": [0, 0, -1]}},
}


def glb(case: dict[str, Any]) -> bytes:
    corners = SQUARE if "stage" in case else SQUARE[:, [0, 2, 1]] * np.float32([1, -1, 1])
    uv = (SQUARE[:, :2] + np.float32(0.4)) * np.float32(case.get("repeats", 1))
    arrays = {"POSITION": corners, "TEXCOORD_0": uv} | ({"COLOR_0": case["colours"]} if "colours" in case else {})
    order = [0, 1, 2, 0, 2, 3][:: -1 if case.get("backwards") else 1]
    binary, views, accessors = b"", [], []
    for values in arrays.values():
        is_bytes, content = values.dtype == np.uint8, values[order].tobytes()
        form = {"componentType": 5121 if is_bytes else 5126, "normalized": is_bytes, "type": f"VEC{values.shape[1]}"}
        accessors.append(form | {"bufferView": len(views), "count": len(order)})
        views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": len(content)})
        binary += content
    views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": 4 * len(order)})
    binary += np.arange(len(order), dtype=np.uint32).tobytes()
    accessors.append({"componentType": 5125, "type": "SCALAR", "bufferView": len(arrays), "count": len(order)})
    primitive = {"attributes": {name: index for index, name in enumerate(arrays)}, "indices": len(arrays)}
    tree = {
        "asset": {"version": "2.0"},
        "extensionsUsed": ["KHR_texture_transform", "KHR_materials_unlit"],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0} | case.get("node", {})],
        "meshes": [{"primitives": [primitive]}],
        "buffers": [{"byteLength": len(binary)}],
        "bufferViews": views,
        "accessors": accessors,
    }
    if (base := case.get("base", {})) is not None:
        primitive["material"] = 0
        if "sampler" in case:
            texels = np.random.default_rng(0).integers(256, size=(8, 8, case.get("channels", 3)), dtype=np.uint8)
            uri = "data:image/png;base64," + base64.b64encode(cv2.imencode(".png", texels)[1]).decode()
            tree |= {"images": [{"uri": uri}], "samplers": [case["sampler"]], "textures": [{"source": 0, "sampler": 0}]}
            moved = {"extensions": {"KHR_texture_transform": case["transform"]}} if "transform" in case else {}
            base = base | {"baseColorTexture": {"index": 0} | moved}
        tree["materials"] = [{"pbrMetallicRoughness": base} | case.get("material", {})]
    text = json.dumps(tree).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def draw(engine: SimulatorConfig, scene: Path) -> tuple[np.ndarray, np.ndarray]:
    with contextlib.closing(
        create_simulator(engine, 1, create_scene_cache(engine, EmbodimentConfig()), SENSORS)
    ) as simulator:
        simulator.reset(np.array([0]), [EpisodeStart(scene, (0, 0, 0), (0, 0, 0, 1), [])])
        frames = simulator.observe(np.array([0]))
    return frames["rgb"][0], frames["depth"][0]


def main(habitat_python: Path, sheet: Path | None = None, only: str = "") -> None:
    engines, pairs = (SimulatorConfig(), SimulatorConfig(backend="habitat", habitat_python=habitat_python)), []
    print(f"{'':30}RGB error, of 255; share of depth that differs; centre pixel embedded, then in Habitat")
    for name, case in CASES.items():
        if only not in name:
            continue
        with tempfile.TemporaryDirectory() as folder:
            scene = Path(folder, "square.glb")
            scene.write_bytes(glb(case))
            shutil.copy(ANY_NAVMESH, scene.with_suffix(".navmesh"))
            if "stage" in case:
                scene.with_suffix(".stage_config.json").write_text(json.dumps(case["stage"]))
            try:
                (ours, our_depth), (theirs, their_depth) = (draw(engine, scene) for engine in engines)
            except WayfareError as error:
                print(f"{name:30}{error}")
                continue
        error, misses = cv2.absdiff(ours, theirs).mean(), (np.abs(our_depth - their_depth) > 1e-3).mean()
        print(f"{name:30}{error:7.2f}{misses:7.1%}  {ours[64, 64]} {theirs[64, 64]}", flush=True)
        pairs.append(cv2.putText(np.hstack([ours, theirs]), name, (2, 9), cv2.FONT_HERSHEY_PLAIN, 0.8, (255, 255, 0)))
    if sheet:
        pairs += [np.zeros_like(pairs[0])] * (-len(pairs) % 4)
        cv2.imwrite(str(sheet), np.vstack([np.hstack(pairs[k : k + 4]) for k in range(0, len(pairs), 4)])[..., ::-1])


if __name__ == "__main__":
    tyro.cli(main)
