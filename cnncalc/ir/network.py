"""A network: a graph of frozen layer descriptors in execution order, inputs first."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from cnncalc.ir.formulas import Formulas, Guard
from cnncalc.ir.layer import Input, Layer
from cnncalc.ir.shape import CHANNELS_FIRST, Shape
from cnncalc.ir.symbolic import is_algebra_loaded
from cnncalc.ir.tensor import Tensor, get_integer_range
from cnncalc.ir.training import CallState
from cnncalc.ir.weights import LITERAL, Weight
from cnncalc.support.diagnostics import Diagnostic, Span, SpecError

if TYPE_CHECKING:
    from cnncalc.ir.tflite_model import LiteModel

EMPTY_MAPPING: Mapping[str, Any] = MappingProxyType({})
# The origin of a network. Suggested fixes use its syntax.
SPEC, PYTORCH, KERAS, ONNX, TFLITE = "spec", "PyTorch", "Keras", "ONNX", "TFLite"


class Group:
    """One use of a block, a whole `repeat`, or a module of an imported model: the unit that tables collapse."""

    __slots__ = ("depth", "group_type", "has_explicit_name", "label", "name", "parent", "repeat", "span")

    def __init__(
        self,
        name: str,
        label: str,
        group_type: str,
        parent: Group | None = None,
        span: Span | None = None,
        has_explicit_name: bool = True,
        repeat: int = 1,
    ) -> None:
        self.name = name  # the full path
        self.label = label  # the path's last component
        self.group_type = group_type
        self.parent = parent
        self.span = span
        self.has_explicit_name = has_explicit_name
        self.repeat = repeat
        self.depth: int = parent.depth + 1 if parent else 0

    def iter_outwards(self) -> Iterator[Group]:
        """Yield this group and its ancestors, innermost first."""
        group: Group | None = self
        while group:
            yield group
            group = group.parent


def create_subgroup(name: str, group_type: str, parent: Group | None) -> Group:
    """Return the group of a model's module, labelled by what `name` adds to the name of `parent`."""
    label = name
    if parent and name.startswith((f"{parent.name}.", f"{parent.name}/")):
        label = name[len(parent.name) + 1 :]
    return Group(name, label, group_type, parent)


def describe_block_uses(group: Group | None) -> tuple[str, ...]:
    """Return a note for each enclosing use of a block, from `group` outwards. Of over six, the middle ones are cut."""
    if group is None:
        return ()
    uses = [use for use in group.iter_outwards() if use.repeat == 1]
    notes = [f"in block `{use.group_type}`, used on line {use.span.line} as {use.name}" for use in uses if use.span]
    return (*notes[:3], *notes[3:][-3:])


class SourceCall(NamedTuple):
    """A layer's constructor call in a framework's code, so that a suggested fix can use the same names."""

    constructor: str
    arguments: Mapping[str, str]  # by field name; a field that is absent cannot be set in that call
    span: Span | None = None  # of the constructor's call


class QuantizationParams(NamedTuple):
    """The values of a quantized tensor: `step` times an integer from `lowest` to `highest`."""

    step: float
    minimum: int
    maximum: int

    @staticmethod
    def from_zero_point(dtype: str, step: float, zero: int) -> QuantizationParams:
        """Return the parameters for `dtype`, the scale `step` and the zero point `zero`."""
        stored_values = get_integer_range(dtype)
        return QuantizationParams(step, stored_values[0] - zero, stored_values[-1] - zero)


