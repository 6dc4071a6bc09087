"""Folders in other layouts, videos, and ROS 2 bags that rosbags wrote."""

import shutil
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags import rosbag1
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
        ("frame_{}_0.png", "frame_{}_1.png"),
        ("view_0/{}.png", "view_1/{}.png"),
    ],
)
def test_left_and_right_as_people_name_them(tmp_path, rig, patterns):
    source, frames = play(f"{save(tmp_path, *patterns)}?fps=25")
    assert are_the_pairs(frames) and source.period_ns == 40 * MS


def test_one_camera_needs_no_calibration(tmp_path):
    assert [frame.right for frame in play(save(tmp_path, "frame_{}.png"))[1]] == [None] * 4


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_sixteen_bit_files_come_as_they_were_seen_however_many_bits_they_use(tmp_path, rig, bits):
    for file in save(tmp_path, "left/{}.png", "right/{}.png").glob("*/*.png"):
        cv2.imwrite(str(file), cv2.imread(str(file), 0).astype(np.uint16) << bits - 8)
    assert are_the_pairs(play(tmp_path)[1])


def times_ms(frames):
    return [round(frame.captured_ns / MS) for frame in frames]


@pytest.mark.parametrize(
    ("times", "expected_ms"), [("0\n0.1\n0.25\n0.93\n", [0, 830]), ("0.1\n0.93", [0, 830]), (None, [0, 200])]
)
def test_a_kitti_folder_with_frames_deleted_keeps_their_times(tmp_path, rig, times, expected_ms):
    save(tmp_path, "image_0/{:06}.png", "image_1/{:06}.png")
    for file in tmp_path.glob("*/00000[02].png"):
        file.unlink()
    if times:
        (tmp_path / "times.txt").write_text(times)
    assert times_ms(play(tmp_path)[1]) == expected_ms


def test_more_times_than_frames_are_refused_where_the_names_do_not_say_which(tmp_path, rig):
    (save(tmp_path, "left/9{}.png", "right/9{}.png") / "times.txt").write_text("0\n1\n2\n3\n4")
    with pytest.raises(InputError, match="5 times for 4 frames, whose names do not count"):
        play(tmp_path)


def test_eurocs_list_gives_the_times_whatever_the_names(tmp_path, rig):
    save(tmp_path, "mav0/cam0/data/{}.png", "mav0/cam1/data/{}.png")
    rows = [
        f"{10**18 + time_ms * MS},{name}.png"
        for name, time_ms in zip("01x23", (0, 40, 80, 120, 170), strict=True)
    ]
    (table := tmp_path / "mav0/cam0/data.csv").write_text("\r\n".join(["#timestamp [ns],filename", *rows]))
    assert times_ms(play(tmp_path)[1]) == [0, 40, 120, 170]
    table.write_text("\n".join(rows[:-1]))
    with pytest.raises(InputError, match=r"data.csv: has no time for 3.png"):
        play(tmp_path)
    table.write_text("1.40364E+18,0.png")
    with pytest.raises(InputError, match="line 1: expected whole nanoseconds"):
        play(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("drive.attitude.csv", "t_s,roll_rad,pitch_down_rad\n0,0,0\n0.11,0.1,-0.2\n0.3,0,0"),
        (
            "drive/attitude.csv",
            "\ufeffFlight 3\r\nPitch_down_deg;T_s;Roll_deg\r\n0;0;0\r\n;;\r\n-11,459;0,11;5,7296\r\n",
        ),
    ],
)
def test_a_folder_with_an_attitude_file_reports_the_nearest_row_at_its_own_time(tmp_path, rig, name, text):
    folder = save(tmp_path / "drive", "left/{}.png", "right/{}.png")
    (tmp_path / name).write_text(text)
    source = make_source(SourceRequest(str(folder), rig))
    source.open(SimulatedClock(7000 * MS))
    state = source.state_at([source.read(0) for _ in range(2)][1].captured_ns)
    assert state.measured_ns == 7110 * MS
    assert (state.roll_rad, state.pitch_down_rad) == pytest.approx((0.1, -0.2), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,0,0", "needs the header"),
        ("t_s,roll_rad,pitch_down_rad\n#N/A,0,0", "line 2: expected a number"),
        ("t_s,roll_rad,pitch_rad\n0,0,0", "no column pitch_down_rad"),
        ("t_s,roll_rad,pitch_down_rad\n0,0,12", "line 2: no such angle"),
        ("t_s,roll_rad,pitch_down_rad\n0,0,1,0,2", "line 2: expected a number"),
        ("t_s,roll_rad,pitch_down_rad\n1,0,0\n0,0,0", "line 3: the time does not rise"),
    ],
)
def test_a_doubtful_attitude_file_is_refused(tmp_path, rig, text, message):
    (save(tmp_path, "left/{}.png", "right/{}.png") / "attitude.csv").write_text(text)
    with pytest.raises(InputError, match=f"attitude.csv: .*{message}"):
        play(tmp_path)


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


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.mp4", "not a video"),
        ("a.mcap", "not an MCAP file"),
        ("a.bag", "not a readable ROS bag"),
        ("a.db3", "not a readable ROS bag"),
    ],
)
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
    _, frames = play(f"{bag(tmp_path / 'some', skews_ms=(0, 3, 0, 2))}?max_skew_ms=2")
    assert [frame.index for frame in frames] == [0, 2, 3] and are_the_pairs(frames, 0, (0, 2, 3))
    with pytest.raises(InputError, match=r"10\.0 ms apart.*max_skew_ms"):
        play(f"{bag(tmp_path / 'all', skews_ms=[10] * 5)}?max_skew_ms=2")


