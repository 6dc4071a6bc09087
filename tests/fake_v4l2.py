"""A camera behind the calls that `videodev.Node` makes. Like a real driver, it swaps modes without a word."""

import errno
import mmap
import time

import cv2

from doubles import textured_pair
from kerbsight_runtime.sources import videodev as v

MODES = {"YUYV": ((512, 96), 10), "MJPG": ((512, 96), 50)}
LIMITS = {v.V4L2_CID_EXPOSURE_ABSOLUTE: 500, v.V4L2_CID_EXPOSURE_AUTO: 3, v.V4L2_CID_GAIN: 8}


class FakeCamera:
    """Its frames come on a grid of the monotonic clock, `offset_ns` late."""

    def __init__(self, offset_ns=0):
        self.offset_ns, self.plugged, self.damage, self.opens = offset_ns, True, None, 0
        self.format, self.controls = "YUYV", dict.fromkeys(LIMITS, 3)
        self.sent = []

    def open(self):
        if not self.plugged:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        self.maps, self.queued, self.opens = {}, [], self.opens + 1
        return self

    def close(self):
        self.opens -= 1

    def map(self, offset, length):
        return self.maps.setdefault(offset // 4096, mmap.mmap(-1, length))

    def wait(self, timeout_s):
        period_ns = 10**9 // MODES[self.format][1]
        self.stamp_ns = (time.monotonic_ns() // period_ns + 1) * period_ns + self.offset_ns
        time.sleep(max(0, self.stamp_ns - time.monotonic_ns()) / 1e9)
        return True

    def ioctl(self, request, a):
        if not self.plugged:
            raise OSError(errno.ENODEV, "No such device")
        name = next(key for key, value in vars(v).items() if key.startswith("VIDIOC_") and value == request)
        try:
            getattr(self, name[7:].lower(), lambda _: None)(a)
        except (IndexError, KeyError):
            raise OSError(errno.EINVAL, "Invalid argument") from None
        return a

    def querycap(self, a):
        a.card, a.driver, a.device_caps = b"Fake stereo", b"uvcvideo", 0x04200001

    def enum_fmt(self, a):
        a.pixelformat = v.fourcc(list(MODES)[a.index])

    def enum_framesizes(self, a):
        a.type, a.sizes[:2] = 1, [MODES[v.fourcc_name(a.pixel_format)][0]][a.index]

    def enum_frameintervals(self, a):
        a.type, a.numerator, a.denominator = 1, 1, [MODES[v.fourcc_name(a.pixel_format)][1]][a.index]

    def g_fmt(self, a):
        (a.width, a.height), a.pixelformat = MODES[self.format][0], v.fourcc(self.format)
        a.bytesperline = 2 * a.width + 32

    def s_fmt(self, a):
        self.format = v.fourcc_name(a.pixelformat) if v.fourcc_name(a.pixelformat) in MODES else "YUYV"
        self.g_fmt(a)

    def g_parm(self, a):
        a.numerator, a.denominator = 1, MODES[self.format][1]

    def s_ctrl(self, a):
        self.controls[a.id] = min(a.value, LIMITS[a.id])

    def g_ctrl(self, a):
        a.value = self.controls[a.id]

    def querybuf(self, a):
        a.offset, a.length = 4096 * a.index, 2**18

    def qbuf(self, a):
        self.queued.append(a.index)

    def dqbuf(self, a):
        image = cv2.hconcat(textured_pair(len(self.sent)))
        if self.format == "MJPG":
            data = cv2.imencode(".jpg", image)[1].tobytes()
        elif self.format in ("Y16", "Y8I"):
            width = image.shape[1] // 2
            pixels = (
                image.astype("<u2") << 2
                if self.format == "Y16"
                else cv2.merge([image[:, :width], image[:, width:]])
            )
            data = cv2.copyMakeBorder(pixels, 0, 0, 0, 16, 0).tobytes()
        else:
            data = cv2.copyMakeBorder(cv2.merge([image, image * 0 + 128]), 0, 0, 0, 16, 0).tobytes()
        self.sent.append(data)
        a.index, a.bytesused = self.queued.pop(0), len(data) // (2 if self.damage == "short" else 1)
        self.maps[a.index][: len(data)] = data
        a.flags = v.V4L2_BUF_FLAG_TIMESTAMP_MONOTONIC | (
            v.V4L2_BUF_FLAG_ERROR if self.damage == "flag" else 0
        )
        a.tv_sec, a.tv_usec = divmod(self.stamp_ns // 1000, 10**6)


def plug_in(monkeypatch, folder, *cameras):
    """Returns a calibration that fits one of them side by side."""
    monkeypatch.setattr(v, "Node", lambda path: cameras[int(path[-1])].open())
    rig = folder / "rig.yaml"
    rig.write_text("version: 1\nsize: [256, 96]\nfocal_px: 200\ncentre_px: [127.5, 47.5]\nbaseline_m: 0.1\n")
    return rig
