"""Tracked objects' velocities relative to the vehicle: a Kalman filter on each one's measured position."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from kerbsight_runtime.camera.projection import Projection

DISPARITY_NOISE_PX = 0.2
DEPTH_NOISE_M = 0.015  # the surface that is measured shifts as the box does
LEAVING_NOISE = 0.2  # of its width: the depth of what leaves the view slides along its side
CENTRE_NOISE = 0.03  # of a box's mean side
RIM_PX, RIM_SHARE = 2.0, 0.05  # a box's edge this near the image's, in pixels or mean sides, is cut off

FIRST_SPEED_MPS = 10.0
STEADY_WANDER, SUDDEN_WANDER = 0.05, 10.0  # the variance that a velocity gains in a second, in (m/s)²
UNKNOWN_TURN_RADPS = 0.3  # the deviation, where nothing tells how the vehicle turned
SURPRISE, OUTLIER = 9.0, 16.0  # squared deviations
MEMORY_S = 1.0  # without a measurement
KNOWN_MPS, KNOWN_SHARE = 0.7, 0.25  # a velocity is given once it deviates less than either


@dataclass(eq=False)
class _Filters:
    ids: np.ndarray
    mean: np.ndarray  # Nx6: position, then velocity
    spread: np.ndarray  # Nx6x6
    half_m: np.ndarray  # Nx2: half the last box's width and height
    cut: np.ndarray  # Nx4: its edges that the image cut off
    unmeasured_s: np.ndarray
    doubted: np.ndarray  # its last measurement was an outlier

    def __getitem__(self, rows: np.ndarray) -> _Filters:
        return _Filters(*(getattr(self, name)[rows] for name in _FIELDS))

    def __add__(self, other: _Filters) -> _Filters:
        return _Filters(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in _FIELDS))


_FIELDS = [field.name for field in fields(_Filters)]


@dataclass(frozen=True, eq=False)
class Courses:
    """One row for each object, in the body frame. A row is NaN where the velocity is unknown."""

    position_m: np.ndarray
    velocity_mps: np.ndarray
    half_m: np.ndarray  # how far the face that was seen reaches from the position, along each axis


class Velocities:
    """One for each camera. For each frame, call `advance` and then `measure`."""

    def __init__(self) -> None:
        self._filters: _Filters | None = None
        self._elapsed_s = 0.0

    def advance(
        self,
        elapsed_s: float,
        turn: np.ndarray | None,
        was_mps: np.ndarray | None,
        now_mps: np.ndarray | None,
    ) -> None:
        """`turn` takes the old body axes to the new. The last two are the vehicle's own velocity."""
        self._elapsed_s = elapsed_s
        if self._filters is None:
            return
        filters = self._filters = self._filters[
            (self._filters.unmeasured_s == 0) | (self._filters.unmeasured_s + elapsed_s <= MEMORY_S)
        ]
        if turn is None:
            turn, swing_m = np.eye(3), np.cross((0, 0, UNKNOWN_TURN_RADPS * elapsed_s), filters.mean[:, :3])
            filters.spread[:, :3, :3] += swing_m[:, :, None] * swing_m[:, None]
        step = np.zeros((6, 6))
        step[:3, :3], step[:3, 3:], step[3:, 3:] = turn, turn * elapsed_s, turn
        filters.mean = filters.mean @ step.T
        filters.spread = step @ filters.spread @ step.T + _wander(STEADY_WANDER, elapsed_s)
        filters.unmeasured_s += elapsed_s
        if was_mps is not None and now_mps is not None:
            change_mps = turn @ was_mps - now_mps
            filters.mean += np.concatenate([change_mps * elapsed_s / 2, change_mps])

    def measure(self, ids: np.ndarray, xyxy: np.ndarray, position_m: np.ndarray, view: Projection) -> Courses:
        rows = np.flatnonzero((ids >= 0) & np.isfinite(position_m).all(1))
        axes = _face_axes(view)
        seen = _initial_filters(ids[rows], xyxy[rows].astype(float), position_m[rows].astype(float), view)
        known = seen[rows[:0]] if self._filters is None else self._filters
        old, again = np.nonzero(known.ids[:, None] == seen.ids)
        corrected, restart = self._correct(known[old], seen[again], axes)
        kept, fresh = np.ones(len(known.ids), bool), np.ones(len(rows), bool)
        kept[old], fresh[again] = False, restart
        filters = self._filters = corrected[~restart] + seen[fresh] + known[kept]

        deviation_mps = np.sqrt(np.diagonal(filters.spread, axis1=1, axis2=2)[:, 3:])
        limit_mps = np.maximum(KNOWN_MPS, KNOWN_SHARE * np.linalg.norm(filters.mean[:, 3:], axis=1))
        sure = deviation_mps.max(1) < limit_mps
        row, index = np.nonzero((ids[:, None] == filters.ids) & sure)
        table = np.full((len(ids), 9), np.nan)
        table[row] = np.hstack([filters.mean, filters.half_m @ np.abs(axes)])[index]
        return Courses(table[:, :3], table[:, 3:6], table[:, 6:])

    def _correct(self, filters: _Filters, seen: _Filters, axes: np.ndarray) -> tuple[_Filters, np.ndarray]:
        """Also returns which filters have had two outliers in a row, and must start again."""
        noise, error = seen.spread[:, :3, :3], seen.mean[:, :3] - filters.mean[:, :3]
        # The middle of a box that the image cuts off is no point of the object: follow its free edge. With
        # none, nothing is learnt along that axis.
        cut = filters.cut | seen.cut
        slide_m = (seen.half_m - filters.half_m) * (cut[:, 2:].astype(int) - cut[:, :2])
        slide_m = np.where(cut[:, :2] & cut[:, 2:], error @ axes.T, slide_m) @ axes
        error -= slide_m

        def misfit(spread: np.ndarray) -> np.ndarray:
            return (error * np.linalg.solve(spread[:, :3, :3] + noise, error[..., None])[..., 0]).sum(1)

        sudden = filters.spread + _wander(SUDDEN_WANDER, self._elapsed_s)
        outlier = misfit(sudden) > OUTLIER
        spread = np.where((misfit(filters.spread) > SURPRISE)[:, None, None], sudden, filters.spread)
        gain = spread[:, :, :3] @ np.linalg.inv(spread[:, :3, :3] + noise)
        mean = filters.mean + (gain @ error[..., None])[..., 0]
        mean[:, :3] += slide_m
        spread = spread - gain @ spread[:, :3]
        spread = (spread + spread.transpose(0, 2, 1)) / 2

        restart = outlier & filters.doubted
        filters.doubted, good = outlier, ~outlier
        filters.mean[good], filters.spread[good], filters.unmeasured_s[good] = mean[good], spread[good], 0
        filters.half_m[good], filters.cut[good] = seen.half_m[good], seen.cut[good]
        return filters, restart