def test_skewed_pairs_in_a_bag_are_kept_by_default_and_tell_their_skew(tmp_path):
    _, frames = play(bag(tmp_path / "bag", skews_ms=(0, 3, -12, 20)))
    assert [frame.skew and frame.skew.offset_ns for frame in frames] == [None, 3 * MS, -12 * MS, 20 * MS]


def any_bag(path, kind, images):
    """`images` has, for each topic, its optical frame and each frame's encoding and pixels, or None."""
    store = get_typestore(Stores.ROS1_NOETIC) if kind == "ros1" else ROS
    storage = StoragePlugin.MCAP if kind == "mcap" else StoragePlugin.SQLITE3
    path = path.with_suffix(".bag") if kind == "ros1" else path
    serialise = store.serialize_ros1 if kind == "ros1" else store.serialize_cdr

    def make(name, *fields):
        return store.types[name.replace("/", "/msg/")](*fields)

    with (
        rosbag1.Writer(path) if kind == "ros1" else Writer(path, version=8, storage_plugin=storage) as writer
    ):
        connections = {}
        for index in range(4):
            for topic, (frame, pictures) in images.items():
                if pictures[index] is None:
                    continue
                encoding, pixels = pictures[index]
                time = make("builtin_interfaces/Time", 10**9, 50 * index * MS)
                header = make("std_msgs/Header", *[0] * (kind == "ros1"), time, frame)
                if topic.endswith("compressedDepth"):
                    data = struct.pack("<iff", 0, 10100, -1009) + cv2.imencode(".png", pixels)[1].tobytes()
                    image = make(
                        "sensor_msgs/CompressedImage", header, encoding, np.frombuffer(data, np.uint8)
                    )
                else:
                    shape = *pixels.shape[:2], encoding, int(pixels.dtype.byteorder == ">"), pixels[0].nbytes
                    image = make("sensor_msgs/Image", header, *shape, pixels.view(np.uint8).ravel())
                k = np.array([[200.0, 0, 128], [0, 200, 48], [0, 0, 1]])
                matrices = (
                    np.zeros(5),
                    k.ravel(),
                    np.eye(3).ravel(),
                    np.c_[k, [-24.0 * ("right" in topic), 0, 0]].ravel(),
                )
                roi = make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
                info = make("sensor_msgs/CameraInfo", header, 96, 256, "plumb_bob", *matrices, 0, 0, roi)
                for name, message in (
                    (topic, image),
                    ("/".join(topic.split("/")[:3]) + "/camera_info", info),
                ):
                    if name not in connections:
                        connections[name] = writer.add_connection(name, message.__msgtype__, typestore=store)
                    writer.write(
                        connections[name], 10**18 + 50 * index * MS, serialise(message, message.__msgtype__)
                    )
    return path


@pytest.mark.parametrize("kind", ["ros1", "db3", "lone db3"])
def test_ros_1_and_sqlite_bags_give_their_pairs_and_calibration(tmp_path, kind):
    views = {
        f"/cam/{name}/image_raw": ("", [("mono8", textured_pair(index)[side]) for index in range(4)])
        for side, name in enumerate(("left", "right"))
    }
    path = any_bag(tmp_path / "bag", kind, views)
    source, frames = play(shutil.copy(next(path.glob("*.db3")), tmp_path) if kind == "lone db3" else path)
    assert are_the_pairs(frames) and (source.period_ns, source.rig.baseline_m) == (50 * MS, 0.12)


DEPTH_M = np.linspace(1, 4, 96 * 256, dtype=np.float32).reshape(96, 256)


@pytest.mark.parametrize(
    ("kind", "topic", "encoding", "pixels"),
    [
        ("ros1", "image_raw", "16UC1", np.rint(DEPTH_M * 1000).astype(">u2")),
        ("db3", "image_raw", "32FC1", DEPTH_M),
        ("mcap", "image_raw/compressedDepth", "16UC1; compressedDepth", np.rint(DEPTH_M * 1000).astype("u2")),
        (
            "mcap",
            "image_raw/compressedDepth",
            "32FC1; compressedDepth png",
            np.rint(10100 / DEPTH_M - 1009).astype("u2"),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bags_depth_comes_with_the_image_that_it_is_registered_to(tmp_path, kind, topic, encoding, pixels):
    colours = [None if index == 2 else ("mono8", textured_pair(index)[0]) for index in range(4)]
    images = {
        "/cam/depth/image_rect_raw": ("depth_optical", [("16UC1", np.ones((96, 256), "u2"))] * 4),
        f"/cam/aligned_depth_to_color/{topic}": ("color_optical", [(encoding, pixels)] * 4),
        "/cam/color/image_raw": ("color_optical", colours),
    }
    source, frames = play(path := any_bag(tmp_path / "bag", kind, images))
    assert source.rig.depth and source.rig.focal_px == 200 and times_ms(frames) == [0, 50, 100, 150]
    assert [frame.pictured for frame in frames] == [True, True, False, True]
    assert np.array_equal(frames[3].left, textured_pair(3)[0])
    depth = frames[0].depth
    assert np.abs(depth / (1000 if depth.dtype == np.uint16 else 1) - DEPTH_M).max() < 0.001
    assert not play(f"{path}?depth=/cam/depth/image_rect_raw")[1][0].pictured
    with pytest.raises(InputError, match="name depth that is aligned to the image"):
        play(f"{path}?depth=/cam/depth/image_rect_raw&color=/cam/color/image_raw")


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
        assert decode_pixels(bytes(length), encoding, width, height, step).shape[:2] == (
            height,
            width * (2 if encoding == "y8i" else 1),
        )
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
