"""Folders in other layouts, videos, and ROS 2 bags that rosbags wrote."""

import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from doubles import MS, textured_pair
from kerbsight_runtime.base.clock import SimulatedClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.sources import make_source
from kerbsight_runtime.sources.options import LiveOptions, take_options
from kerbsight_runtime.sources.pairing import Capture, Pairer
from kerbsight_runtime.sources.pixels import ENCODINGS, decode_pixels
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.types.protocols import EndOfSource

ROS = get_typestore(Stores.ROS2_HUMBLE)


@pytest.fixture
def rig(tmp_path):
    path = tmp_path / "rig.yaml"
    path.write_text("version: 1\nsize: [256, 96]\nfocal_px: 200\ncentre_px: [128, 48]\nbaseline_m: 0.1\n")
    return path


def play(address, calibration=None):
    source, frames = make_source(SourceRequest(str(address), calibration)), []
    source.open(SimulatedClock())
    with pytest.raises(EndOfSource):
        while True:
            frames.append(source.read(0))
    source.close()
    return source, frames


def are_the_pairs(frames, tolerance=0, indices=range(4)):
    views = [[np.atleast_3d(view)[..., 0] for view in (frame.left, frame.right)] for frame in frames]
    return (
        np.abs(np.subtract(views, [textured_pair(index) for index in indices], dtype=int)).mean() <= tolerance
    )


def save(folder, *patterns):
    for index in range(4):
        for pattern, image in zip(patterns, textured_pair(index), strict=False):
            (folder / pattern).parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / pattern.format(index)), image)
    return folder


def test_euroc_brings_its_times_and_lenses(data):
    source, frames = play(data / "sequences/euroc")
    assert [round(frame.captured_ns / MS) for frame in frames] == [0, 50, 100, 150, 200, 250]
    assert source.rig.optics.left.focal_px == (458.654, 457.296)


def test_a_kitti_raw_drive_finds_its_times_and_the_days_calibration(tmp_path):
    drive = save(tmp_path / "drive_sync", "image_02/data/{:010}.png", "image_03/data/{:010}.png")
    stamps = ["23:59:59.900000001", "23:59:59.950000001"]
    lines = [f"2011-09-26 {each}" for each in stamps] + ["2011-09-27 00:00:00.0", "2011-09-27 00:00:00.1"]
    (drive / "image_02/timestamps.txt").write_text("\n".join(lines))
    projections = (
        f"P_rect_0{at}: 200 0 128 {x} 0 200 48 0 0 0 1 0\n" for at, x in enumerate((0, -40, 4, -20))
    )
    (tmp_path / "calib_cam_to_cam.txt").write_text("S_rect_02: 256 96\n" + "".join(projections))
    source, frames = play(drive)
    assert [frame.captured_ns for frame in frames] == [0, 50 * MS, 100 * MS - 1, 200 * MS - 1]
    assert source.rig.baseline_m == pytest.approx(0.12) and are_the_pairs(frames)


@pytest.mark.parametrize(
    "patterns",
    [
        ("left/{}.png", "right/{}.png"),
        ("left/left_{}.png", "right/right_{}.png"),
        ("Left{}.png", "Right{}.png"),
        ("{}_L.png", "{}_R.png"),
    ],
)
def test_left_and_right_as_people_name_them(tmp_path, rig, patterns):
    source, frames = play(f"{save(tmp_path, *patterns)}?fps=25")
    assert are_the_pairs(frames) and source.period_ns == 40 * MS


def test_one_camera_needs_no_calibration(tmp_path):
    assert [frame.right for frame in play(save(tmp_path, "{}.png"))[1]] == [None] * 4


def video(path, images):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 20, images[0].shape[::-1], False)
    for image in images:
        writer.write(image)
    writer.release()
    return path


