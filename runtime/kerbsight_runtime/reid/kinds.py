"""The kinds of object, each of which is one or more of a detector's classes."""

from __future__ import annotations

# Detectors confuse these with each other from one view to the next.
KINDS = dict.fromkeys(("car", "van", "truck", "bus"), "vehicle") | dict.fromkeys(
    ("pedestrian", "people"), "person"
)


def kind_of(class_name: str) -> str:
    """A class's kind. Only objects of one kind can share an identity."""
    return KINDS.get(class_name.lower(), class_name.lower())
