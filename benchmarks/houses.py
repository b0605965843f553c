"""Measure the house generator.

python benchmarks/houses.py check    # validity, time and size of 100 houses
python benchmarks/houses.py rooms    # how often SmolVLM names a room; needs torch, transformers and Pillow
python benchmarks/houses.py gallery  # the image in docs/generating.md
"""

import collections
import itertools
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
import tyro

from wayfare.data.houses import write_house
from wayfare.data.houses.audit import WIDE_BODY, audit_house
from wayfare.sim import Camera, NavMesh, Scene, render
from wayfare.sim.bake import bake
from wayfare.sim.scenes.house import HouseRegion

EYE_HEIGHT = 1.25
STEP = 0.25
TURN = np.radians(30)
MAX_STEPS = 250
QUESTION = "What type of room is this? Answer briefly."
ANSWERS = {
    "bedroom": "bedroom",
    "bathroom": "bathroom",
    "kitchen": "kitchen",
    "living room": "living",
    "dining room": "dining",
    "office": "office",
    "laundryroom/mudroom": "laundry",
    "workout/gym/exercise": "gym",
}
"""The word that a correct answer contains, by Matterport3D room name."""
GALLERY = ((4, "living room"), (1, "kitchen"), (5, "bedroom"), (2, "dining room"), (7, "bathroom"), (7, "stairs"))


def iter_houses(seeds: Iterable[int]) -> Iterator[tuple[Scene, float]]:
    """Yield each seed's house and the CPU seconds spent writing it. Its files are deleted at the next iteration."""
    for seed in seeds:
        with tempfile.TemporaryDirectory() as directory:
            start = time.process_time()
            write_house(seed, f"house{seed}", Path(directory), Path(directory))
            seconds = time.process_time() - start
            yield Scene.load(Path(directory) / f"house{seed}.glb", mesh=False), seconds


def render_room(scene: Scene, room: HouseRegion, camera: Camera, pitch: float = 0.0) -> np.ndarray:
    """Render a room's center from its farthest floor position that has 0.3 m of clearance."""
    navmesh = scene.navmesh
    (low, high) = room.bounds
    points = navmesh.sample(10_000, np.random.default_rng(0), int(navmesh.island_areas.argmax()))
    points = points[((points > low) & (points < (high[0], low[1] + 0.2, high[2]))).all(1)]
    points = points[navmesh.clearance(points) > 0.3]
    offsets = ((low + high) / 2 - points)[:, ::2]
    best = np.linalg.norm(offsets, axis=1).argmax()
    x, y, z = points[best]
    return render(scene, camera, [(x, y + EYE_HEIGHT, z, np.arctan2(*-offsets[best]), pitch)]).rgb[0]


def run_greedy_walks(navmesh: NavMesh, routes: int = 10) -> list[bool]:
    """Return whether a greedy agent without sliding reaches the goal, for random start and goal pairs."""
    rng = np.random.default_rng(0)
    positions, goals = navmesh.sample(2 * routes, rng, int(navmesh.island_areas.argmax())).reshape(2, -1, 3)
    yaws = rng.uniform(0, TURN, (routes, 1)) + np.arange(0, 2 * np.pi - TURN / 2, TURN)
    steps = STEP * np.stack([np.sin(yaws), 0 * yaws, np.cos(yaws)], -1)
    for _ in range(MAX_STEPS):
        walking = np.flatnonzero(navmesh.distance(positions, goals) > STEP)
        if not len(walking):
            break
        targets = positions[walking, None] + steps[walking]
        ends = navmesh.step(positions[walking, None], targets, sliding=False)
        is_blocked = np.linalg.norm((ends - targets)[..., ::2], axis=-1) > 1e-3
        remaining_distances = np.where(is_blocked, np.inf, navmesh.distance(ends, goals[walking, None]))
        positions[walking] = ends[np.arange(len(walking)), remaining_distances.argmin(1)]
    return (navmesh.distance(positions, goals) <= STEP).tolist()


def check_houses(first_seed: int = 1000, count: int = 100) -> None:
    """Audit houses, and report their generation time and size. Exit with status 1 if any has a defect."""
    next(iter_houses([0]))  # Compiles the kernels.
    statistics = collections.defaultdict(list)
    defects = []
    arrived = []
    for scene, seconds in iter_houses(range(first_seed, first_seed + count)):
        directory = scene.files.mesh.parent
        defects += [f"{scene.name}: {defect}" for defect in audit_house(scene.files.mesh, directory)]
        arrived += run_greedy_walks(scene.navmesh) + run_greedy_walks(
            NavMesh.from_bytes(bake(*scene.triangles(), WIDE_BODY))
        )
        for name, value in {
            "CPU seconds": seconds,
            "MB": sum(path.stat().st_size for path in directory.iterdir()) / 1e6,
            "thousand triangles": len(scene.triangles()[1]) / 1e3,
            "rooms": len(scene.house.regions),
            "objects": len(scene.house.objects),
            "categories": len({item.raw_category for item in scene.house.objects}),
            "reachable square meters": scene.navmesh.island_areas.max(),
        }.items():
            statistics[name].append(value)
    for name, values in statistics.items():
        print(f"{name:24} min {min(values):7.2f}  median {np.median(values):7.2f}  max {max(values):7.2f}")
    print(f"{sum(arrived)} of {len(arrived)} greedy walks arrive")
    print(*defects, f"{len(defects)} faults in {count} houses", sep="\n")
    if defects:
        raise SystemExit(1)


def classify_rooms(first_seed: int = 2000, views: int = 8, model: str = "HuggingFaceTB/SmolVLM-256M-Instruct") -> None:
    """Ask a VLM to name `views` rooms of each type, each in a different house, without a list of choices."""
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor = AutoProcessor.from_pretrained(model, do_image_splitting=False)
    network = AutoModelForImageTextToText.from_pretrained(model, dtype="float32")
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}
    prompt = processor.apply_chat_template([message], add_generation_prompt=True)
    replies: dict[str, list[str]] = {name: [] for name in ANSWERS}
    for scene, _ in iter_houses(itertools.count(first_seed)):
        for name, room in {room.name: room for room in scene.house.regions}.items():
            if name in replies and len(replies[name]) < views:
                image = render_room(scene, room, Camera(width=640, height=480, hfov=90))
                inputs = processor(text=prompt, images=[image], return_tensors="pt")
                tokens = network.generate(**inputs, max_new_tokens=8, do_sample=False)[0, inputs.input_ids.shape[1] :]
                replies[name].append(processor.decode(tokens, skip_special_tokens=True).strip().lower())
        if all(len(room_replies) == views for room_replies in replies.values()):
            break
    wrong = {
        name: [reply for reply in room_replies if ANSWERS[name] not in reply] for name, room_replies in replies.items()
    }
    for name, misses in wrong.items():
        print(f"{name:22} {views - len(misses)} of {views}", *misses, sep="  ")
    total = views * len(ANSWERS)
    print(f"{total - sum(map(len, wrong.values()))} of {total} named correctly")


def render_gallery(out: Path = Path("docs/images/houses.jpg")) -> None:
    """Render six rooms into one image, with 2x supersampling."""
    tiles = []
    for (scene, _), (_, name) in zip(iter_houses(seed for seed, _ in GALLERY), GALLERY, strict=True):
        room = next(room for room in scene.house.regions if room.name == name)
        image = render_room(scene, room, Camera(width=1200, height=840, hfov=80), pitch=-0.14)
        tiles.append(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    grid_image = np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])])
    cv2.imwrite(str(out), grid_image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 86])


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"check": check_houses, "rooms": classify_rooms, "gallery": render_gallery})