@pytest.mark.parametrize(
    ("layout", "join"),
    [
        ("side-by-side", np.hstack),
        ("Top-And-Bottom", np.vstack),
        ("right-left", lambda pair: np.hstack(pair[::-1])),
    ],
)
def test_a_video_with_both_views(tmp_path, rig, layout, join):
    path = video(tmp_path / "a.avi", [join(textured_pair(index)) for index in range(4)])
    _, frames = play(f"{path}?layout={layout}", rig)
    assert are_the_pairs(frames, 8) and [frame.captured_ns // MS for frame in frames] == [0, 50, 100, 150]


def test_two_videos_and_a_reader_that_falls_behind(tmp_path, rig):
    paths = [
        video(tmp_path / f"{side}.avi", [textured_pair(index)[side] for index in range(4)]) for side in (0, 1)
    ]
    source, clock = make_source(SourceRequest("|".join(map(str, paths)), rig)), SimulatedClock()
    source.open(clock)
    frames = [source.read(0)]
    clock.sleep_until(120 * MS)
    frames += [source.read(0), source.read(0)]
    assert [frame.index for frame in frames] == [0, 2, 3] and are_the_pairs(frames, 8, (0, 2, 3))


@pytest.mark.parametrize(("name", "message"), [("a.mp4", "not a video"), ("a.mcap", "not an MCAP file")])
def test_a_file_that_is_something_else(tmp_path, name, message):
    (tmp_path / name).write_text("hello")
    with pytest.raises(InputError, match=f"{name}: {message}"):
        play(tmp_path / name)


def bag(path, topics=("/cam/left/image_raw", "/cam/right/image_raw"), skews_ms=(0, 1, 0, 0), info=True):
    def make(kind, *fields):
        return ROS.types[kind.replace("/", "/msg/")](*fields)

    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        connections = {}
        for index, skew_ms in enumerate(skews_ms):
            for side, (topic, image) in enumerate(zip(topics, textured_pair(index), strict=True)):
                time_ns = 10**18 + (50 * index + side * skew_ms) * MS
                header = make("std_msgs/Header", make("builtin_interfaces/Time", *divmod(time_ns, 10**9)), "")
                if topic.endswith("compressed"):
                    found = {
                        topic: make(
                            "sensor_msgs/CompressedImage",
                            header,
                            "png",
                            cv2.imencode(".png", image)[1].ravel(),
                        )
                    }
                else:
                    padded = np.pad(image, ((0, 0), (0, 4))).ravel()
                    found = {topic: make("sensor_msgs/Image", header, 96, 256, "mono8", 0, 260, padded)}
                k = np.array([[200.0, 0, 128], [0, 200, 48], [0, 0, 1]])
                matrices = (
                    np.full(5, 0.001),
                    k.ravel(),
                    np.eye(3).ravel(),
                    np.c_[k, [-24.0 * side, 0, 0]].ravel(),
                )
                roi = make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
                if info:
                    name = "/".join(topic.split("/")[:3]) + "/camera_info"
                    found[name] = make(
                        "sensor_msgs/CameraInfo", header, 96, 256, "plumb_bob", *matrices, 0, 0, roi
                    )
                for name, message in found.items():
                    if name not in connections:
                        connections[name] = writer.add_connection(name, message.__msgtype__, typestore=ROS)
                    writer.write(
                        connections[name], time_ns + 9 * MS, ROS.serialize_cdr(message, message.__msgtype__)
                    )
    return path


@pytest.mark.parametrize("image", ["image_raw", "image_raw/compressed", "image_rect"])
def test_a_bag_gives_its_pairs_and_its_calibration(tmp_path, image):
    folder = bag(tmp_path / "bag", [f"/cam/{side}/{image}" for side in ("left", "right")])
    for address in (folder, shutil.copy(next(folder.glob("*.mcap")), tmp_path)):
        source, frames = play(address)
        assert are_the_pairs(frames) and (source.period_ns, source.rig.baseline_m) == (50 * MS, 0.12)
        assert (source.rig.optics is None) == (image == "image_rect")


def test_skewed_pairs_in_a_bag_are_dropped_and_counted(tmp_path):
    _, frames = play(bag(tmp_path / "some", skews_ms=(0, 3, 0, 2)))
    assert [frame.index for frame in frames] == [0, 2, 3] and are_the_pairs(frames, 0, (0, 2, 3))
    with pytest.raises(InputError, match=r"10\.0 ms apart.*max_skew_ms"):
        play(bag(tmp_path / "all", skews_ms=[10] * 5))


def test_a_bag_with_other_names_asks_for_them(tmp_path, rig):
    folder = bag(tmp_path / "bag", ("/a/b/image", "/a/c/image"), info=False)
    with pytest.raises(InputError, match="its image topics are /a/b/image, /a/c/image"):
        play(folder, rig)
    with pytest.raises(InputError, match="needs a calibration"):
        play(f"{folder}?left=/a/b/image&right=/a/c/image")
    assert are_the_pairs(play(f"{folder}?left=/a/b/image&right=/a/c/image", rig)[1])


@pytest.mark.parametrize(
    ("encoding", "tile"),
    [
        ("rgb8", [[200, 0, 0]]),
        ("bgra8", [[0, 0, 200, 255]]),
        ("bayer_rggb8", [[200, 0], [0, 0]]),
        ("bayer_bggr8", [[0, 0], [0, 200]]),
        ("bayer_grbg8", [[0, 200], [0, 0]]),
        ("bayer_gbrg8", [[0, 0], [200, 0]]),
        ("yuv422", [[98, 67, 216, 67]]),
        ("yuv422_yuy2", [[67, 98, 67, 216]]),
    ],
)
def test_red_is_red_in_every_encoding(encoding, tile):
    rows = np.tile(np.uint8(tile), (8, 8))
    assert decode_pixels(rows.tobytes(), encoding, 8, 8, rows.shape[1])[4, 4] == pytest.approx(
        (0, 0, 200), abs=3
    )


@given(
    st.sampled_from(sorted(ENCODINGS)),
    st.integers(0, 9),
    st.integers(0, 9),
    st.integers(0, 40),
    st.integers(0, 400),
)
def test_any_image_fields_give_an_image_or_an_input_error(encoding, width, height, step, length):
    try:
        assert decode_pixels(bytes(length), encoding, width, height, step).shape[:2] == (height, width)
    except InputError as error:
        assert encoding in str(error)


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), max_size=30), st.integers(0, 5))
def test_exactly_the_pairs_within_the_skew_are_made_however_late_one_side_arrives(frames, lag):
    events = [(index, 0, 50 * index) for index in range(len(frames))]
    events += [(index + lag, 1, 50 * index + skew) for index, (skew, lost) in enumerate(frames) if not lost]
    pairer = Pairer(2, 50 * MS)
    pairs = [pairer.add(side, Capture(time_ms * MS, None)) for _, side, time_ms in sorted(events)]
    wanted = [index for index, (skew, lost) in enumerate(frames) if not lost and abs(skew) <= 2]
    assert [pair[0].captured_ns // (50 * MS) for pair in pairs if pair] == wanted
    assert pairer.skewed == sum(not lost and abs(skew) > 2 for skew, lost in frames)


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://me:SECRET@host/a",
        "rtsp:/me:SE@C/R?E:T@host",
        "rtsp://me:SECRET@a/1|rtsp://me:SECRET@b/2",
        "rtsp://host/a?user=me&password=SECRET&fps=3",
        "rtsp://host/user=me_password=SECRET_channel=1",
        'gst:rtspsrc location="rtsp://me:SECRET@host" ! decodebin',
        'gst:rtspsrc user-pw="SECRET TOO" ! decodebin',
    ],
)
def test_no_password_survives(address):
    assert not any(letter.isupper() for letter in without_passwords(address))


def test_a_cameras_own_query_stays_in_its_address():
    url, options = take_options("rtsp://a:b?c@host/live?channel=1&fps=25&subtype=0", LiveOptions)
    assert (url, options.fps) == ("rtsp://a:b?c@host/live?channel=1&subtype=0", 25)
