"""Writes a network as the source of a PyTorch module."""

import re

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.ir.weights import BIASES, BUFFERS, WEIGHTS
from cnncalc.ops.spatial import SpatialLayer
from cnncalc.writers.code import (
    UnsupportedExportError,
    find_emitter,
    format_docstring,
    format_shape_comment,
    iterate_literal_weights,
    prepend_helpers,
    split_by_filter,
    uses_module,
    write_layers,
)
from cnncalc.writers.identifiers import name_layers, name_variables
from cnncalc.writers.normalization import normalize_for_export
from cnncalc.writers.syntax import Code, add_comment, format_statement, make_call
from cnncalc.writers.torch import array_ops, elementwise, sequences, spatial
from cnncalc.writers.torch.emission import Emission, move_layer_axis, permute_code
from cnncalc.writers.torch.helpers import HELPERS

_EMITTERS = {**array_ops.EMITTERS, **elementwise.EMITTERS, **sequences.EMITTERS, **spatial.EMITTERS}
_OPTIONAL_IMPORTS = {"torch": "import torch", "F": "import torch.nn.functional as F"}
# The imported modules and the members of nn.Module, which cannot be layer names.
_RESERVED_NAMES = """torch nn F add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu
load_state_dict modules mtia named_buffers named_children named_modules named_parameters parameters register_buffer
register_module register_parameter set_extra_state set_submodule share_memory state_dict to to_empty train training type
xpu zero_grad T_destination"""
_METHOD_INDENT = 8


def _format_attribute(module: str, path: str) -> str:
    """A leading index in `path` is a subscript of an `nn.Sequential`."""
    return module + re.sub(r"^\.(\d)", r"[\1]", f".{path}")


def _get_weight_paths(row: Row, emission: Emission, role: str) -> list[str]:
    paths = [path for slot, path in zip(row.weight_specs, emission.weight_paths) if slot.role == role]
    if len(paths) < sum(slot.role == role for slot in row.weight_specs):
        raise UnsupportedExportError(f"separate attribute for this layer's {role}")
    return paths


def _drop_folded_batch(row: Row) -> Row:
    """The emitters of spatial layers take shapes without the batch axis, even if frames are folded into it."""
    if (
        isinstance(row.layer, SpatialLayer)
        and row.tensor.shape[0] > 1
        and (row.tensor.is_feature_map or row.tensor.rank == 2)
    ):
        return row._replace(output=row.output[1:])
    return row


