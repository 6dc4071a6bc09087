"""Rewrites the table of faults in running.md from the runtime's own: python docs/fault_table.py"""

import re
from pathlib import Path

from kerbsight_runtime.types.faults import FAULTS

PAGE = Path(__file__).with_name("running.md")
HEAD = "| Fault | Kind | Cause | Remedy |\n|-|-|-|-|\n"


def updated_page() -> str:
    rows = "".join(f"| `{x}` | `{x.kind}` | {x.cause} | {x.remedy} |\n" for x in FAULTS.values())
    before, _, after = PAGE.read_text().partition(HEAD)
    return before + HEAD + rows + re.sub(r"\A(\|.*\n)*", "", after)


if __name__ == "__main__":
    PAGE.write_text(updated_page())
