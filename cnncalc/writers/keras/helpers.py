"""Source code for what Keras lacks. A generated file contains only the helpers that it uses."""

HELPERS = {
    "ChannelAffine": '''
class ChannelAffine(layers.Layer):
    """A trained factor, offset or both for each channel."""

    def __init__(self, scale=True, center=True, **kwargs):
        super().__init__(**kwargs)
        self.scale, self.center = scale, center

    def build(self, shape):
        self.gamma = self.add_weight(shape[-1:], "ones") if self.scale else 1.0
        self.beta = self.add_weight(shape[-1:], "zeros") if self.center else 0.0

    def call(self, x):
        return x * self.gamma + self.beta
''',
    "ConnectedConv": '''
class ConnectedConv(layers.Layer):
    """A convolution whose filters each read their own list of channels."""

    def __init__(self, conv, connections, name, trainable=True, **options):
        super().__init__(name=name, trainable=trainable)
        self.connections = [tuple(channels) for channels in connections]
        self.filters = [conv(1, trainable=trainable, **options) for _ in connections]

    def build(self, shape):
        for conv, channels in zip(self.filters, self.connections, strict=True):
            conv.build((*shape[:-1], len(channels)))

    def call(self, x):
        pairs = zip(self.filters, self.connections, strict=True)
        maps = [conv(ops.take(x, ops.array(row), axis=-1)) for conv, row in pairs]
        return ops.concatenate(maps, axis=-1)
''',
    "UnusedParameters": '''
class UnusedParameters(layers.Layer):
    """Parameters that inference does not use."""

    def __init__(self, count, buffers=0, **kwargs):
        super().__init__(**kwargs)
        self.unused = self.add_weight((count,), "zeros")
        self.statistics = self.add_weight((buffers,), "zeros", trainable=False)

    def call(self, x):
        return x
''',
    "ClassToken": '''
class ClassToken(layers.Layer):
    """Puts trained tokens in front of the others."""

    def __init__(self, count, **kwargs):
        super().__init__(**kwargs)
        self.count = count

    def build(self, shape):
        self.tokens = self.add_weight((self.count, shape[-1]), "zeros")

    def call(self, x):
        return ops.concatenate([ops.zeros_like(x[:, :1]) + self.tokens, x], axis=1)
''',
    "Positions": '''
class Positions(layers.Layer):
    """Adds a trained vector to the token at each position."""

    def build(self, shape):
        self.vectors = self.add_weight(shape[1:], "random_normal")

    def call(self, x):
        return x + self.vectors
''',
    "adaptive_pool": '''
def adaptive_pool(x, sizes, reduce):
    """PyTorch's adaptive pooling, whose windows may overlap."""
    for axis, count in enumerate(sizes, 1):
        size = x.shape[axis]
        rows = ops.moveaxis(x, axis, 1)
        edges = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        x = ops.stack([reduce(rows[:, a:b], axis=1) for a, b in edges], axis=axis)
    return x
''',
    "local_response": '''
def local_response(x, size, alpha, beta, k):
    """Local response normalization, as in PyTorch."""
    sides = [(0, 0)] * (len(x.shape) - 1) + [(size // 2, (size - 1) // 2)]
    squares = ops.pad(ops.square(x), sides)
    total = sum(squares[..., i : i + x.shape[-1]] for i in range(size))
    return x / (k + alpha / size * total) ** beta
''',
}
