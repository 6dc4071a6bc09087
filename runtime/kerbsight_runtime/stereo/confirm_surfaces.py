"""Confirms a disparity on smooth surfaces whose texture is too faint for a small window, such as asphalt.

The right view is moved by the disparity, so a wide window follows any slant, and averages the noise away.
But it also lets texture vouch for pixels far from it. Most of the checks here are there to prevent that.
"""

from __future__ import annotations

import math

import cv2
import numpy as np

from kerbsight_runtime.stereo.confirm import MIN_PATCH_PX, WINDOW, confirm, to_left_view, without_specks

WIDE = (61, 31)  # windows are width and height
FAINT_VARIANCE = 0.2  # grey levels squared; rounding and compression leave less on a blank surface
MIN_CORRELATION = 0.1
RIVALS_PX = (-3, -2, 2, 3)
MIN_LEAD = 0.04
STRIP = (61, 9)  # lying and upright, on each of a pixel's four sides
MIN_STRIP_CORRELATION = 0.025
MIN_STRIP_SHARE = 0.25  # of the wide window's correlation
CORE = (3, 7)
MIN_CORE_SHARE = 0.12  # of the texture that is typical of the wide window
MISMATCH = (5, 9)
MAX_MISMATCH = 6  # times the squared difference that is typical of the wide window
MAX_BEND_PX = 0.3  # from the plane through the disparities around
MIN_SURFACE_PX = 2000
MIN_PATCH_CORRELATION = 0.6  # in the wide window, somewhere in each patch that the small one confirms


def confirm_with_surfaces(
    left: np.ndarray, right: np.ndarray, pixels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `confirm`, and also the smooth surfaces that hold some of the pixels which it confirms."""
    confirmed, fit = confirm(left, right, pixels)
    first, second = _along_rows(left), to_left_view(_along_rows(right), pixels)
    confirmed = without_specks(confirmed, MIN_PATCH_PX, _beyond_chance(first, second))
    # One upright edge, or a sensor's column pattern, would count once for each row of the window.
    spots = [detail - cv2.blur(detail, (1, WINDOW[1])) for detail in (first, second)]
    correlated, wide_fit = _correlate(*spots)
    surfaces = correlated & _textured(spots[0]) & _no_mismatch(first, second) & _smooth(pixels)
    surfaces &= pixels <= np.arange(pixels.shape[1])
    return confirmed | without_specks(surfaces, MIN_SURFACE_PX, confirmed), np.maximum(fit, wide_fit)


def _along_rows(grey: np.ndarray) -> np.ndarray:
    image = cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 0.8)
    return image - cv2.blur(image, (WINDOW[0], 1))


def _beyond_chance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Blotches, as behind a dirty lens, can agree over a small patch, but not all around it."""
    energy = cv2.blur(first * first, WIDE) * cv2.blur(second * second, WIDE)
    return cv2.blur(first * second, WIDE) >= MIN_PATCH_CORRELATION * np.sqrt(np.maximum(energy, 0))


def _correlate(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the views correlate best within a pixel of the answer, on every side, and how well."""
    # Each part of the window has the same say, however strong its texture is.
    first, second = (x / np.sqrt(cv2.blur(x * x, WINDOW) + FAINT_VARIANCE) for x in (first, second))
    below, exact, above = (first * np.roll(second, shift, axis=1) for shift in (-1, 0, 1))
    fit = cv2.blur(exact, WIDE)
    fit = np.maximum(fit, (fit + np.maximum(cv2.blur(below, WIDE), cv2.blur(above, WIDE))) / 2)
    rival = np.max([cv2.blur(first * np.roll(second, shift, axis=1), WIDE) for shift in RIVALS_PX], axis=0)
    best = (fit >= MIN_CORRELATION) & (fit >= rival + MIN_LEAD)
    return best & _on_every_side(exact / 2 + (below + above) / 4), fit


def _on_every_side(products: np.ndarray) -> np.ndarray:
    """Every strip that covers a pixel must correlate, so a surface ends where its texture does."""
    lying = cv2.erode(cv2.blur(products, STRIP), np.ones((STRIP[1], 1), np.uint8))
    upright = cv2.erode(cv2.blur(products, STRIP[::-1]), np.ones((1, STRIP[1]), np.uint8))
    least = np.maximum(MIN_STRIP_CORRELATION, MIN_STRIP_SHARE * cv2.blur(products, WIDE))
    return np.minimum(lying, upright) >= least


def _textured(detail: np.ndarray) -> np.ndarray:
    """False on a blank thing in front of the surface."""
    return _over_typical(cv2.blur(detail * detail, CORE) + FAINT_VARIANCE / 4) >= math.log(MIN_CORE_SHARE)


def _no_mismatch(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """False at and beside the outline of a thing that the answer has missed."""
    squares = [cv2.blur((first - np.roll(second, shift, axis=1)) ** 2, MISMATCH) for shift in (-1, 0, 1)]
    excess = _over_typical(np.min(squares, axis=0) + FAINT_VARIANCE)
    return cv2.dilate(excess, np.ones((1, MISMATCH[0]), np.uint8)) <= math.log(MAX_MISMATCH)


def _over_typical(values: np.ndarray) -> np.ndarray:
    """The logarithm of each value over the wide window's geometric mean, which a few edges hardly move."""
    logarithms = np.log(values)
    return logarithms - cv2.blur(logarithms, WIDE)


def _smooth(pixels: np.ndarray) -> np.ndarray:
    """False where a network blends an object into what lies behind it."""
    return cv2.blur(np.abs(pixels - cv2.blur(pixels, WINDOW)), (5, 5)) <= MAX_BEND_PX
