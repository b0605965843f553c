"""The vlm agent's components: reply parsing, prompt building, frame history and pixel projection."""

import gc
import math
import random
import weakref

import numpy as np
import pytest
from builders import build_glb

from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, REFUSAL, RIGHT, STOP, Ask
from wayfare.agents.vlm import DialogTurn, Lens, Pixel, PromptConfig, Prompter, VlmAgentConfig, from_body, to_body
from wayfare.agents.vlm.frame_history import FrameHistory
from wayfare.agents.vlm.protocol import format_reply, parse_reply
from wayfare.errors import InputError
from wayfare.models.vlm import Picture
from wayfare.sim import Scene, render
from wayfare.tasks import PRESETS

TEMPLATE = """version = 1
rules = "Do: {{ instruction }} ({{ turn }}, {{ tilt }}) "
before_history = "Past: "
after_history = "| "
leads = ["Now "]
refusal = "No more."
"""


@pytest.mark.parametrize(
    ("reply", "intent"),
    [
        ("<talk>Is it stool 2, on the left?", Ask("Is it stool 2, on the left?")),
        ("<move>301 274", Pixel(301, 274)),
        ("(301.7, -4)", Pixel(301, -4)),
        ("<move>←←→", [LEFT, LEFT, RIGHT]),
        ("↓", [LOOK_DOWN]),
        ("↓→", [RIGHT]),
        ("STOP", [STOP]),
        ("There are 2 doors. I will not stop.\n**Action:** Move forward.\n", [FORWARD]),
        *[(text, None) for text in ("", "<talk> ", "<move>", "301", "1 2 3", "0.4 0.7", "9" * 5000 + " 1")],
        *[(text, None) for text in ("Do not STOP yet", "STOP?", "unstoppable", "STOP 3 4")],
    ],
    ids=lambda value: repr(value)[:30],
)
def test_parse_reply(reply, intent):
    assert (parse_reply(reply), type(parse_reply(reply))) == (intent, type(intent))


def test_format_and_parse_round_trip():
    rng = random.Random(0)
    for _ in range(200):
        moves = [*rng.choices([FORWARD, LEFT, RIGHT], k=rng.randint(0, 4)), rng.choice([STOP, LEFT])]
        for intent in (moves, Pixel(rng.randrange(640), rng.randrange(3)), Ask("Where?")):
            assert parse_reply(format_reply(intent, rng.random() < 0.5, rng.random() < 0.5)) == intent


def test_history_is_evenly_spaced_and_includes_dialog_frames():
    prompter = Prompter(PRESETS["iign"])
    for step in range(1, 501):
        assert prompter.select_history_frames(step) == np.unique(np.linspace(0, step - 1, 8, dtype=int)).tolist()
    assert prompter.select_history_frames(0) == []
    assert prompter.select_history_frames(71, [DialogTurn(3, "?", "!"), DialogTurn(71, "?", "!")]) == [
        0,
        3,
        10,
        20,
        30,
        40,
        50,
        60,
        70,
    ]
    assert len(prompter.select_history_frames(499, [DialogTurn(step, "?", REFUSAL) for step in range(499)])) <= 14


def test_example_uses_custom_template(tmp_path):
    (tmp_path / "mine.toml").write_text(TEMPLATE)
    prompter = Prompter(PRESETS["iign"], PromptConfig(template=tmp_path / "mine.toml"))
    images = [Picture(np.zeros((2, 2, 3), np.uint8)) for _ in range(4)]
    dialog = [
        DialogTurn(0, "A?", "a"),
        DialogTurn(0, "B?", "b"),
        DialogTurn(2, "C?", REFUSAL),
        DialogTurn(3, "Later?", "no"),
    ]
    turns = prompter.example("{{ 1 }} <image>", 2, images.__getitem__, dialog, Pixel(5, 6), random.Random(), images[3])
    block = "\n<|dialog_start|><|navigator|>A?<|oracle|>a<|navigator|>B?<|oracle|>b<|dialog_end|>"
    assert [(turn.role, *turn.parts) for turn in turns] == [
        ("user", "Do: {{ 1 }} <image> (30, 30) Past: ", images[0], block, images[1], "\n| Now ", images[2], "."),
        ("assistant", "<talk>C?"),
        ("user", "No more."),
        ("assistant", "<move>↓"),
        ("user", "Now ", images[3], "."),
        ("assistant", "<move>5 6"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "version"),
        ("leads", "lead", "unknown field `lead`"),
        ('["Now "]', "[]", "leads"),
        ("turn", "trun", "trun"),
        ("{{ instruction }}", "<instruction>", "never shows the instruction"),
        ("refusal =", "refusal", "not valid TOML"),
    ],
)
def test_invalid_template_error_names_file_and_cause(tmp_path, old, new, message):
    (tmp_path / "mine.toml").write_text(TEMPLATE.replace(old, new))
    with pytest.raises(InputError, match=f"mine.toml.*{message}"):
        Prompter(PRESETS["iign"], PromptConfig(template=tmp_path / "mine.toml"))