class Node(NamedTuple):
    """A layer in a network. It refers to other nodes by their indices in `Network.nodes`."""

    name: str
    layer: Layer | None  # None where the spec's entry could not be read
    inputs: tuple[int, ...] = ()
    group: Group | None = None
    has_explicit_name: bool = True  # False for a generated name
    span: Span | None = None
    weights: tuple[Weight | None, ...] = ()  # by `layer.weight_roles`; None for one that is in `fed`
    is_in_place: bool = False  # the model's code runs it in place
    source_call: SourceCall | None = None
    spans: Mapping[str, Span] = EMPTY_MAPPING  # of each field's value
    like: int | None = None  # the node whose size it matches
    weight_inputs: Mapping[str, int] = EMPTY_MAPPING  # by role, the nodes that compute its weights or biases
    formulas: Formulas | None = None  # fields that are computed from other tensors' sizes
    dtype: str = ""  # the dtype of its output, where a file states one
    quantization: QuantizationParams | None = None  # the quantization of its output
    values: Mapping[str, Any] = EMPTY_MAPPING  # a spec's literal `weights` and `biases`, which its weights load
    ignore: frozenset[str] = frozenset()
    # Settings of the source, such as "antialias=True", for which `run`, `explore` and `convert` refuse the layer.
    unsupported_settings: tuple[str, ...] = ()
    call_state: CallState = CallState()  # autograd's state while the model's code ran it, in a training trace

    @property
    def operands(self) -> tuple[int, ...]:
        """The nodes that the layer's rules take: its inputs, then the one that it is `like`."""
        if self.like is None:
            return self.inputs
        return (*self.inputs, self.like)

    @property
    def value_sources(self) -> tuple[int, ...]:
        """The nodes whose values it needs."""
        if self.weight_inputs:
            return (*self.inputs, *self.weight_inputs.values())
        return self.inputs

    @property
    def dependencies(self) -> tuple[int, ...]:
        """The nodes whose values or sizes it needs: its operands, its computed weights, then its formulas' operands."""
        if self.like is None and not self.weight_inputs and not self.formulas:
            return self.inputs
        formula_nodes = self.formulas.nodes if self.formulas else ()
        return (*self.operands, *self.weight_inputs.values(), *formula_nodes)

    @property
    def label(self) -> str:
        """The name within the node's group."""
        if self.group is None:
            return self.name
        for group in self.group.iter_outwards():
            if group.repeat == 1 and self.name.startswith(group.name):
                return self.name[len(group.name) + 1 :] or self.name
        return self.name

    def renumber_nodes(self, map_index: Callable[[int], int]) -> Node:
        """Return this node with `map_index` applied to each node index in it."""
        node = self._replace(inputs=tuple(map(map_index, self.inputs)))
        if self.like is None and not self.weight_inputs and not self.formulas:
            return node
        return node._replace(
            like=None if self.like is None else map_index(self.like),
            weight_inputs={role: map_index(source) for role, source in self.weight_inputs.items()},
            formulas=self.formulas and self.formulas._replace(nodes=tuple(map(map_index, self.formulas.nodes))),
        )


def _get_identities(node: Node) -> list[Hashable]:
    return [weight.identity for weight in node.weights if weight and weight.status != LITERAL]


class Sharing(NamedTuple):
    owner_index: int  # the earlier node whose weights it uses
    has_own_biases: bool  # it does not use exactly the arrays of that node


class Expectation(NamedTuple):
    key: str  # output, params or macs
    value: int | Shape  # a shape is as written, in the spec's layout
    span: Span
    subject: str | None = None  # None for the whole network
    nodes: range = range(0)
    output: int = 0


class Limit(NamedTuple):
    amount: int
    span: Span | None = None


BUDGET_KEYS = ("params", "macs", "weight_memory", "activation_memory", "training_memory", "flash", "arena")


class Budget(NamedTuple):
    limits: Mapping[str, Limit] = EMPTY_MAPPING
    dtype: str | None = None  # None counts each tensor as it is stored
    # For `training_memory`.
    batch: int = 1
    optimizer: str = "adam"
    amp: bool = False
    fused: bool = False  # the optimizer's fused kernel, instead of `foreach`
    loss: str = "cross-entropy"
    device: str = "cuda"
    checkpoint: tuple[str, ...] = ()  # name patterns of the blocks to checkpoint
    freeze: tuple[str, ...] = ()  # name patterns of the layers and blocks to freeze
    context: int | None = None  # the bytes of the CUDA context; None for the default
    inference_batch: int = 1  # for `activation_memory`; only --batch sets it, since a spec's batch is for training


class TraceOptions(NamedTuple):
    """The options for tracing a model again."""

    inputs: Mapping[str, Tensor]
    dynamic_shapes: bool = False  # sizes that its code takes from tensors become formulas
    training: bool = False  # in training mode, and with no operations fused


