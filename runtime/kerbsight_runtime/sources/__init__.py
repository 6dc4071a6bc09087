"""Where frames come from. A kind of source is a class that takes a SourceRequest, and a line in SOURCES."""

from __future__ import annotations

from pkgutil import resolve_name

from kerbsight_runtime.addresses import scheme_of
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.protocols import Source
from kerbsight_runtime.sources.request import SourceRequest

# By scheme. An address without one is a path.
SOURCES = {
    "": "kerbsight_runtime.sources.folder:FolderSource",
    "sim": "kerbsight_runtime.sim.source:SimSource",
}


def is_path(address: str) -> bool:
    return scheme_of(address) not in SOURCES and "://" not in address


def make_source(request: SourceRequest) -> Source:
    """Check the address and its calibration. Nothing is captured until the source is opened."""
    scheme = "" if is_path(request.address) else scheme_of(request.address)
    if scheme not in SOURCES:
        known = ", ".join(name or "a folder" for name in SOURCES)
        raise InputError(f"{scheme}://: not a known kind of source ({known})")
    source: Source = resolve_name(SOURCES[scheme])(request)
    return source
