"""Keeps the passwords in addresses out of logs, errors and recordings."""

from __future__ import annotations

import re

_IN_URL = re.compile(r"(:/+[^\s:/]*:)[^\s|]*(?=@)")
_NAMED = re.compile(
    r"""((?:pw|pwd|pass|passwd|password|passphrase|token)\s*=\s*)("[^"]*"|'[^']*'|[^\s&]+)""", re.IGNORECASE
)


def without_passwords(text: str) -> str:
    return _NAMED.sub(r"\1***", _IN_URL.sub(r"\1***", text))