class Network(NamedTuple):
    name: str
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    layout: str = CHANNELS_FIRST
    file: str = ""
    description: str = ""
    data: Mapping[str, Any] = EMPTY_MAPPING  # by input name, as nested tuples in the layout
    expectations: tuple[Expectation, ...] = ()
    budget: Budget = Budget()
    ignore: frozenset[str] = frozenset()
    origin: str = SPEC
    import_diagnostics: tuple[Diagnostic, ...] = ()  # the reader's diagnostics
    footnotes: tuple[str, ...] = ()  # footnotes for tables, on how it was counted
    approximated_layers: tuple[str, ...] = ()  # layers whose values in `run` differ from those of the source's runtime
    guards: tuple[Guard, ...] = ()
    is_truncated: bool = False  # its code raised an exception after a shape error, so later layers are missing
    files_read: tuple[str, ...] = ()
    tflite_model: LiteModel | None = None  # for a .tflite file at its own input size
    # The shape of each entry that the source framework saves in a checkpoint, by name.
    state_shapes: Mapping[str, Shape] = EMPTY_MAPPING
    variables: Mapping[str, Any] = EMPTY_MAPPING  # the current value of each name that --set can override
    state_aliases: Mapping[str, str] = (
        EMPTY_MAPPING  # for each further name of a tied weight in `state_shapes`, the first
    )
    labels: tuple[str, ...] = ()  # a model file's own class names, by index
    has_assumed_size: bool = False  # Python source shows no input size, so a common one was assumed
    line_shapes: tuple[tuple[Span, str], ...] = ()  # each traced line of source, and the shapes that it gave

    @property
    def symbols(self) -> tuple[str, ...]:
        """The names of the symbols in the inputs and fields, in order of first use."""
        return tuple(self.find_symbol_minimums())

    def find_symbol_minimums(self) -> dict[str, int]:
        """Return the smallest value of each symbol: 1 if it is a size or a count anywhere, and otherwise 0."""
        minimums: dict[str, int] = {}
        if not is_algebra_loaded():
            return minimums
        for layer in {id(node.layer): node.layer for node in self.nodes if node.layer}.values():
            for value, minimum in layer.iter_symbolic_values():
                # In an input's size, such as 2H, each symbol is a size too.
                is_size = minimum == 1 and (isinstance(layer, Input) or str(value) in value.symbols)
                for name in sorted(value.symbols):
                    minimums[name] = max(minimums.get(name, 0), int(is_size))
        return minimums

    @property
    def is_spec(self) -> bool:
        return self.origin == SPEC

    @property
    def input_tensors(self) -> dict[str, Tensor]:
        tensors = {}
        for node in self.nodes:
            if not isinstance(node.layer, Input):
                break
            tensors[node.name] = node.layer.tensor_type
        return tensors

    @property
    def inputs(self) -> dict[str, Shape]:
        return {name: tensor.display_shape for name, tensor in self.input_tensors.items()}

    def with_inputs(self, tensors: Mapping[str, Tensor]) -> Network:
        """Return the same graph with `tensors` as the inputs of those names. It is valid where the guards hold."""
        tensors = self.input_tensors | dict(tensors)
        input_nodes = [
            node._replace(layer=Input(tensor_type=tensors[node.name])) for node in self.nodes[: len(tensors)]
        ]
        return self._replace(nodes=(*input_nodes, *self.nodes[len(input_nodes) :]), tflite_model=None)

    def find_last_readers(self) -> list[int]:
        """Return, for each node, the index of the last node that reads it. An output is read after the last node."""
        last_readers = list(range(len(self.nodes)))
        for index, node in enumerate(self.nodes):
            for source in node.value_sources:
                last_readers[source] = index
        for output in self.outputs:
            last_readers[output] = len(self.nodes)
        return last_readers

    def find_input_dependents(self) -> list[bool]:
        """Return, for each node, whether it depends on an input, and so is computed for each sample."""
        is_dependent = [True] * len(self.input_tensors)
        for node in self.nodes[len(is_dependent) :]:
            is_dependent.append(any(map(is_dependent.__getitem__, node.value_sources)))
        return is_dependent

    def find_sharing(self) -> dict[int, Sharing]:
        """Return, by node index, how each node uses the weights of an earlier one."""
        all_identities = [weight.identity for node in self.nodes for weight in node.weights if weight]
        if len(set(all_identities)) == len(all_identities):
            return {}
        first_users: dict[Hashable, int] = {}
        sharing = {}
        for index, node in enumerate(self.nodes):
            if not node.weights:
                continue
            identities = _get_identities(node)
            users = {first_users.setdefault(identity, index) for identity in identities} - {index}
            if users:
                sharing[index] = Sharing(max(users), identities != _get_identities(self.nodes[max(users)]))
        return sharing

    def get_weights(self, index: int) -> tuple[Weight | None, ...]:
        """Return the weights of the node at `index`. One that was created without any has private ones."""
        node = self.nodes[index]
        if node.weights or node.layer is None:
            return node.weights
        return tuple(
            None if role in node.weight_inputs else Weight((index, position), node.layer.get_weight_status(role))
            for position, role in enumerate(node.layer.weight_roles)
        )


class PartialReadError(SpecError):
    """A spec has errors, but `network` holds the entries that could be read."""

    def __init__(self, network: Network, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.network = network
