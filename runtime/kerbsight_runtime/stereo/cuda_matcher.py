"""The stereo matcher on the GPU. `stereo.reference` is the algorithm, and these kernels give its bits."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

import numpy as np

from kerbsight_runtime.cuda.arrays import AnyArray, Image
from kerbsight_runtime.cuda.compiler import Program, kernel_files
from kerbsight_runtime.cuda.driver import Grid
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.cuda.stream import THREADS, Stream, blocks
from kerbsight_runtime.stereo import edges
from kerbsight_runtime.stereo.cuda_networks import Network
from kerbsight_runtime.stereo.reference import (
    BAND,
    NEVER,
    OVERLAP,
    SAME_SURFACE,
    STRIP_ROWS,
    UNKEPT,
    strip_edges,
)
from kerbsight_runtime.stereo.smoothing import numbers_for
from kerbsight_runtime.stereo.tuning import ONE, TUNING
from kerbsight_runtime.types.results import Disparity

FILES = tuple(
    f"{name}.cu" for name in ("job", "features", "layers", "search", "speckles", "refine", "finish")
)
SWEEP_THREADS = 64  # small blocks spread the few, long rows over all multiprocessors
WARP = 32

# The bytes that each cell of 2×2 pixels has in each buffer, in the order of `Match` in job.cu.
CELL_BYTES = {
    "grey": 8,
    "colours": 8,
    "exact": 4,
    "fine_features": 16,
    **dict.fromkeys(("ties_across", "ties_down"), 4),
    **dict.fromkeys(("fine_rows", "fine_costs"), 2 * BAND),
    **dict.fromkeys(("given_across", "given_down"), 2),
    **dict.fromkeys(("centres", "fine", "result", "evidence", "support", "row_texture"), 2),
    **dict.fromkeys(("sharpness", "texture"), 1),
}
SEARCH_CELL_BYTES = {
    "features": 16,
    **dict.fromkeys(("right_lowest", "claims", "parents", "masses"), 4),
    **dict.fromkeys(("across", "down", "coarse", "filled", "search_support", "columns"), 2),
    **dict.fromkeys(("margins", "kept"), 1),
}
# All that comes back. Validity is a threshold of the confidence, so it needs no copy of its own.
OUTPUTS = {"pixels": np.float32, "confidence": np.uint8, "noise": np.uint8}
BUFFERS = (*CELL_BYTES, *SEARCH_CELL_BYTES, "row_costs", "costs", "by_step", "given", *OUTPUTS)

Launch = tuple[str, Grid, int]  # a kernel, its blocks, and the threads of each


class _Match(ctypes.Structure):
    _fields_ = (
        ("left", Image),
        ("right", Image),
        *((name, ctypes.c_void_p) for name in BUFFERS),
        *((name, ctypes.c_int) for name in ("width", "height", "cols", "rows", "search_rows")),
    )


def words_for(max_disparity: int) -> int:
    """A word holds the costs of two levels, and a cell has a whole warp of words or several."""
    return WARP * blocks((max_disparity + 1) // 2, 2 * WARP)


def tile_for(max_disparity: int) -> int:
    """How many cells' costs fit in a block's 48 kB of shared memory."""
    return next(cells for cells in (128, 64, 32) if cells * (words_for(max_disparity) + 1) * 4 <= 48 * 1024)


def program_for(max_disparity: int) -> Program:
    constants = {f"T_{name.upper()}": value for name, value in asdict(TUNING).items()}
    constants |= {"BAND": BAND, "OVERLAP": OVERLAP, "NEVER": NEVER, "UNKEPT": UNKEPT, "ONE": ONE}
    constants |= {"STRIP_ROWS": STRIP_ROWS, "SAME_SURFACE": SAME_SURFACE}
    constants |= {"MAX_DISPARITY": max_disparity, "WORDS": words_for(max_disparity)}
    return Program(kernel_files(__file__, *FILES), (*constants.items(), ("TILE", tile_for(max_disparity))))


class Workspace:
    """The buffers for one size of image, and the graph of all kernels that touch nothing else."""

    def __init__(self, stream: Stream, max_disparity: int, smoothing: str, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.stream = stream
        self.kernels = stream.gpu.kernels(program_for(max_disparity))
        rows = (shape[0] + 1) // 2
        cols = (shape[1] + 1) // 2
        search_rows = (rows + 1) // 2
        words = words_for(max_disparity)
        searched = SEARCH_CELL_BYTES | {"row_costs": 4 * words, "costs": 4 * words}
        self.buffers = {name: stream.empty((rows, cols, size), np.uint8) for name, size in CELL_BYTES.items()}
        self.buffers |= {x: stream.empty((search_rows, cols, size), np.uint8) for x, size in searched.items()}
        self.buffers |= {name: stream.empty(shape, dtype) for name, dtype in OUTPUTS.items()}
        tables, network = numbers_for(smoothing)
        self.buffers["by_step"] = stream.resident(tables)
        self.buffers["given"] = stream.resident(np.zeros(1, np.int32))  # a graph's arguments cannot change
        self._given = False
        addresses = {name: array.address for name, array in self.buffers.items()}
        self.job = _Match(
            width=shape[1], height=shape[0], cols=cols, rows=rows, search_rows=search_rows, **addresses
        )
        self._edges = None
        if network.size:  # the network is kept because it owns the memory that its graph uses
            self.job.by_step = None
            self._edge_network = Network(stream, edges.SHAPE, network, (search_rows, cols))
            self._edge_network.weigh(self.buffers)
            self._edges = stream.capture(partial(self._edge_network.queue, self.kernels))

        cells = (blocks(cols), rows, 1)
        search_cells = (blocks(cols), search_rows, 1)
        views = (blocks(cols), rows, 2)
        strips = len(strip_edges(search_rows, 1)) - 1
        self.opening: list[Launch] = [("halve", views, THREADS), ("describe", views, THREADS)]
        self.rest: list[Launch] = [
            ("search_across", (blocks(search_rows * words, SWEEP_THREADS), 1, 1), SWEEP_THREADS),
            ("search_down", (blocks(cols * WARP), strips, 1), THREADS),
            ("choose", (blocks(cols, tile_for(max_disparity)), search_rows, 1), THREADS),
            ("find_runs", search_cells, THREADS),
            ("join_runs", search_cells, THREADS),
            ("weigh_patches", search_cells, THREADS),
            ("fill_holes", (search_rows, 1, 1), THREADS),
            ("open_band", cells, THREADS),
            ("refine_across", (blocks(rows * BAND // 2, WARP), 1, 1), WARP),
            ("refine_down", (blocks(cols * BAND // 2), 2 * strips, 1), THREADS),
            ("choose_fine", cells, THREADS),
            ("settle", cells, THREADS),
            ("finish", cells, THREADS),
        ]
        self._graph = stream.capture(partial(self.launch, self.rest))

    def launch(self, launches: list[Launch]) -> None:
        for name, grid, threads in launches:
            self.stream.launch(self.kernels[name], grid, self.job, threads)

    def queue(self, left: AnyArray, right: AnyArray, weights: tuple[np.ndarray, np.ndarray] | None) -> None:
        self.job.left, self.job.right = (self.stream.resident(view).image() for view in (left, right))
        if self._given != bool(weights):
            self._given = bool(weights)
            self.stream.put(self.buffers["given"], np.array([self._given], np.int32))
        for name, given in zip(("given_across", "given_down"), weights or (), strict=False):
            self.stream.put(self.buffers[name], given[..., None].view(np.uint8))
        self.launch(self.opening)
        if self._edges and not weights:
            self.stream.replay(self._edges)
        self.stream.replay(self._graph)


class CudaMatcher:
    def __init__(self, max_disparity: int, smoothing: str = "learned") -> None:
        self.smoothing = smoothing
        self.max_disparity = max_disparity
        self.stream = Stream(the_gpu(), urgent=True)
        self.workspace: Workspace | None = None

    def __call__(
        self,
        left: AnyArray,
        right: AnyArray,
        weights: tuple[np.ndarray, np.ndarray] | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Disparity:
        """Match a pair. `weights` are Q15 maps, across and down. `meanwhile` runs while the GPU works."""
        with self.stream as stream:
            if self.workspace is None or self.workspace.shape != left.shape[:2]:
                self.workspace = None  # so that its memory is free for the next
                self.workspace = Workspace(stream, self.max_disparity, self.smoothing, left.shape[:2])
            self.workspace.queue(left, right, weights)
            pixels, confidence, noise = (stream.fetch(self.workspace.buffers[x]) for x in OUTPUTS)
            if meanwhile:
                meanwhile()
        return Disparity(pixels, confidence >= TUNING.min_confidence, confidence, self.max_disparity, noise)