@pytest.mark.parametrize(
    "settings", [{"history": -1}, {"max_moves": 0}, {"model": ""}, {"mode": "discrete", "follower": "navmesh"}]
)
def test_invalid_config_error_names_field(settings):
    with pytest.raises(InputError, match=list(settings)[-1]):
        VlmAgentConfig(**settings)


def test_frame_history_is_lossless_with_bounded_cache():
    frames = np.random.default_rng(0).integers(0, 256, (500, 6, 8, 3), np.uint8)
    frame_history = FrameHistory((8, 6), cache_size=20)
    prompter = Prompter(PRESETS["iign"])
    live_images = weakref.WeakSet()
    for step, frame in enumerate(frames):
        frame_history.append_frame(frame, (step, 0, 0))
        for index in [*prompter.select_history_frames(step), step]:
            image = frame_history.get_frame(index)
            assert image is frame_history.get_frame(index) and image.pose[0] == index
            assert (image.pixels == frames[index]).all()
            live_images.add(image)
    gc.collect()
    assert len(live_images) == 20
    frame_history.close()


def build_square(x, y, z, half):
    a, b, c, d = ([x + i * half, y, z + k * half] for i, k in ((-1, -1), (-1, 1), (1, 1), (1, -1)))
    return [[a, b, c], [a, c, d]]


@pytest.mark.parametrize(("name", "degrees"), [("r2r-ce", 0), ("iign", 30), ("rxr-ce", 30)])
def test_projection_matches_rendered_floor_marker(tmp_path, name, degrees):
    task = PRESETS[name]
    marker = np.array([3.0, 2.0, -1.0])
    pitch = -math.radians(degrees)
    corners = build_square(3, 1.999, -1, 9) + build_square(*marker, 0.06)
    (tmp_path / "floor.glb").write_bytes(build_glb(corners, colours=[(0, 0, 1)] * 6 + [(1, 0, 0)] * 6))
    scene = Scene.load(tmp_path / "floor.glb")
    lens = Lens(task)
    (color, depth, _) = task.sensors
    for yaw, bearing in np.random.default_rng(1).uniform((-3, -0.5), (3, 0.5), (4, 2)):
        pose = np.append(marker + 2 * np.array([math.sin(yaw + bearing), 0, math.cos(yaw + bearing)]), yaw)
        view = [[pose[0], pose[1] + color.height, pose[2], yaw, pitch]]
        rows, columns = (render(scene, color.camera, view).rgb[0, ..., 0] > 127).nonzero()
        pixel = Pixel(round(columns.mean()), round(rows.mean()))
        depths = render(scene, depth.camera, view, depth_range=depth.depth_range).depth[0, ..., None]
        assert math.dist(from_body(lens.point(pixel, depths, pitch), pose), marker) < 0.04
        # The navmesh lies above the floor. The second point is behind the agent, and the third is below the floor.
        points = np.array([to_body(marker, pose) + np.array([0, 0, 0.15]), (-2, 0, 0), (2, 0, -1)])
        visible_pixel, *hidden_pixels = lens.aim(points, depths, pitch).tolist()
        assert math.dist(visible_pixel, pixel) < 4 and hidden_pixels == [[-1, -1]] * 2


def test_invalid_pixel_uses_nearest_valid_depth():
    lens = Lens(PRESETS["iign"])
    depth = np.zeros((480, 640, 1), np.float32)
    assert lens.point(Pixel(320, 240), depth, 0) is None
    depth[250, 330] = 0.3
    depth[0, 0] = 0.9
    assert lens.point(Pixel(320, 240), depth, 0) == pytest.approx([3, 0, 1.25], abs=0.01)


@pytest.mark.parametrize("opening", ["[", "{a="])
def test_deeply_nested_template_is_refused(tmp_path, opening):
    (tmp_path / "nested.toml").write_text("leads = " + opening * 100_000)
    with pytest.raises(InputError, match=r"nested\.toml.*too deeply"):
        Prompter(PRESETS["iign"], PromptConfig(template=tmp_path / "nested.toml"))