def _wander(variance: float, elapsed_s: float) -> np.ndarray:
    """What white acceleration adds to a 6x6 covariance."""
    return variance * elapsed_s * (_POSITION * elapsed_s**2 / 3 + _CROSS * elapsed_s / 2 + _VELOCITY)


_POSITION, _VELOCITY = np.diag([1.0, 1, 1, 0, 0, 0]), np.diag([0.0, 0, 0, 1, 1, 1])
_CROSS = np.eye(6, k=3) + np.eye(6, k=-3)


def _face_axes(view: Projection) -> np.ndarray:
    """2x3: the image's right and down on an object. Things stand upright, unless seen from above."""
    axes = view.pose.optical_to_body.T[:2].copy()
    for axis in axes:
        if abs(axis[2]) > 0.75:
            axis[:] = 0, 0, np.sign(axis[2])
    return axes


def _initial_filters(ids: np.ndarray, xyxy: np.ndarray, position_m: np.ndarray, view: Projection) -> _Filters:
    """Filters that know this frame alone. Depth errs along the ray, and a box's centre across it."""
    rig, turn = view.rig, view.pose.optical_to_body
    ray_m = position_m - view.pose.position_m
    depth_m, size_px = np.maximum(ray_m @ turn[:, 2], 1e-3), np.maximum(xyxy[:, 2:] - xyxy[:, :2], 1)
    side_px, pixel_m = np.sqrt(size_px.prod(1)), depth_m / rig.focal_px
    along = (DISPARITY_NOISE_PX * pixel_m / rig.baseline_m) ** 2 + (DEPTH_NOISE_M / depth_m) ** 2
    rim_px = np.maximum(RIM_PX, RIM_SHARE * side_px)[:, None]
    cut = np.hstack([xyxy[:, :2], rig.size - xyxy[:, 2:]]) < rim_px
    along += (cut[:, 0] != cut[:, 2]) * (LEAVING_NOISE * size_px[:, 0] / rig.focal_px) ** 2
    across = ((CENTRE_NOISE * side_px) ** 2 + 1) * pixel_m**2
    spread = np.tile(_VELOCITY * FIRST_SPEED_MPS**2, (len(ids), 1, 1))
    spread[:, :3, :3] = along[:, None, None] * ray_m[:, :, None] * ray_m[:, None]
    spread[:, :3, :3] += across[:, None, None] * (turn[:, :2] @ turn[:, :2].T)
    return _Filters(
        ids,
        np.hstack([position_m, np.zeros_like(position_m)]),
        spread,
        half_m=size_px * pixel_m[:, None] / 2,
        cut=cut,
        unmeasured_s=np.zeros(len(ids)),
        doubted=np.zeros(len(ids), bool),
    )
