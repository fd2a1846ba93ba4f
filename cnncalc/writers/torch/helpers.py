"""Source code for what PyTorch lacks. A generated file contains only the helpers that it uses."""

HELPERS = {
    "ChannelAffine": '''
class ChannelAffine(nn.Module):
    """A trained factor, offset or both for each channel."""

    def __init__(self, channels, weight=True, bias=True):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels)) if weight else None
        self.bias = nn.Parameter(torch.zeros(channels)) if bias else None

    def forward(self, x):
        shape = (-1, *[1] * (x.dim() - 2))
        if self.weight is not None:
            x = x * self.weight.view(shape)
        return x if self.bias is None else x + self.bias.view(shape)
''',
    "ConnectedConv": '''
class ConnectedConv(nn.Module):
    """A convolution whose filters each read their own list of channels."""

    def __init__(self, conv, connections, **options):
        super().__init__()
        self.connections = connections
        self.filters = nn.ModuleList(
            conv(len(channels), 1, **options) for channels in connections
        )

    def forward(self, x):
        pairs = zip(self.filters, self.connections, strict=True)
        return torch.cat([conv(x[:, channels]) for conv, channels in pairs], 1)
''',
    "ElementPReLU": '''
class ElementPReLU(nn.Module):
    """PReLU with a slope for each value, as in Keras."""

    def __init__(self, shape):
        super().__init__()
        self.weight = nn.Parameter(torch.full(shape, 0.25))

    def forward(self, x):
        return torch.where(x > 0, x, self.weight * x)
''',
    "Standardize": '''
class Standardize(nn.Module):
    """Subtracts a stored mean and divides by a stored deviation."""

    def __init__(self, channels):
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.ones(channels))
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x):
        shape = (-1, *[1] * (x.dim() - 2))
        return (x - self.mean.view(shape)) / self.variance.view(shape).sqrt()
''',
    "UnusedParameters": '''
class UnusedParameters(nn.Module):
    """Parameters that inference does not use."""

    def __init__(self, count, buffers=0):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(count))
        self.register_buffer("statistics", torch.zeros(buffers))

    def forward(self, x):
        return x
''',
    "Constant": '''
class Constant(nn.Module):
    """An array that does not depend on the input."""

    def __init__(self, shape, value, trainable=True):
        super().__init__()
        if trainable:
            self.weight = nn.Parameter(torch.full(shape, value))
        else:
            self.register_buffer("weight", torch.full(shape, value))
''',
    "ShiftedNorm": '''
class ShiftedNorm(nn.Module):
    """Layer norm with a bias and no weight."""

    def __init__(self, features, eps):
        super().__init__()
        self.bias, self.eps = nn.Parameter(torch.zeros(features)), eps

    def forward(self, x):
        return F.layer_norm(x, self.bias.shape, None, self.bias, self.eps)
''',
    "ClassToken": '''
class ClassToken(nn.Module):
    """Puts trained tokens in front of the others."""

    def __init__(self, count, features):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(count, features))

    def forward(self, x):
        return torch.cat([self.weight.expand(len(x), -1, -1), x], dim=1)
''',
    "Positions": '''
class Positions(nn.Module):
    """Adds a trained vector to the token at each position."""

    def __init__(self, tokens, features):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(tokens, features) * 0.02)

    def forward(self, x):
        return x + self.weight
''',
    "causal_mask": '''
def causal_mask(queries, keys):
    """The mask that hides each query's later keys."""
    shape = queries.size(1), keys.size(1)
    return torch.ones(shape, dtype=torch.bool, device=queries.device).triu(1)
''',
    "remove_recurrent_bias": '''
def remove_recurrent_bias(module):
    """A recurrent layer whose second biases stay at zero, and are no parameters."""
    for name, parameter in list(module.named_parameters()):
        if name.startswith("bias_hh"):
            delattr(module, name)
            module.register_buffer(name, torch.zeros_like(parameter), persistent=False)
    return module
''',
    "assign_slice": '''
def assign_slice(x, axis, subscript, update):
    """A copy of x, with one slice replaced."""
    result = x.clone()
    result[(*[slice(None)] * axis, subscript)] = update
    return result
''',
    "true_convolution": '''
def true_convolution(conv, x):
    """Applies the convolution with its kernel flipped on each spatial axis."""
    weight = conv.weight.flip(tuple(range(2, x.dim())))
    return torch.func.functional_call(conv, {"weight": weight}, x)
''',
    "pad_like": '''
def pad_like(x, like, **options):
    """Pads x to the size of `like`, with the odd element at the end."""
    gaps = [b - a for a, b in zip(x.shape[2:], like.shape[2:], strict=True)]
    sides = [side for gap in gaps[::-1] for side in (gap // 2, gap - gap // 2)]
    return F.pad(x, sides, **options)
''',
    "crop_like": '''
def crop_like(x, like):
    """The middle of x, at the size of `like`."""
    pairs = zip(x.shape[2:], like.shape[2:], strict=True)
    return x[(..., *[slice((a - b) // 2, (a - b) // 2 + b) for a, b in pairs])]
''',
    "channel_shuffle": '''
def channel_shuffle(x, groups):
    """Interleaves groups of channels."""
    grouped = x.reshape(x.size(0), groups, -1, *x.shape[2:])
    return grouped.transpose(1, 2).reshape(x.shape)
''',
    "pixel_shuffle": '''
def pixel_shuffle(x, factor):
    """PixelShuffle for any number of spatial axes."""
    rank = x.dim() - 2
    x = x.unflatten(1, (-1, *[factor] * rank))
    order = [axis for i in range(rank) for axis in (2 + rank + i, 2 + i)]
    sizes = [size * factor for size in x.shape[-rank:]]
    return x.permute(0, 1, *order).reshape(*x.shape[:2], *sizes)
''',
    "as_buffers": '''
def as_buffers(module):
    """The module, with constants in place of its parameters."""
    for child in module.modules():
        for name, parameter in list(child.named_parameters(recurse=False)):
            delattr(child, name)
            child.register_buffer(name, parameter.detach())
    return module
''',
    "pixel_unshuffle": '''
def pixel_unshuffle(x, factor):
    """PixelUnshuffle for any number of spatial axes."""
    sizes = [size // factor for size in x.shape[2:]]
    x = x.reshape(*x.shape[:2], *[n for size in sizes for n in (size, factor)])
    x = x.permute(0, 1, *range(3, x.dim(), 2), *range(2, x.dim(), 2))
    return x.reshape(len(x), -1, *sizes)
''',
}
