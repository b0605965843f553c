"""Both renderers against Habitat's frames, a float64 ray caster, and pictures whose answer is known."""

import numpy as np
import pytest
from builders import SMALL_SCENE_PATH, build_glb, encode_png
from ray_casting import cast_rays_on_cpu
from scene_fixtures import SCENES

from wayfare.errors import InputError, WayfareError
from wayfare.sim import Camera, DepthRange, Scene, render, rendering
from wayfare.sim.camera import OUTPUTS
from wayfare.sim.renderer import textures
from wayfare.sim.renderer.shading import _decode_texel
from wayfare.sim.renderer.textures import _expand_endpoints
from wayfare.sim.scenes.basis import INTENSITY_TABLES, decode_basis, expand_blocks, read_basis_header

SQUARE = np.array([[-1, 1, -1], [-1, -1, -1], [1, -1, -1], [-1, 1, -1], [1, -1, -1], [1, 1, -1]], float)
"""Exactly fills a square 90-degree view from the origin."""
SQUARE_UV = (SQUARE[:, :2] * [1, -1] + 1) / 2
ORIGIN = np.zeros((1, 5))


@pytest.fixture(params=["raster", "rays", "cuda"])
def draw(request, monkeypatch):
    """`render` through one of the renderers, giving NumPy arrays by output."""
    if request.param == "rays":
        monkeypatch.setattr(rendering, "render_on_cpu", cast_rays_on_cpu)
    if request.param == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no CUDA device")

    def run(*arguments, **options):
        frames = render(*arguments, "cuda" if request.param == "cuda" else "cpu", **options)
        found = {name: each for name, each in vars(frames).items() if each is not None}
        assert request.param != "cuda" or all(each.is_cuda for each in found.values())
        return {name: each.cpu().numpy() if request.param == "cuda" else each for name, each in found.items()}

    return run


