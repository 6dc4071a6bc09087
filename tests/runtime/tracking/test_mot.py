import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.tracking import mot
from kerbsight_runtime.tracking.tracker import Tracker

CLEAN = "2,-1,11.5,20,30,40,0.5\n1,-1,10.5,20,30,40,0.75\n"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("mot") / "file.txt"

    def save(text):
        path.write_bytes(text.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ",\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",") + ";;;;;;\n",
        CLEAN.replace("\n", ",-1,-1,-1,0.3,0.1\n"),
        CLEAN.replace("\n", ",,\n").replace("2,-1", '"2.0e0","-1"'),
        "Detections, 2024\n# a note\nFrame,ID,bb_left,bb_top,bb_width,bb_height,conf\n" + CLEAN,
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, text):
    boxes = mot.read_detections(saved(text))
    assert boxes.frames.tolist() == [1, 2] and boxes.scores.tolist() == [0.75, 0.5]
    assert boxes.xywh.tolist() == [[10.5, 20, 30, 40], [11.5, 20, 30, 40]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "3,-1,10,20", "line 3: .* 4 columns"),
        (CLEAN + "3,-1,10,20,30,4", "line 3: .* 6 columns"),
        (CLEAN + "3,-1,nan,20,30,40,1", "line 3: 'nan' is not a number"),
        (CLEAN + "3,-1,,20,30,40,1", "line 3: '' is not a number"),
        (CLEAN + "3,-1,10,20,-30,40,1", "line 3: a box needs"),
        (CLEAN + "3.5,-1,10,20,30,40,1", "line 3: the frame"),
        (CLEAN + "3,-1,10,5,20,30,40,1", "line 3: .* 8 columns"),
        ("l,-1,10,20,30,40,1\n" + CLEAN, "line 1: 'l' is not a number"),
        ("frame,id,x1,y1,x2,y2,score\n" + CLEAN, "headed 'x2'"),
        ("some other file\n", "found none"),
        ("1,-1,1,1,1,1,1\n" * 2001, "frame 1 has 2,001 boxes"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_file_is_refused_by_line_and_cause(saved, text, cause):
    with pytest.raises(InputError, match=f"file.txt: .*{cause}"):
        mot.read_detections(saved(text))


@given(st.text('0123456789,,,;.-e \t\n"#x', max_size=60))
def test_any_text_is_tracked_or_refused(saved, text):
    try:
        boxes = mot.read_detections(saved(CLEAN + text))
    except InputError as error:
        assert "file.txt: line" in str(error)
    else:
        assert (mot.track_boxes(boxes, 30, Tracker()).ids > 0).all()


@pytest.mark.parametrize(
    "text",
    ["[Sequence]\nname=100%\nframeRate=12.5\n", "\ufeff[sequence]\r\n name=a\r\n  FRAMERATE = 12,5 ; Hz"],
)
def test_the_frame_rate_is_read(saved, text):
    assert mot.read_fps(saved(text)) == 12.5


@pytest.mark.parametrize("text", ["", "frameRate=9", "[Sequence]\nframeRate=0", "[Sequence]\nframeRate=nan"])
def test_a_missing_or_bad_frame_rate_is_never_guessed(saved, text):
    with pytest.raises(InputError, match=r"file\.txt: "):
        mot.read_fps(saved(text))


def test_mot17_keeps_every_box_and_no_row_depends_on_later_frames(data, tmp_path):
    path = data / "mot17/MOT17-09-FRCNN/det/det.txt"
    boxes, fps = mot.read_detections(path), mot.read_fps(mot.find_seqinfo(path))
    mot.write_tracks(tmp_path / "out.txt", mot.track_frames(boxes.by_frame(), fps, Tracker()))
    written, given_rows = (np.loadtxt(each, delimiter=",") for each in (tmp_path / "out.txt", path))
    detected, columns = written[written[:, 6] != mot.NO_SCORE], [0, 2, 3, 4, 5, 6]
    assert sorted(detected[:, columns].tolist()) == sorted(given_rows[:, columns].tolist())
    assert len(np.unique(written[:, :2], axis=0)) == len(written) > len(detected)

    early = boxes.frames <= 200
    first = mot.Boxes(boxes.frames[early], boxes.ids[early], boxes.xywh[early], boxes.scores[early])
    assert mot.track_boxes(first, fps, Tracker()).ids.tolist() == written[written[:, 0] <= 200, 1].tolist()


@pytest.mark.parametrize(("name", "floor"), [("05", 0.54), ("09", 0.62), ("13", 0.51)])
def test_mot17_identities_agree_with_its_labels(data, name, floor):
    """IDF1, over the labelled pedestrians, and with every other box counted as false."""
    from scipy.optimize import linear_sum_assignment

    folder = data / f"mot17/MOT17-{name}-FRCNN"
    tracks = mot.track_boxes(
        mot.read_detections(folder / "det/det.txt"), mot.read_fps(folder / "seqinfo.ini"), Tracker()
    )
    truth = np.loadtxt(folder / "gt/gt.txt", delimiter=",")
    truth = truth[truth[:, 7] == 1]
    shared = np.zeros((int(truth[:, 1].max()) + 1, tracks.ids.max() + 1))
    for frame in np.unique(tracks.frames):
        labels, here = truth[truth[:, 0] == frame], tracks.frames == frame
        a, b = labels[:, None, 2:6], tracks.xywh[here][None]
        sides = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(
            a[..., :2], b[..., :2]
        )
        area = sides.clip(0).prod(2)
        rows, columns = np.nonzero(3 * area >= a[..., 2:].prod(2) + b[..., 2:].prod(2))
        shared[labels[rows, 1].astype(int), tracks.ids[here][columns]] += 1
    assert 2 * shared[linear_sum_assignment(shared, maximize=True)].sum() / (len(truth) + len(tracks)) > floor


@pytest.mark.parametrize(("later", "ids"), [(4, [1, 1]), (400, [1, 2])])
def test_an_id_lasts_over_dropped_frames_but_not_over_a_long_emptiness(saved, later, ids):
    boxes = mot.read_detections(saved(f"1,-1,10,20,30,40,1\n{later},-1,10,20,30,40,1\n"))
    assert mot.track_boxes(boxes, 30, Tracker()).ids.tolist() == ids


def test_rows_in_any_order_are_gathered_across_chunks(saved, monkeypatch):
    monkeypatch.setattr(mot, "_CHUNK_ROWS", 7)
    rows = [(frame, 10 * box, box / 10) for frame in range(0, 40, 2) for box in range(5, 0, -1)]
    for order in (range(len(rows)), np.random.default_rng(0).permutation(len(rows))):
        boxes = mot.read_detections(saved("".join("{},-1,{},2,3,4,{}\n".format(*rows[i]) for i in order)))
        assert list(zip(boxes.frames, boxes.xywh[:, 0], boxes.scores, strict=True)) == rows


def test_memory_does_not_grow_with_the_file(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(mot, "_CHUNK_ROWS", 100)
    peaks = []
    for frames in (20, 200):
        path = saved("".join(f"{i // 40},-1,{50 * (i % 40)},20,30,40,1\n" for i in range(40 * frames)))
        tracemalloc.start()
        with closing(mot.DetectionFile(path)) as file:
            mot.write_tracks(tmp_path / "out.txt", mot.track_frames(file.by_frame(), 30, Tracker()))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 7200 * 8  # less than one number for each further row


def test_an_empty_file_has_no_rows_and_one_endless_line_is_refused(saved):
    assert len(mot.track_boxes(mot.read_detections(saved("")), 30, Tracker())) == 0
    with pytest.raises(InputError, match="a line is over the limit"):
        mot.read_detections(saved("1," * 2**20))
