"""Ranks the classes in a classifier's output."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.interpreter import NodeResult
from cnncalc.execute.kernels.pointwise import compute_softmax
from cnncalc.execute.store import Array
from cnncalc.support.diagnostics import Diagnostic, UsageError

_TOP_COUNT = 5


class Prediction(NamedTuple):
    class_index: int
    label: str | None
    probability: float
    value: float  # the network's output


class Ranking(NamedTuple):
    layer: str
    predictions: list[Prediction]  # the most probable first
    applied_softmax: bool  # the outputs were taken as logits


def read_labels(path: str) -> list[str]:
    """Return the class name on each line of the file."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        help = ("give a UTF-8 text file with one class name on each line",)
        raise UsageError(Diagnostic("unreadable", f"cannot open {path}: {reason}", help=help, file=path)) from None
    return [line.strip() for line in text.rstrip().splitlines()]


def get_probabilities(activation: str | None, values: Array) -> Array | None:
    """Return the class probabilities if `values` is a finite vector from a softmax or a log softmax."""
    if values.size != len(values) or not np.isfinite(values).all():
        return None
    if activation == "softmax":
        return values.ravel()
    if activation == "log_softmax":
        return np.asarray(np.exp(values.ravel()))
    return None


def _find_final_activation(rows: Sequence[Row], index: int) -> str | None:
    while rows[index].layer.is_data_movement or rows[index].layer.family == "movement":
        index = rows[index].node.inputs[0]
    return rows[index].layer.final_activation


def rank_classes(report: Report, results: Sequence[NodeResult], labels_path: str | None = None) -> Ranking | None:
    """Return the top classes of the first output, or None if it is not a class vector.

    A vector counts as one if it has labels, comes from a softmax, or comes from a model with no random weight.
    """
    network = report.network
    index = network.outputs[0]
    name, output = network.nodes[index].name, results[index].values.squeeze()
    class_count = output.size if output.ndim <= 1 else 0
    labels: Sequence[str] = network.labels if len(network.labels) == class_count else ()
    if labels_path:
        labels = read_labels(labels_path)
        if len(labels) != class_count or not labels:
            shape = report.all_rows[index].format_output(network.layout)
            message = f"{labels_path} has {len(labels):,} labels, but the output of {name} has the shape {shape}"
            help = ("give one class name on each line, for an output with one value for each class",)
            raise UsageError(Diagnostic("bad-value", message, layer=name, help=help, file=labels_path))
    if not class_count or not np.isfinite(output).all():
        return None
    values, activation = output.ravel().astype(np.float64), _find_final_activation(report.all_rows, index)
    probabilities = get_probabilities(activation, values)
    is_trained = any(node.weights and node.weights[0] and node.weights[0].name for node in network.nodes) and not any(
        result.random_roles - {"data"} for result in results
    )
    if activation == "sigmoid" and labels:
        probabilities = values
    applied_softmax = probabilities is None
    if probabilities is None:
        if class_count < 2 or not (labels or (is_trained and activation is None)):
            return None
        probabilities = compute_softmax(values, (0,))
    predictions = [
        Prediction(top, labels[top] if labels else None, float(probabilities[top]), float(values[top]))
        for top in np.argsort(-values, kind="stable")[:_TOP_COUNT].tolist()
    ]
    return Ranking(name, predictions, applied_softmax)
