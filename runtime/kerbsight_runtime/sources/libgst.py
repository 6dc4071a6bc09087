"""The few calls into GStreamer that capture needs.

They go through ctypes, because pip's OpenCV has no GStreamer, JetPack's hides the time stamps and errors,
and PyGObject does not reach into a virtual environment.
"""

from __future__ import annotations

import ctypes
import platform
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from types import SimpleNamespace
from typing import Any

from kerbsight_runtime.base.errors import InputError

INSTALL = "sudo apt install gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-libav"
STATE_NULL, STATE_PAUSED, STATE_PLAYING = 1, 3, 4
CHANGE_FAILED, CHANGE_IS_LIVE = 0, 3
MESSAGE_ERROR = 2
FORMAT_TIME = 3
MAP_READ = 1
NO_TIME = 2**64 - 1
PROBE_BUFFERS = 1 << 4
PROBE_OK = 1


class Error(ctypes.Structure):
    _fields_ = (("domain", c_uint), ("code", c_int), ("message", c_char_p))


class MiniObject(ctypes.Structure):
    _fields_ = (
        ("type", c_size_t),
        ("counts", c_int * 3),
        ("functions", c_void_p * 3),
        ("private_count", c_uint),
        ("private", c_void_p),
    )


class Buffer(ctypes.Structure):
    _fields_ = (("object", MiniObject), ("pool", c_void_p), ("pts", c_uint64))


class MapInfo(ctypes.Structure):
    _fields_ = (
        ("memory", c_void_p),
        ("flags", c_int),
        ("data", c_void_p),
        ("size", c_size_t),
        ("maxsize", c_size_t),
        ("reserved", c_void_p * 8),
    )


class ProbeInfo(ctypes.Structure):
    _fields_ = (("type", c_int), ("id", ctypes.c_ulong), ("data", POINTER(Buffer)))


Probe = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(ProbeInfo), c_void_p)  # of a pad, its item and user data
ElementAdded = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_void_p, c_void_p)  # the third is the element

_P, _ERROR_OUT = c_void_p, POINTER(POINTER(Error))
# The result, then the arguments. The app library brings the core and GLib with it.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "gst_init": (None, _P, _P),
    "gst_version_string": (c_char_p,),
    "gst_element_factory_find": (_P, c_char_p),
    "gst_parse_launch_full": (_P, c_char_p, _P, c_int, _ERROR_OUT),
    "gst_bin_get_by_name": (_P, _P, c_char_p),
    "gst_util_set_object_arg": (None, _P, c_char_p, c_char_p),
    "gst_system_clock_obtain": (_P,),
    "gst_pipeline_use_clock": (None, _P, _P),
    "gst_element_set_state": (c_int, _P, c_int),
    "gst_element_get_base_time": (c_uint64, _P),
    "gst_element_get_bus": (_P, _P),
    "gst_bus_pop_filtered": (_P, _P, c_int),
    "gst_message_parse_error": (None, _P, _ERROR_OUT, _P),
    "gst_app_sink_try_pull_sample": (_P, _P, c_uint64),
    "gst_app_sink_is_eos": (c_int, _P),
    "gst_sample_get_buffer": (POINTER(Buffer), _P),
    "gst_sample_get_caps": (_P, _P),
    "gst_sample_get_segment": (_P, _P),
    "gst_segment_to_running_time": (c_uint64, _P, c_int, c_uint64),
    "gst_caps_get_structure": (_P, _P, c_uint),
    "gst_structure_get_string": (c_char_p, _P, c_char_p),
    "gst_structure_get_int": (c_int, _P, c_char_p, POINTER(c_int)),
    "gst_structure_get_fraction": (c_int, _P, c_char_p, POINTER(c_int), POINTER(c_int)),
    "gst_buffer_map": (c_int, _P, POINTER(MapInfo), c_int),
    "gst_buffer_unmap": (None, _P, POINTER(MapInfo)),
    "gst_mini_object_unref": (None, _P),
    "gst_object_unref": (None, _P),
    "gst_element_get_static_pad": (_P, _P, c_char_p),
    "gst_pad_get_current_caps": (_P, _P),
    "gst_pad_add_probe": (ctypes.c_ulong, _P, c_int, Probe, _P, _P),
    "gst_mini_object_get_qdata": (_P, _P, c_uint),
    "gst_buffer_new_allocate": (_P, _P, c_size_t, _P),
    "gst_buffer_fill": (c_size_t, _P, c_size_t, c_char_p, c_size_t),
    "gst_app_src_push_buffer": (c_int, _P, _P),
    "g_quark_from_string": (c_uint, c_char_p),
    "g_signal_connect_data": (ctypes.c_ulong, _P, c_char_p, ElementAdded, _P, _P, c_int),
    "g_object_get": (None, _P, c_char_p, _P, _P),
    "g_error_free": (None, _P),
    "g_free": (None, _P),
}


@cache
def gst() -> SimpleNamespace:
    """The library's functions, without the prefix `gst_`."""
    try:
        library = ctypes.CDLL("libgstapp-1.0.so.0")
    except OSError as error:
        raise InputError(f"GStreamer is not installed: {INSTALL}") from error
    calls = SimpleNamespace()
    for name, (result, *arguments) in _SIGNATURES.items():
        function = library[name]
        function.restype, function.argtypes = result, arguments
        setattr(calls, name.removeprefix("gst_"), function)
    calls.init(None, None)
    return calls


def has_element(name: str) -> bool:
    if factory := gst().element_factory_find(name.encode()):
        gst().object_unref(factory)
    return bool(factory)


def divert_c_stdout() -> None:
    """Send what C libraries print to stderr. NVIDIA's elements print as they work, which would spoil JSON.

    Python writes to the descriptor itself, and is not affected.
    """
    if platform.libc_ver()[0] == "glibc":  # which allows its streams to be assigned
        libc = ctypes.CDLL(None)
        libc.fflush(None)
        c_void_p.in_dll(libc, "stdout").value = c_void_p.in_dll(libc, "stderr").value


def take_message(error: ctypes._Pointer[Error]) -> str:
    text: str = error.contents.message.decode(errors="replace")
    gst().g_error_free(error)
    return " ".join(text.split())


def text_property(element: int, name: str) -> str:
    value = c_char_p()
    gst().g_object_get(element, name.encode(), ctypes.byref(value), None)
    text = (value.value or b"").decode(errors="replace")
    gst().g_free(value)
    return text
