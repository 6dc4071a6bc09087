"""Class names: read from a user's file, and matched between a model and a data set."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerbsight_export.datasets.dataset import child
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, read_text
from kerbsight_runtime.base.yaml_file import read_yaml
from kerbsight_runtime.models.preset import class_lists, class_names

CLASS_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
SYNONYMS = {
    "pavement": "sidewalk",
    "pedestrian": "person",
    "bicyclist": "rider",
    "cyclist": "rider",
    "tree": "vegetation",
    "sign": "traffic sign",
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "tvmonitor": "tv",
    "diningtable": "dining table",
    "pottedplant": "potted plant",
}


def read_class_file(path: Path) -> tuple[str, ...]:
    """One name a line, or YAML or JSON with a list or mapping, at the top or under `names`."""
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        content = read_yaml(path)
        names = content.get("names", content) if isinstance(content, dict) else content
    else:
        names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if not names or not isinstance(names, list | dict):
        raise InputError(f"{path}: holds no class names")
    try:
        return class_names(names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def given_class_names(classes: PathLike | Sequence[str] | None) -> tuple[str, ...]:
    """From a list, a file, names with commas between, or a built-in list's name."""
    if not isinstance(classes, str | os.PathLike):
        return class_names(list(classes or ()))
    text = os.fspath(classes)
    if "," in text and not os.path.isfile(text):  # noqa: PTH113  (Path.is_file raises on a long list)
        return tuple(name.strip() for name in text.split(",") if name.strip())
    if Path(text).suffix or Path(text).is_file():
        return read_class_file(Path(text))
    return class_names(text) if text.lower() in class_lists() else (text,)


def find_class_names(*folders: Path) -> tuple[str, ...]:
    files = (child(folder, CLASS_FILES) for folder in folders)
    return next((read_class_file(path) for path in files if path), ())


@dataclass(frozen=True, eq=False)
class ClassMatch:
    """Which of a data set's classes each of a model's stands for."""

    names: tuple[str, ...]  # the data set's; empty if the ids are the model's own and have no names
    table: np.ndarray | None  # by the model's id, or -1; None if the ids are the same

    def convert(self, ids: np.ndarray) -> np.ndarray:
        return ids if self.table is None else self.table[ids]

    def scores(self, class_id: int) -> bool:
        return self.table is None or class_id in self.table

    def name(self, class_id: int) -> str:
        return self.names[class_id] if class_id < len(self.names) else str(class_id)


def match_classes(model: Sequence[str], data: Sequence[str], renames: Mapping[str, str]) -> ClassMatch:
    """By name where both have names, and otherwise by id. `renames` maps the model's names to the data's."""
    numbered = list(model) == [str(index) for index in range(len(model))]
    if not data or (numbered and not renames):
        if renames:
            raise InputError("the labels have no class names to map to; add a classes.txt beside them")
        return ClassMatch(tuple(data or model), None)
    exact = {_plain(name): index for index, name in enumerate(data)}
    similar = {meaning(name): index for name, index in exact.items()}
    for source, target in renames.items():
        if _plain(source) not in map(_plain, model) or _plain(target) not in exact:
            raise InputError(
                f"class map {source}={target}: the first must be the model's and the second the data's"
            )
    renamed = {_plain(source): _plain(target) for source, target in renames.items()}
    wanted = [renamed.get(_plain(name), _plain(name)) for name in model]
    table = np.array([exact.get(name, similar.get(meaning(name), -1)) for name in wanted])
    if (table < 0).all():
        raise InputError(
            f"the model's classes ({', '.join(model[:4])}, ...) and the labels' ({', '.join(data[:4])}, ...) "
            "share no name; pair them with --class-map MODEL=DATA"
        )
    return ClassMatch(tuple(data), table)


def meaning(name: str) -> str:
    """What a class's spellings and synonyms share."""
    return SYNONYMS.get(_plain(name), _plain(name))


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
