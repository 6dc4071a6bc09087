"""The stereo matcher on the GPU. `stereo.reference` is the algorithm, and these kernels give its bits."""

from __future__ import annotations

import ctypes
from dataclasses import asdict
from functools import partial

import numpy as np

from kerbsight_runtime.cuda.arrays import AnyArray, Image
from kerbsight_runtime.cuda.compiler import Program, kernel_files
from kerbsight_runtime.cuda.driver import Grid
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.cuda.stream import THREADS, Stream, blocks
from kerbsight_runtime.stereo import edges, polish
from kerbsight_runtime.stereo.cuda_networks import Network
from kerbsight_runtime.stereo.reference import BAND, NEVER, OVERLAP, UNKEPT
from kerbsight_runtime.stereo.smoothing import numbers_for
from kerbsight_runtime.stereo.tuning import ONE, TUNING
from kerbsight_runtime.types.results import Disparity

FILES = tuple(
    f"{name}.cu" for name in ("job", "features", "layers", "search", "speckles", "refine", "polish", "finish")
)
SWEEP_THREADS = 64  # small blocks spread the few, long rows over all multiprocessors
WARP = 32

# The bytes that each cell of 2×2 pixels has in each buffer, in the order of `Match` in stereo_job.cu.
CELL_BYTES = {
    "grey": 8,
    "colours": 8,
    "features": 16,
    "fine_features": 16,
    "right_lowest": 4,
    "claims": 4,
    "parents": 4,
    "masses": 4,
    "ties_across": 4,
    "ties_down": 4,
    "fine_rows": 2 * BAND,
    "fine_costs": 2 * BAND,
    "coarse": 2,
    "filled": 2,
    "centres": 2,
    "fine": 2,
    "result": 2,
    "evidence": 2,
    "exact": 4,
    "margins": 1,
    "sharpness": 1,
    "kept": 1,
    "trust": 1,
}
OTHER_BUFFERS = (
    *("row_costs", "costs", "across", "down", "by_step"),
    *("answer", "clues", "advice", "advice_tables", "sums", "columns"),
    *("pixels", "valid", "confidence"),
)

Launch = tuple[str, Grid, int]  # a kernel, its blocks, and the threads of each


class _Match(ctypes.Structure):
    _fields_ = (
        ("left", Image),
        ("right", Image),
        *((name, ctypes.c_void_p) for name in (*CELL_BYTES, *OTHER_BUFFERS)),
        *((name, ctypes.c_int) for name in ("width", "height", "cols", "rows")),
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
        words = words_for(max_disparity)
        sizes = CELL_BYTES | {"row_costs": 4 * words, "costs": 4 * words}
        self.buffers = {name: stream.empty((rows, cols, size), np.uint8) for name, size in sizes.items()}
        self.buffers |= {name: stream.empty((rows, cols), np.int16) for name in ("across", "down")}
        tables, networks = numbers_for(smoothing)
        polished = smoothing == "polished"
        self.buffers["by_step"] = stream.resident(tables)
        self.buffers["answer"] = self.buffers["filled" if polished else "result"]  # free by then
        outputs = {"pixels": np.float32, "valid": bool, "confidence": np.uint8}
        self.outputs = [stream.empty(shape, dtype) for dtype in outputs.values()]
        addresses = {
            x: array.address for x, array in (*self.buffers.items(), *zip(outputs, self.outputs, strict=True))
        }
        self.job = _Match(width=shape[1], height=shape[0], cols=cols, rows=rows, **addresses)
        self._polish = self._lay_out_polish() if polished else None
        self._edges = None
        if networks.size:  # the network is kept because it owns the memory that its graph uses
            self._edge_network = Network(stream, edges.SHAPE, edges.numbers(), (rows, cols))
            self._edge_network.weigh(self.buffers)
            self._edges = stream.capture(partial(self._edge_network.queue, self.kernels))

        cells = (blocks(cols), rows, 1)
        views = (blocks(cols), rows, 2)
        strips = 2 * blocks(rows, 128)
        self.opening: list[Launch] = [("halve", views, THREADS), ("describe", views, THREADS)]
        self.rest: list[Launch] = [
            ("search_across", (blocks(rows * words, SWEEP_THREADS), 1, 1), SWEEP_THREADS),
            ("search_down", (blocks(cols * WARP), strips, 1), THREADS),
            ("choose", (blocks(cols, tile_for(max_disparity)), rows, 1), THREADS),
            ("find_runs", cells, THREADS),
            ("join_runs", cells, THREADS),
            ("weigh_patches", cells, THREADS),
            ("fill_holes", (rows, 1, 1), THREADS),
            ("open_band", cells, THREADS),
            ("refine_across", (blocks(rows * BAND // 2, WARP), 1, 1), WARP),
            ("refine_down", (blocks(cols * BAND // 2), strips, 1), THREADS),
            ("choose_fine", cells, THREADS),
            ("settle", cells, THREADS),
            ("rate_cells", cells, THREADS),
        ]
        self.closing: list[Launch] = [("finish", cells, THREADS)]
        if self._polish:
            self.rest.append(("find_clues", cells, THREADS))
            self.closing[:0] = [
                ("vote_across", (blocks(rows, WARP), 1, 1), WARP),
                ("vote_down", (blocks(cols, WARP), 1, 1), WARP),
            ]
        self._graph = stream.capture(self._queue_rest)

    def _lay_out_polish(self) -> Network:
        job = self.job
        cells = (self.job.rows, self.job.cols)
        network = Network(self.stream, polish.SHAPE, polish.numbers(), cells)
        self.buffers |= {name: self.stream.empty((2, *cells), np.float32) for name in ("sums", "columns")}
        job.sums = self.buffers["sums"].address
        job.columns = self.buffers["columns"].address
        job.clues = network.inputs.address
        job.advice = network.maps.address
        job.advice_tables = network.tables
        return network

    def _queue_rest(self) -> None:
        self.launch(self.rest)
        if self._polish:
            self._polish.queue(self.kernels)
        self.launch(self.closing)

    def launch(self, launches: list[Launch]) -> None:
        for name, grid, threads in launches:
            self.stream.launch(self.kernels[name], grid, self.job, threads)

    def queue(self, left: AnyArray, right: AnyArray, weights: tuple[np.ndarray, np.ndarray] | None) -> None:
        self.job.left, self.job.right = (self.stream.resident(view).image() for view in (left, right))
        self.job.by_step = None if weights or self._edges else self.buffers["by_step"].address
        for name, given in zip(("across", "down"), weights or (), strict=False):
            self.stream.put(self.buffers[name], given)
        self.launch(self.opening)
        if self._edges and not weights:
            self.stream.replay(self._edges)
        self.stream.replay(self._graph)


class CudaMatcher:
    def __init__(self, max_disparity: int, smoothing: str = "polished") -> None:
        self.smoothing = smoothing
        self.max_disparity = max_disparity
        self.stream = Stream(the_gpu(), urgent=True)
        self.workspace: Workspace | None = None

    def __call__(
        self, left: AnyArray, right: AnyArray, weights: tuple[np.ndarray, np.ndarray] | None = None
    ) -> Disparity:
        """Match a pair. `weights` are Q15 maps, across and down."""
        with self.stream as stream:
            if self.workspace is None or self.workspace.shape != left.shape[:2]:
                self.workspace = None  # so that its memory is free for the next
                self.workspace = Workspace(stream, self.max_disparity, self.smoothing, left.shape[:2])
            self.workspace.queue(left, right, weights)
            pixels, valid, confidence = (stream.fetch(each) for each in self.workspace.outputs)
        return Disparity(pixels, valid, confidence, self.max_disparity)
