"""The kinds of source and output: those built in, and those that installed packages add by entry point."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from kerbsight_runtime.base.errors import InputError


class Registry:
    """A table from an address's scheme to "module:class". An entry point cannot replace a built-in row."""

    def __init__(self, group: str, built_in: Mapping[str, str]) -> None:
        self.group = group
        self._built_in = built_in

    def __contains__(self, scheme: str) -> bool:
        return scheme in self._built_in or scheme in self._installed

    def __iter__(self) -> Iterator[str]:
        return iter({**self._built_in, **self._installed})

    def load(self, scheme: str) -> Any:
        if scheme in self._built_in:
            return resolve_name(self._built_in[scheme])
        target, *rivals = sorted(self._installed[scheme])
        if rivals:
            raise InputError(f"{scheme}: both {target} and {rivals[0]} claim it; uninstall one of them")
        try:
            return resolve_name(target)
        except Exception as error:
            raise InputError(f"{scheme}: its entry point, {target}, cannot be loaded: {error}") from error

    @cached_property
    def _installed(self) -> dict[str, set[str]]:
        from importlib.metadata import entry_points

        targets: dict[str, set[str]] = {}
        for each in entry_points(group=self.group):
            targets.setdefault(each.name.lower(), set()).add(each.value)
        return targets
