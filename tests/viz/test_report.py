"""The report, in a browser."""

import json
import re
import shutil

import numpy as np
import pytest

from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.sim.graph import ViewpointGraph
from wayfare.tasks.records import RecordedDialogTurn
from wayfare.viz import compare, write_report, write_videos

MARKUP = """</script><img src=x onerror="document.title='ran'">{{ 7 * 7 }}&amp;' ../"""


def read_column(page, title):
    titles = page.locator("#columns th").all_inner_texts()
    return page.locator(f"#rows td:nth-child({titles.index(title) + 1})").all_inner_texts()


def test_metrics_match_result_and_table_sorts_and_filters(finished_runs, report_url, page):
    result = json.loads((finished_runs / "random/result.json").read_text())
    records = list(read_records(finished_runs / "random"))
    page.goto(f"{report_url}#1")
    shown = [float(number) for number in re.findall(r"[\d.]+", page.inner_text("[data-metric=ne]:visible"))]
    assert shown == pytest.approx([result["metrics"]["ne"], *result["intervals"]["ne"]], abs=0.006)

    page.click("#columns >> text=NE (m)")
    errors = read_column(page, "NE (m)")
    page.click("#forth")
    assert errors + read_column(page, "NE (m)") == [
        f"{error:.2f}" for error in sorted(record.metrics["ne"] for record in records)
    ]
    page.select_option("#outcome", "Any failure")
    assert page.inner_text("#count") == f"{[record.metrics['sr'] for record in records].count(0)} of 40"
    page.click("a[data-filter='Never near']:visible")
    assert set(read_column(page, "Outcome")) == {"Never near"}
    page.select_option("#outcome", "")
    page.fill("#search", records[0].episode.key.upper())
    assert read_column(page, "Episode") == [records[0].episode.key]


def test_moved_report_opens_episode_without_external_requests(runs, page, tmp_path):
    record = min(read_records(runs / "talker"), key=lambda record: len(record.actions))
    write_videos(runs / "talker", [record.episode.id])
    directory = write_report(runs / "talker").parent.rename(tmp_path / "moved report")
    shutil.rmtree(runs)
    requested = []
    failed = []
    page.on("request", lambda request: requested.append(request.url))
    page.on("requestfailed", lambda request: failed.append(request.url))
    page.goto((directory / "index.html").as_uri())
    page.click(f"#rows >> text='{record.episode.key}'")
    page.wait_for_function("document.querySelector('video')?.videoWidth === 1280")
    assert all(text in page.inner_text("#transcript") for text in (record.dialog[0].answer, "I had better ask."))
    assert page.locator("#map image").count() == page.locator("#map .target").count() == 1
    page.fill("#moment", "0")
    position = re.match(r"translate\((.*?) (.*?)\)", page.get_attribute("#map .agent", "transform")).groups()
    assert np.array(position, float) / 100 == pytest.approx(record.poses[0, :3:2], abs=0.01)
    page.keyboard.press("Escape")
    page.wait_for_url("**/index.html")
    assert all(url.startswith((directory.as_uri(), "data:")) for url in requested)
    assert not [url for url in failed if not url.endswith(".mp4")]


def test_markup_is_shown_as_text(runs, page, replace_records, tmp_path):
    run = (runs / "talker").rename(runs / "<b>run")
    dialog = [RecordedDialogTurn(index=0, question=MARKUP, answer=MARKUP, kind="route")]
    episode = {"id": MARKUP, "scan": "../<i>x", "instruction": MARKUP}
    replace_records(
        run, {"episode": episode, "dialog": dialog, "extras": {1: {"words": MARKUP}}, "metrics": {"sr": 0, "<u>": 1}}
    )
    before = set(tmp_path.rglob("*"))
    page.goto(write_report(run).as_uri())
    assert all(path.is_relative_to(run / "report") for path in set(tmp_path.rglob("*")) - before)
    page.click("#rows tr")
    page.reload()
    page.wait_for_selector("#transcript .talk")
    assert page.inner_text("#instruction") == MARKUP and page.inner_text("#key") == f"../<i>x/{MARKUP}"
    assert page.inner_text("#transcript").count(MARKUP) == 3
    assert all(text in page.inner_text("main") for text in ("../<i>x", "<b>run", "<u>"))
    assert page.locator("img").count() == 0 and page.title() != "ran"


def test_episodes_are_found_across_detail_files(runs, page, replace_records):
    replace_records(
        runs / "expert", *({"episode": {"id": str(index)}, "metrics": {"steps": index}} for index in range(205))
    )
    address = write_report(runs / "expert").as_uri()
    for number in (0, 99, 100, 204):
        page.goto(f"{address}#0/scan_small%2F{number}")
        page.wait_for_selector(f"#scores >> text='Steps {number}'")