@pytest.fixture
def scene_of(tmp_path):
    def make(*arguments, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.glb"
        path.write_bytes(build_glb(*arguments, **options))
        return Scene.load(path)

    return make


@pytest.mark.parametrize(
    ("name", "folder"), [("scan_small", "data"), ("scan_large", "bench_data"), ("van_gogh", "recordings")]
)
def test_frames_equal_habitats(request, draw, name, folder):
    path = next(request.getfixturevalue(folder).rglob(f"{name}.glb"))
    habitat = np.load(path.with_suffix(".frames.npz"))
    height, width = habitat["depth_mm"].shape[1:]
    outputs = OUTPUTS if "semantic" in habitat else OUTPUTS[:2]
    ours = draw(Scene.load(path), Camera(width, height, float(habitat["hfov"])), habitat["poses"], outputs=outputs)
    assert np.mean(np.abs(1000 * ours["depth"] - habitat["depth_mm"]) <= 2) >= 0.999
    squared_error = np.square(ours["rgb"].astype(float) - habitat["rgb"]).mean((1, 2, 3))
    assert (10 * np.log10(255**2 / squared_error)).min() >= 45
    assert "semantic" not in habitat or np.mean(ours["semantic"] == habitat["semantic"]) >= 0.999


@pytest.mark.parametrize("name", ["equirectangular", "portrait", "roll"])
def test_other_cameras_equal_habitats(draw, data, name):
    habitat = np.load(data / "sensors" / f"scan_small.{name}.npz")
    height, width = habitat["depth_mm"].shape[1:]
    camera = Camera(
        width, height, **{"projection": name} if name == "equirectangular" else {"hfov": habitat["hfov"].item()}
    )
    poses = np.column_stack([habitat["poses"], habitat["roll"]]) if name == "roll" else habitat["poses"]
    frames = draw(Scene.load(data / f"{SMALL_SCENE_PATH}.glb"), camera, poses, outputs=OUTPUTS)
    squared_error = np.square(frames["rgb"].astype(float) - habitat["rgb"]).mean((1, 2, 3))
    assert (10 * np.log10(255**2 / squared_error)).min() >= 45
    assert np.mean(np.abs(1000 * frames["depth"] - habitat["depth_mm"]) <= 2) >= 0.999
    assert np.mean(frames["semantic"] == habitat["semantic"]) >= 0.999


def compute_trimmed_psnr(actual, expected):
    """Each frame's PSNR without its worst 0.5% of pixels, where Habitat has z-fighting."""
    errors = np.sort(np.square(actual.astype(float) - expected).mean(-1).reshape(len(actual), -1))
    return 10 * np.log10(255**2 / errors[:, : int(0.995 * errors.shape[1])].mean(1))


def test_basis_frames_equal_habitats(draw, scan_basis):
    habitat = np.load(scan_basis.with_suffix(".frames.npz"))
    frames = draw(Scene.load(scan_basis), Camera(224, 224, float(habitat["hfov"])), habitat["poses"], outputs=OUTPUTS)
    assert compute_trimmed_psnr(frames["rgb"], habitat["rgb"]).min() >= 45
    assert np.mean(np.abs(1000 * frames["depth"] - habitat["depth_mm"]) <= 2) >= 0.999
    assert np.mean(frames["semantic"] == habitat["semantic"]) >= 0.995


def _plain_depth(corners, camera, pose):
    """Möller and Trumbore's test of every ray against every triangle."""
    yaw, pitch = pose[3:]
    turn = np.array([[np.cos(yaw), 0, np.sin(yaw)], [0, 1, 0], [-np.sin(yaw), 0, np.cos(yaw)]])
    tilt = np.array([[1, 0, 0], [0, np.cos(pitch), -np.sin(pitch)], [0, np.sin(pitch), np.cos(pitch)]])
    row, column = np.mgrid[: camera.height, : camera.width] + 0.5
    local = np.stack([column - camera.width / 2, camera.height / 2 - row, np.full(row.shape, -camera.focal_length)], -1)
    rays = (local / camera.focal_length @ (turn @ tilt).T)[..., None, :]
    first, second, offset = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0], pose[:3] - corners[:, 0]
    p, q = np.cross(rays, second), np.cross(offset, first)
    facing = (first * p).sum(-1)
    u, v, depth = (offset * p).sum(-1) / facing, (rays * q).sum(-1) / facing, (second * q).sum(-1) / facing
    nearest = np.where((facing > 0) & (u >= 0) & (v >= 0) & (u + v <= 1) & (depth >= 0.01), depth, np.inf).min(-1)
    return np.where(nearest < np.inf, nearest, 0)


@pytest.mark.parametrize(
    ("seed", "camera"), [(0, Camera(67, 45, 100)), (1, Camera(181, 9, 40)), (2, Camera(5, 170, 8))]
)
def test_triangles_of_any_size_round_the_camera_have_the_right_depth(draw, scene_of, seed, camera):
    rng = np.random.default_rng(seed)
    corners = rng.normal(0, 2, (300, 1, 3)) + rng.normal(0, 1, (300, 3, 3)) * rng.lognormal(-1, 1.2, (300, 1, 1))
    poses = rng.uniform(-1.5, 1.5, (5, 5))
    depth = draw(scene_of(corners), camera, poses)["depth"]
    expected = np.stack([_plain_depth(corners, camera, pose) for pose in poses])
    assert np.mean(np.abs(depth - expected) < 1e-3) > 0.999 and np.mean(expected > 0) > 0.3


def test_a_texel_a_pixel_is_copied_and_half_that_size_is_averaged(draw, scene_of):
    pixels = np.random.default_rng(0).integers(256, size=(40, 40, 3))
    scene = scene_of(SQUARE, SQUARE_UV, image=encode_png(pixels))
    np.testing.assert_allclose(draw(scene, Camera(40, 40), ORIGIN)["rgb"][0], pixels, atol=1)
    averaged = pixels.reshape(20, 2, 20, 2, 3).mean((1, 3))
    np.testing.assert_allclose(draw(scene, Camera(20, 20), ORIGIN)["rgb"][0], averaged, atol=1)


