"""Small files for tests, made in code."""

import gzip
import io
import json
import math
import struct
from pathlib import Path

import numpy as np
from PIL import Image

SMALL_SCENE_PATH = "scene_datasets/mp3d/scan_small/scan_small"
R2R_SPLIT_PATH = "datasets/R2R_VLNCE_v1-3_preprocessed/val_unseen/val_unseen"


def read_json(path):
    return json.loads(gzip.decompress(Path(path).read_bytes()))


def write_json(path, tree):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(tree).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def read_small_episodes(data):
    """The stored R2R episodes of scan_small, as dicts."""
    return [
        each for each in read_json(data / f"{R2R_SPLIT_PATH}.json.gz")["episodes"] if "scan_small" in each["scene_id"]
    ]


def yaw_to_quaternion(yaw):
    return [0.0, math.sin(yaw / 2), 0.0, math.cos(yaw / 2)]


def encode_png(pixels):
    stream = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(stream, "PNG")
    return stream.getvalue()


def build_glb(corners, uv=None, colours=None, image=None, sampler=None, factor=None, node=None, **top_level):
    """A .glb of one primitive, from [T, 3, 3] corners in the *world* frame. The file itself is Z-up."""
    binary, views = b"", []

    def view(content):
        nonlocal binary
        views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": len(content)})
        binary += content + b"\0" * (-len(content) % 4)
        return len(views) - 1

    accessors, attributes = [], {}
    points = np.reshape(corners, (-1, 3))[:, [0, 2, 1]] * [1, -1, 1]
    for name, values in {"POSITION": points, "TEXCOORD_0": uv, "COLOR_0": colours}.items():
        if values is not None:
            values = np.asarray(values, "<f4").reshape(len(points), -1)
            attributes[name] = len(accessors)
            kind = {"componentType": 5126, "count": len(values), "type": f"VEC{values.shape[1]}"}
            accessors.append({"bufferView": view(values.tobytes()), **kind})
    material = {"baseColorFactor": [*(factor or (1, 1, 1)), 1]}
    tree = {"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0, **(node or {})}]}
    if image is not None:
        material["baseColorTexture"] = {"index": 0}
        tree |= {"images": [{"bufferView": view(image)}], "samplers": [sampler or {}]}
        tree["textures"] = [{"source": 0, "sampler": 0}]
    tree |= {"meshes": [{"primitives": [{"attributes": attributes, "material": 0}]}], "accessors": accessors}
    tree |= {"materials": [{"pbrMetallicRoughness": material}], "bufferViews": views}
    text = json.dumps(tree | {"buffers": [{"byteLength": len(binary)}]} | top_level).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN\0") + binary
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
