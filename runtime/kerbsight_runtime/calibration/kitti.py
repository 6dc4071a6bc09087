"""KITTI's odometry calib.txt (P0 to P3) and its calib_cam_to_cam.txt (P_rect_00 to P_rect_03)."""

from __future__ import annotations

from pathlib import Path

from kerbsight_runtime.calibration.file import CalibrationFile, values_of
from kerbsight_runtime.images import image_size, list_images, read_image
from kerbsight_runtime.rig import StereoRig

GREY, COLOUR = 0, 2  # the left camera of each pair; their baselines differ
LEFT_CAMERAS = {"image_0": GREY, "image_00": GREY, "image_2": COLOUR, "image_02": COLOUR}
MAX_OFF_CENTRE = 0.1  # of the image's side


def recognises(text: str) -> bool:
    return bool(values_of("P(?:_rect_0)?[0-3]", text))


def read(file: CalibrationFile) -> StereoRig:
    odometry = bool(values_of("P[0-3]", file.text))
    beside = (file.path.parent / name for name in LEFT_CAMERAS)
    folder = file.left_folder or next(filter(Path.is_dir, beside), None)
    camera = LEFT_CAMERAS.get(folder.name if folder else "", GREY if odometry else COLOUR)
    key = "P" if odometry else "P_rect_0"
    left, right = file.numbers(f"{key}{camera}", 12), file.numbers(f"{key}{camera + 1}", 12)
    focal, centre = left[0], (left[2], left[6])
    if focal <= 0 or max(abs(f - focal) for f in (left[5], right[0], right[5])) > 1e-3 * focal:
        raise file.error(
            f"{key}{camera} and {key}{camera + 1} need one positive focal length, as a rectified pair has"
        )
    if odometry:
        size = _size_from_frames(file, folder, centre)
    else:
        width, height = file.numbers(f"S_rect_0{camera}", 2)
        size = (round(width), round(height))
    return file.rig(focal, (left[3] - right[3]) / focal, size, centre, right[2] - left[2])


def _size_from_frames(
    file: CalibrationFile, folder: Path | None, centre: tuple[float, float]
) -> tuple[int, int]:
    size = file.size
    if size is None:
        images = list_images(folder) if folder else []
        if not images:
            raise file.error("states no image size and has no images beside it; pass size=(width, height)")
        size = image_size(read_image(images[0]))
    if any(abs(at - side / 2) > MAX_OFF_CENTRE * side for at, side in zip(centre, size, strict=True)):
        raise file.error(
            f"its principal point ({centre[0]:.0f}, {centre[1]:.0f}) is far from the middle of "
            f"{size[0]}x{size[1]} images; were they resized or cropped?"
        )
    return size