def test_run_is_compared_with_first_run_of_same_task(finished_runs, report_url, page):
    page.goto(report_url)
    page.click("nav >> text=random")
    assert page.locator(".comparison:visible").count() == 0
    page.click("nav >> text=expert")
    assert "A is random and B is expert" in page.inner_text(".comparison:visible")
    assert "The privileges differ: A had none and B had expert_action." in page.inner_text(".comparison")
    page.click("a[data-filter=Gained]")
    assert (
        page.inner_text("#count") == f"{len(compare(finished_runs / 'random', finished_runs / 'expert').gained)} of 40"
    )


@pytest.mark.parametrize("episode_count", [0, 3])
def test_killed_run_lists_episodes_without_scores(runs, page, episode_count):
    records = runs / "expert/records.jsonl"
    lines = records.read_bytes().splitlines(keepends=True)
    records.write_bytes(b"".join(lines[:episode_count]) + lines[episode_count][:50])
    (runs / "expert/result.json").unlink()
    page.goto(write_report(runs / "expert").as_uri())
    assert f"unfinished: it has {episode_count} of 40 episodes" in page.inner_text(".notes")
    assert "privileges: expert_action" in page.inner_text(".notes")
    assert page.locator("#rows tr").count() == episode_count
    assert page.locator("[data-metric], .breakdown").count() == 0


