"""Kerbsight's public API.

The names are the imports of `__init__.pyi`, which editors and type checkers read too. Each one loads on
first use, so that importing the package costs nothing.
"""

_homes: dict[str, str] = {}  # by public name, the module that defines it


def _public_names() -> dict[str, str]:
    if not _homes:
        import ast
        import pkgutil

        imports = [
            x
            for x in ast.parse(pkgutil.get_data(__name__, "__init__.pyi")).body
            if isinstance(x, ast.ImportFrom)
        ]
        _homes.update({name.name: each.module for each in imports for name in each.names})
    return _homes


def __getattr__(name: str) -> object:
    import importlib

    if name == "__version__":
        value = importlib.import_module("importlib.metadata").version("kerbsight")
    elif name == "__all__":
        value = sorted(_public_names())
    elif name in _public_names():
        value = getattr(importlib.import_module(_homes[name]), name)
    else:
        raise AttributeError(f"module 'kerbsight' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*sorted(_public_names()), "__version__"]
