"""A folder of tours stored by each released version still opens whole. The stored files must never be changed."""

import shutil

from wayfare.cli import main
from wayfare.data.tours import read_tours
from wayfare.data.tours.pipeline import read_video_reports
from wayfare.data.video.decoding import read_image


def test_version_1_is_readable(data):
    descriptions, (action,) = read_tours(directory := data / "tours/version_1")
    assert [description.kind for description in descriptions] == ["video_desc_roomobj", "video_desc_roomloc"] * 2
    assert descriptions[3].text == "Go from the hallway to the living room."
    assert [view.frame for view in action.path] == [0, 3, 14, 17, 20] and action.instruction.endswith("the chair.")
    assert action.path[-1].pose == (0.1785, 0.0234, -5.5572, -0.0038, -0.0696)
    assert [len(decision.negatives) for decision in action.decisions] == [2, 1, 1, 3, 3]
    views = [
        *action.path,
        *action.decisions[-1].negatives,
        *(view for description in descriptions for view in description.views),
    ]
    assert {read_image(view.image).shape for view in views} == {(64, 86, 3)}
    (survey,) = read_video_reports(directory)
    assert (len(survey.shots[0].poses), len(survey.captions), survey.captions[0].room) == (32, 8, "kitchen")


def test_version_1_accepts_new_video(data, tmp_path):
    directory = shutil.copytree(data / "tours/version_1", tmp_path / "tours")
    before = read_tours(directory)
    flags = "--fps 2 --side 64 --scorer none --detector none --depth none --no-reconstruct"
    main(["tour", str(directory / "videos/house/frames"), "--out", str(directory), *flags.split()])
    after = read_tours(directory)
    assert len({description.video for description in after.descriptions}) == 2
    assert [description for description in after.descriptions if description.video == "house"] == before.descriptions
    assert before.actions[0].instruction in (directory / "videos/house/index.html").read_text()
