"""From two lenses and their relative pose, or from two projection matrices, to a rectified rig."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from kerbsight_runtime.calibration.file import CalibrationFile
from kerbsight_runtime.rig import NOMINAL_BASELINE_M, StereoRig
from kerbsight_runtime.types.optics import NO_TURN, Lens, LensModel, Optics, Size

Numbers = Sequence[float] | np.ndarray

MODELS: dict[str, LensModel] = {
    **dict.fromkeys(("pinhole", "plumbbob", "rationalpolynomial", "radtan", "radialtangential"), "pinhole"),
    **dict.fromkeys(("rational", "none", ""), "pinhole"),
    **dict.fromkeys(("fisheye", "equidistant", "equi", "kannalabrandt", "kannalabrandt8", "kb4"), "fisheye"),
}
COEFFICIENT_COUNTS = {"pinhole": (0, 4, 5, 8, 12, 14), "fisheye": (0, 4)}
MAX_TURN_DEG = 45
MAX_ASPECT_ERROR = 2e-3  # pixels that are this near to square are not resampled
ZOOM_LIMITS = (0.5, 2.0)  # of the rectified focal length over the lenses'


def make_lens(
    file: CalibrationFile, matrix: Numbers, distortion: Numbers, model: object, rotation: Numbers = NO_TURN
) -> Lens:
    """`matrix` is a camera matrix by rows, or fx, fy, cx, cy."""
    if len(matrix) == 9 and not np.allclose(matrix[6:], (0, 0, 1)):
        raise file.error("a camera matrix must end in the row 0 0 1; MATLAB's, and its R, need transposing")
    fx, fy, cx, cy = (float(matrix[at]) for at in ((0, 4, 2, 5) if len(matrix) == 9 else range(4)))
    if min(fx, fy) < 1:
        raise file.error(f"a focal length of {min(fx, fy):g} pixels is not that of a calibrated camera")
    kind = MODELS.get("".join(filter(str.isalnum, str(model).lower())))
    if kind is None:
        raise file.error(f"the lens model {model!r:.40} is none of pinhole (radtan, rational) and fisheye")
    if kind == "fisheye" and not any(distortion[4:]):
        distortion = distortion[:4]
    if len(distortion) not in COEFFICIENT_COUNTS[kind]:
        raise file.error(f"a {kind} lens cannot have {len(distortion)} distortion coefficients")
    turn = tuple(map(float, checked_rotation(file, rotation).ravel()))
    return Lens((fx, fy), (cx, cy), kind, tuple(map(float, distortion)), turn)


def checked_rotation(file: CalibrationFile, rotation: Numbers) -> np.ndarray:
    """From a matrix or a rotation vector."""
    numbers = np.array(rotation, np.float64)
    matrix = cv2.Rodrigues(numbers)[0] if numbers.size == 3 else numbers.reshape(3, 3)
    if not np.allclose(matrix @ matrix.T, np.eye(3), atol=5e-3) or np.linalg.det(matrix) < 0:
        raise file.error("one of its rotation matrices is not a rotation")
    if np.trace(matrix) < 1 + 2 * np.cos(np.radians(MAX_TURN_DEG)):
        raise file.error(
            f"its cameras are turned more than {MAX_TURN_DEG}° apart, so they are no stereo pair"
        )
    return matrix


def from_pose(
    file: CalibrationFile,
    size: Size,
    first: Lens,
    second: Lens,
    rotation: Numbers,
    translation_m: Numbers,
    standard: bool = False,
) -> StereoRig:
    """The pose takes points from the first camera's frame to the second's, as OpenCV's R and T do.

    `standard` says that the camera's own software rectifies as is done here.
    """
    if file.hints.rectified and not standard:
        raise file.error("has no projection matrices, so the scale of frames that come rectified is unknown")
    shift = np.array(translation_m, np.float64).reshape(3, 1)
    if abs(shift[0, 0]) <= np.linalg.norm(shift[1:]):
        raise file.error("its cameras are not side by side: the baseline must run along the image's x axis")
    if min(size) < 16:
        raise file.error(f"its image size, {size[0]}x{size[1]}, is too small")
    fisheye = "fisheye" in (first.model, second.model)
    one, other = (np.zeros(4) if fisheye else lens.coefficients for lens in (first, second))
    turn = checked_rotation(file, rotation)
    *turns, projection, _ = cv2.stereoRectify(
        first.matrix, one, second.matrix, other, size, turn, shift, alpha=0
    )[:4]
    focal, centre = projection[0, 0], (projection[0, 2], projection[1, 2])
    own = float(np.mean([first.focal_px, second.focal_px]))
    centred = all(0 < at < side for at, side in zip(centre, size, strict=True))
    # A fisheye has no largest pinhole view, and a wild polynomial hides it. These keep the centre's detail.
    if fisheye or not (centred and ZOOM_LIMITS[0] < focal / own < ZOOM_LIMITS[1]):
        focal, centre = own, ((size[0] - 1) / 2, (size[1] - 1) / 2)
    first, second = (
        replace(lens, rotation=tuple(each.ravel().tolist()))
        for lens, each in zip((first, second), turns, strict=True)
    )
    rig = file.rig(focal, -(turns[1] @ shift)[0, 0], size, centre, 0.0, Optics(size, first, second))
    return replace(rig, standard=standard)


def from_lens(
    file: CalibrationFile, size: Size, lens: Lens, baseline_m: float = NOMINAL_BASELINE_M
) -> StereoRig:
    """A pair that comes rectified, or one camera, whose views all have this lens."""
    rig = file.rig(lens.focal_px[0], baseline_m, size, lens.centre_px, 0.0)
    square = abs(lens.focal_px[1] / lens.focal_px[0] - 1) < MAX_ASPECT_ERROR
    ideal = square and lens.model == "pinhole" and not any(lens.distortion)
    return rig if ideal else replace(rig, optics=Optics(size, lens, lens))


def from_projections(
    file: CalibrationFile, first: Numbers, second: Numbers, size: Size, optics: Optics | None = None
) -> StereoRig:
    """Each matrix is 3×4 by rows, with -focal × its camera's position in metres as its fourth number."""
    focal, centre = first[0], (first[2], first[6])
    same = (second[0],) if optics and not file.hints.rectified else (second[0], first[5], second[5])
    if focal <= 0 or max(abs(each - focal) for each in same) > 1e-3 * focal:
        raise file.error("its two projections need one positive focal length, as a rectified pair has")
    if first[3] == second[3]:
        raise file.error("its projections hold no baseline; were the cameras calibrated one by one?")
    rig = file.rig(focal, (first[3] - second[3]) / focal, size, centre, second[2] - first[2], optics)
    ideal = replace(rig, optics=None)
    return ideal if optics and _alike(rig.raw, ideal.raw) else replace(rig, standard=True)


def _alike(one: Optics, ideal: Optics) -> bool:
    return one.size == ideal.size and all(
        lens.model == "pinhole"
        and not any(lens.distortion)
        and np.allclose(lens.matrix, other.matrix)
        and np.allclose(lens.rotation, NO_TURN)
        for lens, other in ((one.left, ideal.left), (one.right, ideal.right))
    )


def common_size(file: CalibrationFile, sizes: Sequence[Numbers]) -> Size:
    found = {(round(size[0]), round(size[1])) for size in sizes}
    if len(found) > 1:
        raise file.error("its cameras have different image sizes")
    return found.pop()
