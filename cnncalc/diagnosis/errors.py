"""Turns each error of a shape rule into a diagnostic with a layer name, a location, a cause and fixes."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

from cnncalc.analysis.shape_inference import Rows, infer_network
from cnncalc.diagnosis.causes import explain_error, reclassify_error
from cnncalc.diagnosis.fixes import FixFinder
from cnncalc.diagnosis.nearest_sizes import InputAdvice, suggest_axis_order, suggest_input_size
from cnncalc.ir.loader import Loader, load_with_inputs
from cnncalc.ir.network import Network, Node, describe_block_uses
from cnncalc.support import limits
from cnncalc.support.diagnostics import Diagnostic, ShapeInferenceError, SpecError

_SIZE_DEPENDENT_CODES = (
    "features-mismatch",
    "reshape-mismatch",
    "share-mismatch",
    "weights-mismatch",
    "positions-mismatch",
)
_GENERIC_HELP = "change this layer, or one before it, so that the shapes agree"


def diagnose_errors(
    network: Network, loader: Loader | None, rows: Rows, errors: dict[int, ShapeInferenceError]
) -> list[Diagnostic]:
    """Return the diagnostics of `errors`, by node index, or if there are none those of the reader's errors."""
    reader_errors = [notice for notice in network.import_diagnostics if notice.severity == "error"]
    if network.symbols:
        # Causes and fixes compare sizes, which formulas do not allow.
        return [_create_diagnostic(network, network.nodes[i], error) for i, error in errors.items()] or reader_errors
    order_advice = suggest_axis_order(network, loader)
    if not errors:
        advice = order_advice or suggest_input_size(network, loader, None)
        return [_add_advice(error, advice) for error in reader_errors]
    if loader:
        # Fixes are verified on a network whose sizes depend on one another as they do in the model's code.
        with suppress(SpecError):
            measured = load_with_inputs(network, loader, {}, measured=True)
            measured_rows, measured_errors = infer_network(measured)
            if [measured.nodes[i].name for i in measured_errors] == [network.nodes[i].name for i in errors]:
                network, rows, errors = measured, measured_rows, measured_errors
    if order_advice:
        index, error = next(iter(errors.items()))
        error = reclassify_error(network, network.nodes[index], error)
        diagnostic = _create_diagnostic(
            network, network.nodes[index], error, explain_error(network, rows, index, error)
        )
        return [_add_advice(diagnostic._replace(help=()), order_advice)]
    return _diagnose_shape_errors(network, rows, errors, cache(lambda axis: suggest_input_size(network, loader, axis)))


def _diagnose_shape_errors(
    network: Network,
    rows: Rows,
    errors: dict[int, ShapeInferenceError],
    get_size_advice: Callable[[int | None], InputAdvice | None],
) -> list[Diagnostic]:
    """Give each independent error its causes, its verified fixes, and the nearest valid input sizes."""
    fix_finder = FixFinder(network, errors)
    diagnostics: dict[object, Diagnostic] = {}
    for index, original_error in errors.items():
        node = network.nodes[index]
        # One line of a block is one cause, however often the block is used.
        key = (node.span, original_error.code) if network.is_spec else index
        if key in diagnostics:
            continue
        if len(diagnostics) == limits.REPORTED_ERRORS:
            break
        error = reclassify_error(network, node, original_error)
        diagnostic = _create_diagnostic(network, node, error, explain_error(network, rows, index, error))
        advice = get_size_advice(error.axis) if _may_depend_on_input_size(error) else None
        suggestions = fix_finder.suggest_fixes(network, rows, index, error)
        if suggestions or advice:
            help = [suggestion.text for suggestion in suggestions] + [error.help]
            fixes = [suggestion.steps for suggestion in suggestions if suggestion.steps]
            diagnostic = diagnostic._replace(help=tuple(filter(None, help)), fixes=tuple(fixes))
        diagnostics[key] = _add_advice(diagnostic, advice)
    return list(diagnostics.values())


def _create_diagnostic(
    network: Network, node: Node, error: ShapeInferenceError, causes: list[str] | None = None
) -> Diagnostic:
    message = f"{node.name}: {error.message}"
    if error.operands:
        message = error.message.format(*[network.nodes[node.inputs[position]].name for position in error.operands])
        if not network.is_spec:
            message = f"{node.name}: {message}"
    span = node.spans.get(error.field or "", node.span)
    notes = (*(causes or ()), *describe_block_uses(node.group))
    return Diagnostic(error.code, message, span, node.name, (error.help or _GENERIC_HELP,), notes, file=network.file)


def _add_advice(diagnostic: Diagnostic, advice: InputAdvice | None) -> Diagnostic:
    if advice is None:
        return diagnostic
    return diagnostic._replace(help=(advice.text, *diagnostic.help), fixes=(*advice.fixes, *diagnostic.fixes))


def _may_depend_on_input_size(error: ShapeInferenceError) -> bool:
    if not error.operands:
        return error.axis is not None or error.code in _SIZE_DEPENDENT_CODES
    pair = [error.inputs[position] for position in error.operands]
    if error.axis is None:
        return not pair[0].is_feature_map
    # Feature maps at different scales need a resize. Some tiny input would make them agree, and be of no use.
    axis = max(pair, key=lambda x: x.is_feature_map).spatial_axes[error.axis]
    smaller, larger = sorted(x.shape[axis] for x in pair)
    return bool(larger < 1.5 * smaller or larger - smaller < 2)