@pytest.mark.parametrize(("code", "mode"), [(10497, "wrap"), (33071, "edge"), (33648, "symmetric")])
def test_samplers_wrap_and_filter_as_told(draw, scene_of, code, mode):
    pixels = np.random.default_rng(0).integers(256, size=(16, 16, 3))
    scene = scene_of(
        SQUARE, 3 * SQUARE_UV - 1, image=encode_png(pixels), sampler={"wrapS": code, "wrapT": code, "magFilter": 9728}
    )
    expected = np.pad(pixels, ((16, 16), (16, 16), (0, 0)), mode).repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(draw(scene, Camera(96, 96), ORIGIN)["rgb"][0], expected)


def test_colour_is_factor_times_vertex_colour(draw, scene_of):
    scene = scene_of(SQUARE, colours=np.column_stack([SQUARE_UV, np.ones(6)]), factor=(1, 0.5, 0.2))
    down, across = (np.mgrid[:8, :8] + 0.5) / 8
    expected = 255 * np.stack([across, down / 2, np.full((8, 8), 0.2)], -1)
    np.testing.assert_allclose(draw(scene, Camera(8, 8), ORIGIN)["rgb"][0], expected, atol=0.51)


def test_one_call_draws_several_scenes_and_hides_back_faces(draw, scene_of):
    scenes = [scene_of(SQUARE), scene_of(SQUARE[::-1]), scene_of(SQUARE, node={"scale": [-3, 3, 3]})]
    frames = draw([*scenes, scenes[0]], Camera(4, 4), np.zeros((4, 5)))
    np.testing.assert_allclose(frames["depth"].mean((1, 2)), [1, 0, 3, 1], atol=1e-5)
    assert frames["rgb"].max((1, 2, 3)).tolist() == [255, 0, 255, 255]
    scaled = draw(scenes, Camera(4, 4), np.zeros((3, 5)), depth_range=DepthRange(0.5, 2.5))["depth"]
    np.testing.assert_allclose(scaled.mean((1, 2)), [0.25, 0, 1], atol=1e-5)


def test_a_frame_does_not_depend_on_its_batch(data):
    scene, poses = (
        Scene.load(data / f"{SMALL_SCENE_PATH}.glb"),
        np.load(data / f"{SMALL_SCENE_PATH}.frames.npz")["poses"],
    )
    together = render(scene, Camera(330, 170), poses)
    for pose, rgb in zip(poses, together.rgb, strict=True):
        np.testing.assert_array_equal(render(scene, Camera(330, 170), [pose]).rgb[0], rgb)
    assert render(scene, Camera(8, 6), np.zeros((0, 5))).rgb.shape == (0, 6, 8, 3)


def test_bad_arguments_are_named(scene_of):
    scene = scene_of(SQUARE)
    for poses, message in ([[0, 0, 0, 0]], "shape"), ([[np.nan] * 5], "finite"):
        with pytest.raises(InputError, match=message):
            render(scene, Camera(), poses)
    with pytest.raises(WayfareError, match=r"CUDA"):
        render(scene, Camera(), ORIGIN, "cuda:99")
    with pytest.raises(InputError, match="width"):
        Camera(0, 10)


@pytest.mark.parametrize("name", ["odd_size", "not_flipped", "single_level", "one_texel", "alpha"])
@pytest.mark.parametrize("wrap", [10497, 33071, 33648])
def test_basis_blocks_are_sampled_like_their_expanded_texels(draw, scene_of, name, wrap):
    content = (SCENES / "basis_images" / f"{name}.basis").read_bytes()
    header = read_basis_header(content, name)
    pixels = expand_blocks(decode_basis(content, name)[0], *header.level_sizes[0])
    sampler = {"wrapS": wrap, "wrapT": wrap, "minFilter": 9729}
    actual, expected = (
        draw(scene_of(SQUARE, 2.3 * SQUARE_UV - 0.6, image=image, sampler=sampler), Camera(400, 400), ORIGIN)["rgb"]
        for image in (content, encode_png(pixels[::-1] if header.is_flipped else pixels))
    )
    np.testing.assert_allclose(actual, expected, atol=1)
    assert np.mean(actual == expected) > 0.98


