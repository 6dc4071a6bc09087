import json
import re

import numpy as np
import pytest

import kerbsight as ks
from browser import PHONE, Browser
from doubles import clear_scene
from kerbsight.draw.birds_eye import OBSTACLE


@pytest.fixture(scope="module")
def demo(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = cli("demo", "--out", folder, "--frames", 5, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), folder / "index.html"


def test_the_demo_decodes_its_own_mavlink_into_one_offline_page(demo):
    report, page = demo
    (sent,) = report["outputs"].values()
    assert report["mavlink_received"]["OBSTACLE_DISTANCE"] == sent["done"] + sent["stops"]
    assert report["scenes"] == 5 and list(page.parent.iterdir()) == [page]
    assert set(re.findall(r'(?:src|href)="(.{5})', page.read_text())) == {"data:"}


def test_a_browser_draws_the_page(demo, program, tmp_path):
    with Browser(program("chromium"), tmp_path) as browser:
        browser.open(demo[1].as_uri())
        browser.until("[...document.images].every(image => image.naturalWidth === 640)")
        assert "Stereo matching" in browser.text("#timings") and re.match(
            r"[\d.]+ s", browser.text("#status")
        )
        assert re.search(r"Corridor free[\d.]+ m", browser.text("#figures")) and not browser.complaints

        browser.resize(PHONE)
        browser.value("play(false); show(data.snapshots.findLastIndex(each => each.message))")
        figures = browser.value("data.snapshots[byId('slider').value].figures")
        chart = browser.text("#wire")
        assert f"{figures['Free ahead']} free ahead" in chart and "Metres from" in chart and "2 m" in chart
        assert f"nearest obstacle {figures['Nearest obstacle']}" in chart
        assert browser.value("byId('wire').getBoundingClientRect().bottom") < PHONE[1]
        assert browser.text("#word") in ("GO", "SLOW")


def test_the_map_has_ahead_at_the_top_and_left_on_the_left():
    scene = clear_scene()
    scene.sectors.state[40], scene.sectors.range_m[40] = "obstacle", 8
    rows, columns = np.nonzero((ks.draw_birds_eye(scene, ks.Vehicle()) == OBSTACLE).all(axis=2))
    assert rows.size and rows.max() < 200 and columns.max() < 320
