"""What exporters record beside the graph: each node's module, which initializers were parameters, and class names."""

import re
from typing import TYPE_CHECKING, NamedTuple

from cnncalc.ir.network import Group, create_subgroup
from cnncalc.ir.weights import BUFFER, LITERAL, TRAINED
from cnncalc.readers.onnx.file import decode_name

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

_MAX_NAME_LENGTH = 40


class TorchCall(NamedTuple):
    """The ATen call that a node was exported from."""

    function: str = ""
    # Its tensor arguments: `%p_NAME` is a parameter, `%b_NAME` a buffer, `%c_NAME` a constant, and `None` is absent.
    arguments: tuple[str, ...] = ()


def _get_properties(proto: ModelProto | GraphProto | NodeProto | ValueInfoProto) -> dict[str, str]:
    return {entry.key: decode_name(entry.value) for entry in proto.metadata_props}


def _parse_string_list(text: str) -> list[str]:
    return re.findall(r"'([^']*)'", text)


def to_snake_case(op_type: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", op_type).lower().replace("mat_mul", "matmul")


def read_labels(model: ModelProto) -> tuple[str, ...]:
    """Return the class names that the model's properties hold, as a Python or JSON list or as a dict by index."""
    properties = _get_properties(model)
    text = properties.get("names") or properties.get("labels") or properties.get("id2label")
    if not text:
        return ()
    from ast import literal_eval

    try:
        labels = literal_eval(text)
        if isinstance(labels, dict):
            labels_by_index = {int(index): label for index, label in labels.items()}
            labels = [labels_by_index[index] for index in range(len(labels))]
    except ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError:
        return ()
    if isinstance(labels, list | tuple):
        return tuple(map(str, labels))
    return ()


class ExporterMetadata:
    def __init__(self, model: ModelProto) -> None:
        """Identify the exporter, and index what it recorded about the initializers and the modules."""
        graph = model.graph
        signature = _get_properties(graph).get("pkg.torch.export.ExportedProgram.graph_signature", "")
        producer = decode_name(model.producer_name).lower()
        self.is_from_torch_export = bool(signature)
        self.is_from_pytorch = producer == "pytorch"
        self.is_from_tensorflow = "tf2onnx" in producer or "keras" in producer
        self.deduplicates_initializers = self.is_from_torch_export or self.is_from_tensorflow
        self._roles = {name: role for role, name in re.findall(r": (PARAMETER|BUFFER) target='([^']*)'", signature)}
        self._folded_from: dict[str, list[str]] = {}  # the initializers that the optimizer computed each one from
        self._container_scopes: set[str] = set()
        self._groups: dict[str, Group] = {}
        if self.is_from_torch_export:
            initializer_names = {initializer.name for initializer in graph.initializer}
            for value in graph.value_info:
                if value.name in initializer_names:
                    sources = _get_properties(value).get("pkg.onnxscript.optimizer.folded_from", "")
                    self._folded_from[value.name] = _parse_string_list(sources)
        else:
            names = [decode_name(node.name) for node in graph.node]
            self._container_scopes = {name.rsplit("/", 2)[0] for name in names if name.count("/") > 1}

    def get_status(self, initializer_name: str) -> str | None:
        """Return whether an initializer was a parameter, a buffer or a literal, or None if that is not recorded."""
        if not self.is_from_torch_export:
            return None
        roles = {self._roles.get(name) for name in (initializer_name, *self._folded_from.get(initializer_name, ()))}
        if "PARAMETER" in roles:
            return TRAINED
        if "BUFFER" in roles:
            return BUFFER
        return LITERAL

    def get_torch_call(self, node: NodeProto) -> TorchCall:
        if not self.is_from_torch_export:
            return TorchCall()
        fx_node = _get_properties(node).get("pkg.torch.onnx.fx_node", "")
        call = re.search(r"aten\.(\w+)[\w.]*\]\(args = \((.*)", fx_node)
        if not call:
            return TorchCall()
        arguments = re.findall(r"\[[^][]*]|%\w+|None", call[2])
        return TorchCall(call[1], tuple(argument for argument in arguments if not argument.startswith("[")))

    def locate_node(self, node: NodeProto, op_type: str) -> tuple[str, Group | None]:
        """Return a short name for the node, and the module that it came from."""
        name = decode_name(node.name)
        if self.is_from_torch_export and (location := self._locate_by_properties(node, op_type)):
            return location
        if name.startswith("/") and name.count("/") > 1:
            return self._locate_by_scope(name.rpartition("/")[0], op_type)
        if self.is_from_tensorflow and len(scopes := name.partition(";")[0].split("/")) > 2:
            # Keras 3 appends _1 to every scope.
            if scopes[-3].endswith("_1"):
                return scopes[-2].removesuffix("_1"), None
            return scopes[-2], None
        if name and len(name) <= _MAX_NAME_LENGTH and not name.startswith(("node_", "/")):
            return name, None
        return to_snake_case(op_type), None

    def _locate_by_properties(self, node: NodeProto, op_type: str) -> tuple[str, Group | None] | None:
        properties = _get_properties(node)
        paths = _parse_string_list(properties.get("pkg.torch.onnx.name_scopes", ""))[1:-1]
        if not paths:
            return None
        classes = _parse_string_list(properties.get("pkg.torch.onnx.class_hierarchy", ""))[1:-1] or paths
        is_leaf = classes[-1].startswith("torch.nn") and not re.search("container|Transformer|Multihead", classes[-1])
        return self._locate_in_module(paths, [name.rpartition(".")[2] for name in classes], is_leaf, op_type)

    def _locate_by_scope(self, scope: str, op_type: str) -> tuple[str, Group | None]:
        """PyTorch's older exporter repeats a container's name before each index: /layer1/layer1.0/conv1."""
        first_label, *labels = scope[1:].split("/")
        paths = [first_label]
        for label in labels:
            container, _, child = label.partition(".")
            if child and container == paths[-1].rpartition(".")[2]:
                label = child
            paths.append(f"{paths[-1]}.{label}")
        return self._locate_in_module(paths, [""] * len(paths), scope not in self._container_scopes, op_type)

    def _locate_in_module(
        self, paths: list[str], class_names: list[str], is_leaf: bool, op_type: str
    ) -> tuple[str, Group | None]:
        """`paths` and `class_names` describe the enclosing modules, outermost first."""
        group = None
        for path, class_name in zip(paths, class_names):
            if path not in self._groups or self._groups[path].parent is not group:
                self._groups[path] = create_subgroup(path, class_name, group)
            group = self._groups[path]
        if is_leaf:
            return paths[-1], group
        return f"{paths[-1]}.{to_snake_case(op_type)}", group
