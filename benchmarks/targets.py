"""Measured values beside their targets."""

from __future__ import annotations

from collections.abc import Iterable


def judged(rows: Iterable[tuple[str, float, str, float]]) -> list[dict]:
    """Each row is a name, a value, ">=" or "<=", and the goal."""
    return [
        {
            "name": name,
            "value": value,
            "target": f"{sign} {goal}",
            "met": bool(value >= goal if sign == ">=" else value <= goal),
        }
        for name, value, sign, goal in rows
    ]


def print_targets(rows: Iterable[dict]) -> None:
    for row in rows:
        verdict = "met" if row["met"] else "MISSED"
        print(f"{row['name']:<40}{row['value']:7.2f}  target {row['target']:<8}{verdict}")
