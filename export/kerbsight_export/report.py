"""What a model file says about itself, as data and as lines of text."""

from __future__ import annotations

from typing import Any

from kerbsight_export.gate import Estimate
from kerbsight_export.graph.opset import opset_of
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.models.metadata import KEY, VERSION, metadata_of, read_graph
from kerbsight_runtime.models.runners import tensor_spec

SHOWN_NAMES = 12


def inspect_file(path: PathLike) -> dict[str, Any]:
    """The model is read, not run. One that was not exported has no preset and no report."""
    graph = read_graph(path)
    stored = {tensor.name for tensor in graph.graph.initializer}
    facts: dict[str, Any] = {"version": VERSION, "opset": opset_of(graph), "preset": None, "report": None}
    for side, values in (("inputs", graph.graph.input), ("outputs", graph.graph.output)):
        specs = [tensor_spec(x) for x in values if x.name not in stored and x.type.tensor_type.elem_type]
        facts[side] = [
            {"name": spec.name, "shape": list(spec.shape), "type": str(spec.dtype)} for spec in specs
        ]
    if any(entry.key == KEY for entry in graph.metadata_props):
        metadata = metadata_of(graph, path)
        facts |= metadata.model_dump(mode="json", exclude={"probes"}) | {"probes": len(metadata.probes)}
    return facts


def describe_file(path: PathLike, facts: dict[str, Any]) -> list[str]:
    rows = [
        (side[:-1], f"{x['name']} {x['type']} {x['shape']}")
        for side in ("inputs", "outputs")
        for x in facts[side]
    ]
    if facts["preset"] is None:
        return _lines([*rows, ("opset", facts["opset"]), ("preset", "none: this file has not been exported")])
    if classes := facts["preset"]["classes"]:
        rows.append(("classes", _some(classes)))
    try:
        return _lines(rows) + describe(facts["report"])
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"{path}: its report is damaged; export it again") from error


def describe(report: dict[str, Any]) -> list[str]:
    precision, latency = report["precision"].upper(), report["latency"]
    if report["precision"] == "int8":
        precision += f", with {report['int8_share']:.1%} of multiply-adds in INT8"
    if fusions := report.get("fusions"):
        count = sum(fusions.values())
        precision += f"; TensorRT can fuse {count - fusions.get('unfused', 0)} of {count} convolutions"
    source = f"outputs are within {report['source_error']:.1e} of the source's"
    rows = [
        ("task", f"{report['task']}, by the preset {report['preset']}"),
        *_set_up_rows(report),
        ("precision", precision),
        ("conversion", source + ("; the source was FP16" if report["source_precision"] == "fp16" else "")),
        *_gate_rows(report),
        (
            "size",
            f"{report['size_bytes'] / 1e6:.1f} MB, {report['multiply_adds'] / 1e9:.2f} billion multiply-adds",
        ),
    ]
    beside = f" (FP32 {latency['fp32_ms']:.1f} ms)" if latency["fp32_ms"] else ""
    where = f"on the exporting {latency['machine']} CPU, threads: {latency['threads']}"
    rows.append(("latency", f"{latency['ms']:.1f} ms{beside} {where}"))
    if report["precision"] == "fp32":
        rows.append(("for a GPU", "--precision fp16 is quicker there"))
    return _lines(rows)


def _set_up_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    """A file of release 0.1.0 has none of these."""
    rows, taken = [], dict(report.get("taken", {}))
    if size := report.get("input_size"):
        rows.append(("input size", "{}x{}".format(*size)))
    if output := taken.pop("output", None):
        errors = ", ".join(f"{name} {px:.2f}" for name, px in output["errors_px"].items())
        rows.append(("output", f"{output['read']}; the mean errors in pixels are {errors}"))
    if taken:
        words = {"classes": "{} class names", "preset": "the preset {}", "size": "the size {0[0]}x{0[1]}"}
        rows.append(
            ("from model", ", ".join(words.get(key, key + " {}").format(x) for key, x in taken.items()))
        )
    if sanity := report.get("sanity"):
        rows.append(("saw", f"in {sanity['pictures']}: {sanity['saw']}"))
        if sanity["metric"]:
            rows.append(("score", f"{sanity['score']:.1f} {sanity['metric']}, in FP32"))
        if sanity["problem"]:
            rows.append(("WARNING", sanity["problem"]))
    return rows


def _gate_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    rows, verdict = [], report["gate"]
    if report["task"] == "raw":
        rows.append(("gate", "no task gate: this model is compared only numerically"))
    if report["source_precision"] == "int8":
        rows.append(("gate", "none: the source was already quantised, so its loss against FP32 is unknown"))
    if verdict is None:
        return rows
    kind = f"{report['images']} " if "rendered" in report["images"] else ""
    rows.append(
        (
            "gate",
            f"passed by {verdict['decided_by']} on {verdict['images']} unseen {kind}images; "
            f"the allowance is {verdict['allowance']:g}",
        )
    )
    rows.append(("agreement", str(Estimate(**verdict["agreement"]))))
    if labelled := verdict["labelled"]:
        rows.append(("labels", f"{Estimate(**labelled)}, from FP32's {labelled['reference_score']:.1f}"))
    rows += [("method", report["method"]), ("float layers", _some(report["float_layers"]))]
    if report.get("equalised"):
        rows.append(("equalised", _some(report["equalised"])))
    if report["dropped_outputs"]:
        rows.append(
            ("dropped", f"outputs that the preset does not read: {', '.join(report['dropped_outputs'])}")
        )
    return rows


def _some(names: list[str]) -> str:
    return (
        f"{len(names)}: {', '.join(names[:SHOWN_NAMES])}{', ...' * (len(names) > SHOWN_NAMES)}"
        if names
        else "none"
    )


def _lines(rows: list[tuple[str, Any]]) -> list[str]:
    return [f"{label:<13}{text}" for label, text in rows]
