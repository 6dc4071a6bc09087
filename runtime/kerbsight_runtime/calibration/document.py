"""YAML, JSON and XML as OpenCV and the tools around it write them."""

from __future__ import annotations

import re
from typing import Any
from xml.etree import ElementTree

from kerbsight_runtime.base.yaml_file import MAX_DEPTH, parse_yaml
from kerbsight_runtime.calibration.file import CalibrationFile

# OpenCV's YAML has a directive and tags of its own, and needs no space after a colon.
_NOT_YAML = re.compile(r"^[ \t]*(%YAML.*|---[ \t]*$)|!![\w/:.-]+", re.MULTILINE)
_TIGHT_COLON = re.compile(r"^([ ]*[\w.]+:)(?=\S)", re.MULTILINE)


def read_document(file: CalibrationFile) -> dict[Any, Any]:
    text = "\n".join(file.text.expandtabs(4).splitlines())
    if text.lstrip().startswith("<"):
        try:
            document = _values(file, ElementTree.fromstring(text.lstrip()), 0)
        except (ElementTree.ParseError, ValueError) as error:
            raise file.error(f"not valid XML: {error}") from error
    else:
        document = parse_yaml(_TIGHT_COLON.sub(r"\1 ", _NOT_YAML.sub("", text)), file.path)
    if not isinstance(document, dict):
        raise file.error("expected keys and values")
    return document


def section_of(file: CalibrationFile, document: dict[Any, Any], key: str) -> dict[Any, Any]:
    if not isinstance(section := document.get(key), dict):
        raise file.error(f"{key} is missing, or has no keys of its own")
    return section


def _values(file: CalibrationFile, element: ElementTree.Element, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    children = [(child.tag, _values(file, child, depth + 1)) for child in element]
    if len(dict(children)) < len(children) and children[0][0] != "_":  # "_" is an item of a list
        raise ValueError(f"a key in <{element.tag}> is given twice")
    return dict(children) or (element.text or "").strip()