def test_block_decoding_gives_every_etc1_intensity():
    for table, offsets in enumerate(INTENSITY_TABLES.tolist()):
        endpoint = int(_expand_endpoints(np.uint32([0 | 16 << 5 | 31 << 10 | table << 15]))[0])
        for selector, offset in enumerate(offsets):
            assert _decode_texel(endpoint, selector << 6, 6) == tuple(np.clip(np.add([0, 132, 255], offset), 0, 255))


def test_basis_textures_take_under_a_byte_a_texel(scan_basis):
    assert Scene.load(scan_basis).render_mesh.arrays["texels"].nbytes < 0.7 * 1024**2


def test_depth_decodes_no_texture(draw, scene_of):
    scene = scene_of(SQUARE, SQUARE_UV, image=b"\xabKTX 20\xbb\r\n\x1a\n" + bytes(100))
    np.testing.assert_allclose(draw(scene, Camera(4, 4), ORIGIN, outputs=["depth"])["depth"], 1, atol=1e-5)
    with pytest.raises(InputError, match="KTX2"):
        draw(scene, Camera(4, 4), ORIGIN)


def test_hm3d_frames_equal_habitats(draw, hm3d_like):
    habitat = np.load(hm3d_like.parents[2] / "ScanHm3d.frames.npz")
    frames = draw(Scene.load(hm3d_like), Camera(224, 224, float(habitat["hfov"])), habitat["poses"], outputs=OUTPUTS)
    assert compute_trimmed_psnr(frames["rgb"], habitat["rgb"]).min() >= 45
    assert np.mean(np.abs(1000 * frames["depth"] - habitat["depth_mm"]) <= 2) >= 0.999
    assert np.mean(frames["semantic"] == habitat["semantic"]) >= 0.995


@pytest.mark.parametrize("offset", [0, 900, 9000])
def test_quantized_boxes_lose_no_ray_far_from_the_origin(draw, scene_of, offset):
    corners = np.concatenate([SQUARE * [1, 1, depth] for depth in (1, 2, 3)]) + offset
    poses = [[offset, offset, offset + distance, 0, 0] for distance in (0, 500)]
    depth = draw(scene_of(corners), Camera(5, 4, 0.1), poses)["depth"]
    np.testing.assert_allclose(depth, np.broadcast_to([[[1]], [[501]]], depth.shape), rtol=1e-4)


def test_textures_over_the_total_limit_are_refused_before_decoding(scene_of, monkeypatch):
    monkeypatch.setattr(textures, "MAX_TEXTURE_BYTES", 1000)
    monkeypatch.setattr(textures, "decode_image", None)
    with pytest.raises(InputError, match="over the limit"):
        render(scene_of(SQUARE, SQUARE_UV, image=encode_png(np.ones((33, 33, 3)))), Camera(4, 4), ORIGIN)


def test_more_covering_triangles_than_a_tile_can_list_keep_their_colors(draw, scene_of):
    # Four layers have two triangles a pixel each, at random depths.
    side = 160
    rng = np.random.default_rng(0)
    row, column = np.mgrid[:side, :side].reshape(2, -1, 1)
    cells = (SQUARE[:, :2] + 1) / side + np.stack([column, side - 1 - row], -1) * 2 / side - 1
    depths = rng.uniform(1, 1.001, (4, side * side))
    colors = rng.integers(256, size=(*depths.shape, 3))
    corners = np.concatenate([cells, -np.ones((len(cells), 6, 1))], -1) * depths[..., None, None]
    scene = scene_of(corners.reshape(-1, 3, 3), colours=np.repeat(colors, 6, 1).reshape(-1, 3) / 255)
    expected = colors[depths.argmin(0), np.arange(side * side)].reshape(side, side, 3)
    assert np.mean(draw(scene, Camera(side, side), ORIGIN)["rgb"][0] == expected) > 0.995
