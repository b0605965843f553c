import numpy as np
import pytest

from wayfare.sim import Camera, NavMesh, Scene, render

FOV = 75


@pytest.fixture(scope="session")
def filmed(generated):
    """Frames and their true poses: three left turns round the middle of a room, at 3 frames a second."""
    mesh = next(generated.glob("scene_datasets/mp3d/*/*.glb"))
    navmesh = NavMesh.load(mesh.with_suffix(".navmesh"))
    scene = Scene.load(mesh)
    spots = navmesh.sample(500, np.random.default_rng(0))
    middle = spots[navmesh.clearance(spots).argmax()]
    yaws = np.cumsum([0] * 6 + [0.2] * 8 + [0] * 6 + [0.2] * 8 + [0] * 6 + [0.2] * 8 + [0] * 6)
    places = np.cumsum(0.1 * np.column_stack([-np.sin(yaws), 0 * yaws, -np.cos(yaws)]), axis=0)
    poses = np.column_stack([places - places.mean(0) + middle + (0, 1.4, 0), yaws, np.full(len(yaws), -0.2)])
    return render(scene, Camera(320, 240, FOV), poses, outputs=("rgb",)).rgb, poses
