"""Finds a chessboard or a ChArUco board in a pair of views."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import to_grey
from kerbsight_runtime.base.yaml_file import suggest

SEARCH_WIDTH_PX = 1280  # larger views are searched at this width, and refined at their own
MIN_CORNERS = 8
WINDOW_SHARE = 0.3  # of the shortest side of a square, for the reach of the refinement
ARUCO_WINDOW_SHARE = 0.1  # stays clear of the markers


@dataclass(frozen=True, eq=False)
class BoardView:
    """The corners that both cameras saw."""

    name: str
    board_m: np.ndarray  # float32 Nx3
    pixels: tuple[np.ndarray, np.ndarray]  # float32 Nx2 in each view


class Board:
    """`grid` counts a chessboard's inner corners, or a ChArUco board's squares, as each is sold."""

    def __init__(
        self,
        grid: tuple[int, int],
        square_m: float,
        dictionary: str | None = None,
        marker_m: float | None = None,
    ) -> None:
        if not all(3 <= count <= 100 for count in grid):
            raise InputError(f"a board has 3 to 100 corners each way, not {grid[0]}x{grid[1]}")
        self._detectors = _charuco_detectors(grid, square_m, dictionary, marker_m) if dictionary else []
        self._corners = (grid[0] - 1, grid[1] - 1) if dictionary else grid
        rows, columns = np.divmod(np.arange(self._corners[0] * self._corners[1]), self._corners[0])
        self._points_m = (np.column_stack([columns, rows, 0 * rows]) * square_m).astype(np.float32)

    def find(self, name: str, left: np.ndarray, right: np.ndarray) -> BoardView | str:
        """The view, or why there is none."""
        found = []
        for side, image in (("left", left), ("right", right)):
            grey = to_grey(image)
            found.append(self._charuco(grey) if self._detectors else self._chessboard(grey))
            if len(found[-1][0]) < MIN_CORNERS:
                return f"no board in the {side} view"
        (left_ids, left_px), (right_ids, right_px) = found
        if not self._detectors:
            right_px = self._turned_like(left_px, right_px)
        ids, in_left, in_right = np.intersect1d(left_ids, right_ids, return_indices=True)
        points_m = self._points_m[ids]
        if len(ids) < MIN_CORNERS or min(len(set(points_m[:, axis])) for axis in (0, 1)) < 3:
            return "the views share too little of the board"
        return BoardView(name, points_m, (left_px[in_left], right_px[in_right]))

    def _chessboard(self, grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale = min(1.0, SEARCH_WIDTH_PX / grey.shape[1])
        small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
        found, corners = cv2.findChessboardCorners(small, self._corners, flags=flags)
        if not found:
            return np.empty(0, int), np.empty((0, 2))
        return np.arange(len(corners)), _refined(grey, (corners + 0.5) / scale - 0.5, WINDOW_SHARE)

    def _charuco(self, grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        for detector in self._detectors:
            corners, ids, _, _ = detector.detectBoard(grey)
            if ids is not None and len(ids) >= MIN_CORNERS:
                return ids.ravel(), _refined(grey, corners, ARUCO_WINDOW_SHARE)
        return np.empty(0, int), np.empty((0, 2))

    def _turned_like(self, left_px: np.ndarray, right_px: np.ndarray) -> np.ndarray:
        """A chessboard looks the same upside down, so the two views may count from opposite corners."""
        grid = right_px.reshape(self._corners[1], self._corners[0], 2)
        turns = [np.rot90(grid, count) for count in range(4)]
        orders = [each.reshape(-1, 2) for each in turns if each.shape == grid.shape]
        return np.ascontiguousarray(
            min(orders, key=lambda order: float(np.std(order - left_px, axis=0).sum()))
        )


def _refined(grey: np.ndarray, corners: np.ndarray, share: float) -> np.ndarray:
    points = np.array(corners, np.float32).reshape(-1, 2)
    apart = np.linalg.norm(points[:, None] - points, axis=2) + np.diag(np.full(len(points), np.inf))
    reach = int(np.clip(share * apart.min(), 2, 15))
    criteria = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 40, 0.001)
    return cv2.cornerSubPix(grey, points.reshape(-1, 1, 2), (reach, reach), (-1, -1), criteria).reshape(-1, 2)


def _charuco_detectors(
    squares: tuple[int, int], square_m: float, dictionary: str, marker_m: float | None
) -> list[cv2.aruco.CharucoDetector]:
    if not hasattr(getattr(cv2, "aruco", None), "CharucoDetector"):
        raise InputError(f"ChArUco needs OpenCV 4.8 or newer, not {cv2.__version__}; use a chessboard")
    known = {
        name[5:].lower(): getattr(cv2.aruco, name) for name in dir(cv2.aruco) if name.startswith("DICT_")
    }
    name = dictionary.lower().removeprefix("dict_")
    if name not in known:
        raise InputError(f"--charuco {dictionary}: not a dictionary; {suggest(name, known)}")
    if marker_m is None or not 0 < marker_m < square_m:
        raise InputError("a ChArUco board needs --marker-mm, smaller than --square-mm")
    markers, detectors = cv2.aruco.getPredefinedDictionary(known[name]), []
    if squares[0] * squares[1] // 2 > len(markers.bytesList):
        raise InputError(f"--charuco {dictionary}: has too few markers for this board")
    for legacy in (False, True):  # boards with an even number of rows were laid out otherwise before 4.6
        board = cv2.aruco.CharucoBoard(squares, square_m, marker_m, markers)
        board.setLegacyPattern(legacy)
        detectors.append(cv2.aruco.CharucoDetector(board))
    return detectors