class _ModuleBuilder:
    """Collects the statements of `__init__`, of `forward`, and of the function that assigns the spec's weights."""

    def __init__(self, report: Report) -> None:
        self.layer_names = name_layers(report.network, [*_RESERVED_NAMES.split(), *HELPERS])
        self.variables = name_variables(report.network, self.layer_names)
        self.emissions: dict[int, Emission] = {}
        self.init_lines: list[str] = []
        self.forward_lines: list[str] = []
        self.weight_lines: list[str] = []

    def add_layer(self, index: int, row: Row) -> None:
        emit = find_emitter(row, _EMITTERS)
        x, *others = [self.variables[source] for source in row.node.operands] or [Code("")]
        if isinstance(row.layer, SpatialLayer):
            x = permute_code(x, move_layer_axis(row, 1))
        emission = self.emissions[index] = emit(row.layer, _drop_folded_batch(row), others)
        module = self._define_module(index, row, emission)
        for step in emission.steps:
            lines = list(format_statement(_METHOD_INDENT, f"{self.variables[index]} = ", step(x, module)))
            if step is emission.steps[-1]:
                lines = add_comment(lines, format_shape_comment(row.tensor, CHANNELS_FIRST))
            self.forward_lines += lines
            x = self.variables[index]

    def _define_module(self, index: int, row: Row, emission: Emission) -> str:
        """Return the layer's attribute, which is that of its weights' owner if the two modules are identical."""
        module = f"self.{self.layer_names[index]}"
        if not emission.module:
            return module
        owner_index = row.owner_index
        owner = None if owner_index is None else self.emissions.get(owner_index)
        if owner_index is not None and owner and owner.module == emission.module and not row.has_own_biases:
            return f"self.{self.layer_names[owner_index]}"
        constructor = make_call("as_buffers", emission.module) if row.layer.is_fixed else emission.module
        self.init_lines += format_statement(_METHOD_INDENT, f"{module} = ", constructor)
        if owner_index is not None and owner:
            self._tie_weights(row, module, emission, owner_index)
        self._freeze_weights(row, module, emission)
        self._connect_weight_inputs(row, module, emission)
        self._assign_literal_weights(row, f"model.{self.layer_names[index]}", emission)
        return module

    def _tie_weights(self, row: Row, module: str, emission: Emission, owner_index: int) -> None:
        owner, owner_paths = f"self.{self.layer_names[owner_index]}", self.emissions[owner_index].weight_paths
        roles = [slot.role for slot in row.weight_specs if slot.role == WEIGHTS or not row.has_own_biases]
        if len(roles) > min(len(emission.weight_paths), len(owner_paths)) or BUFFERS in roles:
            raise UnsupportedExportError("way to share these weights between layers that differ")
        for _, path, owner_path in zip(roles, emission.weight_paths, owner_paths):
            self.init_lines.append(
                f"        {_format_attribute(module, path)} = {_format_attribute(owner, owner_path)}"
            )

    def _freeze_weights(self, row: Row, module: str, emission: Emission) -> None:
        if not row.parameter_counts.frozen:
            return
        targets = [module]
        if row.parameter_counts.frozen < row.params or row.owner_index is not None:
            paths = (path for role in sorted(row.frozen_roles) for path in _get_weight_paths(row, emission, role))
            targets = [_format_attribute(module, path) for path in paths]
        for target in targets:
            self.init_lines += format_statement(_METHOD_INDENT, "", make_call(f"{target}.requires_grad_", False))

    def _connect_weight_inputs(self, row: Row, module: str, emission: Emission) -> None:
        for role, source in row.node.weight_inputs.items():
            target = _format_attribute(module, _get_weight_paths(row, emission, role)[0])
            shape = next(slot.shape for slot in row.weight_specs if slot.role == role)
            self.init_lines.append(f"        del {target}")
            reshape = make_call(f"{self.variables[source]}.reshape", shape)
            self.forward_lines += format_statement(_METHOD_INDENT, f"{target} = ", reshape)

    def _assign_literal_weights(self, row: Row, module: str, emission: Emission) -> None:
        for weight_index, array in iterate_literal_weights(row):
            role = row.weight_specs[weight_index].role
            if emission.value_paths:
                arrays = {emission.value_paths[weight_index]: array}
            elif not row.layer.get_field_values().get("connections"):
                _get_weight_paths(row, emission, role)
                arrays = {emission.weight_paths[weight_index]: array}
            elif role == BIASES:
                arrays = {
                    f"filters[{index}].bias": bias for index, bias in enumerate(split_by_filter(row, True, array))
                }
            else:
                kernels = enumerate(split_by_filter(row, False, array))
                arrays = {f"filters[{index}].weight": kernel[None] for index, kernel in kernels}
            for path, values in arrays.items():
                copy = make_call(f"{_format_attribute(module, path)}.copy_", make_call("torch.tensor", values.tolist()))
                self.weight_lines += format_statement(_METHOD_INDENT, "", copy)


def _choose_class_name(network_name: str) -> str:
    name = "".join(word[:1].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", network_name))[:40]
    if name[:1].isalpha() and len(name) > 1 and name not in (*HELPERS, "None", "True", "False"):
        return name
    return "Net"


def write(report: Report) -> str:
    """Return a file with the module's class, and a function `build` that returns an instance."""
    report = normalize_for_export(report)
    network, builder = report.network, _ModuleBuilder(report)
    write_layers(report, "PyTorch", builder.add_layer)
    class_name = _choose_class_name(network.name)
    signature = make_call("forward", Code("self"), *builder.variables[: len(network.inputs)])
    outputs = tuple(builder.variables[index] for index in network.outputs)
    build_lines = [f"    return {class_name}()"]
    if builder.weight_lines:
        build_lines = [
            f"    model = {class_name}()",
            "    with torch.no_grad():",
            *builder.weight_lines,
            "    return model",
        ]
    lines = [
        f"class {class_name}(nn.Module):",
        "    def __init__(self):",
        "        super().__init__()",
        *builder.init_lines,
        "",
        *format_statement(4, "def ", signature, ":"),
        *builder.forward_lines,
        *format_statement(_METHOD_INDENT, "return ", outputs if len(outputs) > 1 else outputs[0]),
        "",
        "",
        "def build():",
        *build_lines,
    ]
    code = prepend_helpers("\n".join(lines), HELPERS)
    imports = [statement for module, statement in _OPTIONAL_IMPORTS.items() if uses_module(code, module)]
    return "\n".join(
        [*format_docstring(report, CHANNELS_FIRST), "", *imports, "from torch import nn", "", "", code, ""]
    )