def test_report_replaces_only_a_report(runs, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("mine")
    with pytest.raises(InputError, match="holds no Wayfare report"):
        write_report(runs / "expert", tmp_path / "site")
    assert (tmp_path / "site/index.html").read_text() == "mine"
    notes = write_report(runs / "expert").with_name("notes.txt")
    notes.write_text("mine")
    assert write_report(runs / "expert").is_file() and notes.read_text() == "mine"
    with pytest.raises(InputError, match=r"has no run\.json"):
        write_report(tmp_path / "site")


def test_errored_run_shows_errors_and_no_means(runs, page):
    run = runs / "expert"
    lines = (run / "records.jsonl").read_bytes().splitlines(keepends=True)
    (run / "records.jsonl").write_bytes(b"".join(lines[:39]))
    # Wayfare 0.2.0 stored the mean of the episodes that did not error.
    result = json.loads((run / "result.json").read_text())
    errors = {"scan_small/200": f"{MARKUP}\x1b[2J\ud800"}
    (run / "result.json").write_text(json.dumps(result | {"complete": False, "errors": errors}))
    page.goto(write_report([runs / "random", run.rename(runs / "caf\udce9")]).as_uri() + "#1")
    overview = page.inner_text("#overview tr:last-child")
    assert "No scores" in overview and "39 of 40" in overview and "100.0" not in overview and r"caf\udce9" in overview
    assert page.locator("[data-run='1'] :is([data-metric], .breakdown, .bar.rate, .comparison table)").count() == 0
    assert page.locator("[data-run='0'] [data-metric=sr]").count() == 1
    assert MARKUP + r"\x1b[2J\ud800" in page.inner_text(".errors") and page.locator("img").count() == 0


def read_view(page):
    page.wait_for_selector("#rows tr")
    controls = [page.input_value(selector) for selector in ("#search", "#outcome", "#scene")]
    sorted_column = page.locator("th[aria-sort]")
    sort = (sorted_column.inner_text(), sorted_column.get_attribute("aria-sort"))
    return controls, sort, page.inner_text("#page"), read_column(page, "Episode")


def test_url_restores_filters_sort_page_and_step(report_url, page):
    page.goto(f"{report_url}#2")
    page.fill("#search", "small/1")
    page.select_option("#outcome", "Success")
    page.select_option("#scene", "scan_small")
    for _ in range(2):
        page.click("#columns >> text=NE (m)")
    page.click("#forth")
    view = read_view(page)
    assert view[:3] == (["small/1", "Success", "scan_small"], ("NE (m)", "descending"), "Page 2 of 2")
    page.click("#rows tr")
    page.wait_for_selector("#episode[open]")
    key = page.inner_text("#key")
    # More updates than the browser accepts in ten seconds, as when the slider is dragged.
    page.evaluate(
        """() => {
          for (let index = 0; index < 300; index++) {
            byId("moment").value = index % 2 + 1;
            byId("moment").dispatchEvent(new Event("input"));
          }
        }"""
    )
    page.fill("#moment", "7")
    page.wait_for_url("**step=7")
    shared_url = page.url
    page.goto("about:blank")
    page.goto(shared_url)
    page.wait_for_selector("#episode[open]")
    assert (page.inner_text("#key"), page.input_value("#moment")) == (key, "7")
    assert page.inner_text("#run-name") == "Run expert" and "expert" in page.title()
    page.click("#close")
    page.wait_for_url("**page=2")
    page.reload()
    assert read_view(page) == view


def test_closing_episodes_leaves_no_history_entries(report_url, page):
    page.goto(report_url)
    page.click("nav >> text=expert")
    for close in (lambda: page.click("#close"), lambda: page.keyboard.press("Escape"), page.go_back):
        page.click("#rows tr")
        page.click("#later")
        close()
        page.wait_for_url("**#2")
        page.wait_for_selector("#episode", state="hidden")
    page.go_forward()
    page.wait_for_selector("#episode[open]")
    page.go_back()
    page.go_back()
    assert page.url == report_url and page.is_visible("[data-run='0']")


@pytest.mark.parametrize(
    ("fragment", "message"),
    [
        ("7", "no run “7”"),
        ("1/scan_small%2Fnope", "Run random has no finished episode “scan_small/nope”"),
        ("1/%E0", "no finished episode “%E0”"),
        ("1?page=9&sort=up&scene=x", "scene “x”"),
        ("2/scan_small%2F161?step=9999", "step “9999”"),
    ],
)
def test_unknown_address_is_reported(report_url, page, fragment, message):
    page.goto(f"{report_url}#{fragment}")
    assert message in page.inner_text("[role=alert]:visible") and page.locator("#rows tr").count()


def test_video_and_slider_follow_each_other(report_url, page):
    page.goto(f"{report_url}#0?outcome=Has+a+video")
    page.click("#rows tr")
    page.wait_for_function("document.querySelector('video')?.readyState >= 2")
    last_step = int(page.get_attribute("#moment", "max"))

    def seek_to_step(step):
        page.fill("#moment", str(step))
        page.wait_for_function("!document.querySelector('video').seeking")
        return page.evaluate("document.querySelector('video').currentTime")

    # The video has 4 frames a second. It holds the question of step 0, and the last pose for 2 seconds.
    duration = page.evaluate("document.querySelector('video').duration")
    assert seek_to_step(0) == pytest.approx(0.125)
    assert seek_to_step(last_step) == pytest.approx(duration - 2 + 0.125, abs=0.01)
    assert seek_to_step(3) == pytest.approx(duration - 2 + 0.125 - (last_step - 3) / 4, abs=0.01)
    page.evaluate("document.querySelector('video').currentTime += 0.5")
    page.wait_for_function("byId('moment').value === '5'")


def test_numbers_are_not_clipped(runs, page, replace_records):
    metrics = {"sr": 1, "spl": 1, "ne": 12.39}
    changes = [
        {"episode": {"id": str(index), "scan": f"house5_unseen_{index:016}"}, "metrics": metrics} for index in range(20)
    ]
    replace_records(runs / "expert", *changes)
    page.goto(write_report(runs / "expert").as_uri())
    assert page.locator(".breakdown tr:nth-child(2) td").all_inner_texts()[3:6] == ["100.0", "100.0", "12.39"]
    for width in (400, 700, 950, 1024, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        overflows = page.eval_on_selector_all(
            ".scroll", "nodes => nodes.map(node => node.scrollWidth - node.clientWidth)"
        )
        assert overflows == [0, 0]


def test_reverie_uses_visibility_and_not_a_radius(generated, tmp_path, page):
    run = tmp_path / "run"
    evaluate(EvalConfig(task="reverie", agent="random", data=generated, out=run, quiet=True))
    records = list(read_records(run))
    graph = ViewpointGraph.load(next(generated.glob("connectivity/*_connectivity.json")))
    url = write_report(run).as_uri()
    page.goto(url)
    outcomes = dict(zip(read_column(page, "Episode"), read_column(page, "Outcome"), strict=True))
    assert "Target never visible" in outcomes.values()
    assert not {"Stopped short", "Never near"} & set(outcomes.values())
    for record in records:
        has_passed = not record.metrics["sr"] and not set(record.walk.viewpoints).isdisjoint(record.episode.graph.ends)
        assert (outcomes[record.episode.key] == "Passed the goal") == has_passed

    episode = max((record.episode for record in records), key=lambda episode: len(episode.graph.ends))
    page.click(f"#rows >> text='{episode.key}'")
    page.wait_for_selector("#episode[open]")
    drawn_goals = set()
    for floor_tab in page.locator("#floors button").all() or [page.locator("#map")]:
        floor_tab.click()
        assert page.locator("#map .radius").count() == 0
        for goal in page.locator("#map .goal").all():
            drawn_goals.add((int(goal.get_attribute("cx")), int(goal.get_attribute("cy"))))
    expected_goals = np.rint(100 * graph.base_positions[[graph.index[name] for name in episode.graph.ends], ::2])
    assert len(drawn_goals) > 1 and drawn_goals == set(map(tuple, expected_goals.tolist()))


def test_repeat_after_kill_during_replacement_leaves_no_draft(runs):
    directory = write_report(runs / "expert").parent
    draft = directory / ".partabcd1234"
    draft.mkdir()
    (draft / ".lock").touch()
    (directory / "report_files").rename(draft / "old")
    assert write_report(runs / "expert").is_file() and not list(directory.glob(".part*"))
