"""Seeded random PyTorch models, written as real code is: tokens, attention, recurrence, slices and reshapes."""

from functools import cache
from random import Random

import torch

SHAPE = (4, 4, 6)


@cache
def create_wrapper_class(library):
    """Return a module class of `library`, PyTorch or its stub, whose forward pass is a given function."""

    class Step(library.nn.Module):
        def __init__(self, function, **members):
            super().__init__()
            self.function = function
            for name, member in members.items():
                setattr(self, name, member)

        def forward(self, x):
            return self.function(self, x)

    return Step


Step = create_wrapper_class(torch)


def create_parameter(*shape, library=torch):
    return library.nn.Parameter(library.randn(shape) * 0.3)


def split_heads(module, x):
    batch, tokens, width = x.shape
    return module.qkv(x).reshape(batch, tokens, 3, 2, width // 2).permute(2, 0, 3, 1, 4).unbind(0)


def assign_first_token(module, x):
    y = x.clone()
    y[:, :1] = x[:, -1:] * 2
    return y


def mix_windows(module, x):
    batch, channels, height, width = x.shape
    windows = x.view(batch, channels, height // 2, 2, width // 2, 2).permute(0, 2, 4, 3, 5, 1).reshape(-1, 4, channels)
    mixed = module.fc(windows).view(batch, height // 2, width // 2, 2, 2, channels)
    return mixed.permute(0, 5, 1, 3, 2, 4).reshape(x.shape)


def list_attention_functions(torch):
    def attend_by_matmul(module, x):
        q, k, v = split_heads(module, x)
        return ((q @ k.transpose(-2, -1) * 0.5).softmax(-1) @ v).transpose(1, 2).reshape(x.shape)

    def attend_by_einsum(module, x):
        q, k, v = split_heads(module, x)
        return torch.einsum("bhij,bhjd->bihd", torch.einsum("bhid,bhjd->bhij", q, k).softmax(-1), v).flatten(2)

    def attend_fused(module, x):
        return torch.nn.functional.scaled_dot_product_attention(*split_heads(module, x)).transpose(1, 2).flatten(2)

    return [attend_by_matmul, attend_by_einsum, attend_fused]


def list_token_factories(torch, rng, tokens, width):
    nn, Step = torch.nn, create_wrapper_class(torch)
    axis, size = rng.choice([1, 2, -1]), rng.choice([4, 6, 8])
    return [
        lambda: Step(rng.choice(list_attention_functions(torch)), qkv=nn.Linear(width, 3 * width)),
        lambda: Step(
            lambda m, x: m.attend(x, x, x, need_weights=size == 4)[0],
            attend=nn.MultiheadAttention(width, 2, batch_first=True),
        ),
        lambda: nn.TransformerEncoderLayer(width, 2, 8, 0.0, "gelu", batch_first=True, norm_first=size == 4),
        lambda: Step(
            lambda m, x: m.cell(x)[0],
            cell=rng.choice([nn.LSTM, nn.GRU, nn.RNN])(
                width, 4, rng.randint(1, 2), batch_first=True, bidirectional=size == 4
            ),
        ),
        lambda: Step(
            lambda m, x: torch.cat([m.token.expand(x.shape[0], -1, -1), x], 1),
            token=create_parameter(1, 1, width, library=torch),
        ),
        lambda: Step(lambda m, x: x + m.positions, positions=create_parameter(1, tokens, width, library=torch)),
        lambda: Step(lambda m, x: x + m.table(torch.arange(x.shape[1])), table=nn.Embedding(tokens + 2, width)),
        lambda: nn.Sequential(nn.Linear(width, size), nn.GELU()),
        lambda: rng.choice([nn.LayerNorm, nn.RMSNorm])(width, 0.01),
        lambda: Step(lambda m, x: m.fc(x.transpose(1, 2)).transpose(1, 2), fc=nn.Linear(tokens, size)),
        lambda: Step(lambda m, x: x - x.mean(axis, keepdim=True) * x.amax(axis=axis, keepdim=True).tanh()),
        lambda: Step(lambda m, x: torch.stack([x, x.flip(1)], 2).sum(2).roll(1, axis)),
        lambda: Step(lambda m, x: torch.cat([x[:, 1:], x[:, ::2]], 1)),
        lambda: Step(assign_first_token),
        lambda: Step(
            lambda m, x: x @ (m.base + m.down @ m.up),
            base=create_parameter(width, 4, library=torch).requires_grad_(False),
            down=create_parameter(width, 2, library=torch),
            up=create_parameter(2, 4, library=torch),
        ),
    ]


def list_feature_map_factories(torch, rng, channels, height, width):
    nn, Step = torch.nn, create_wrapper_class(torch)
    return [
        lambda: nn.Sequential(nn.Conv2d(channels, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)),
        lambda: nn.Sequential(
            nn.Conv2d(channels, 6, 1), nn.GroupNorm(2, 6, 0.01), rng.choice([nn.SiLU, nn.Hardswish])()
        ),
        lambda: Step(
            lambda m, x: x * m.conv(x.mean((2, 3), keepdim=True)).sigmoid(), conv=nn.Conv2d(channels, channels, 1)
        ),
        lambda: Step(mix_windows, fc=nn.Linear(channels, channels)),
        lambda: Step(lambda m, x: m.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), norm=nn.LayerNorm(channels, 0.01)),
        lambda: Step(lambda m, x: torch.cat(x.chunk(2, 3)[::-1], 3)),
        lambda: nn.Sequential(nn.MaxPool2d(2), nn.Upsample(scale_factor=2)),
        lambda: nn.Conv2d(channels, channels, 3, padding=1, groups=channels).requires_grad_(False),
    ]


def list_tokenizer_factories(torch, *unused):
    Step = create_wrapper_class(torch)
    return [
        lambda: Step(lambda m, x: x.flatten(2).transpose(1, 2)),
        lambda: Step(lambda m, x: torch.nn.functional.unfold(x, 2, stride=2).transpose(1, 2)),
    ]


def create_random_module(seed, library=torch):
    """Return a Sequential of `library` for inputs of SHAPE: layers on feature maps, and then layers on tokens."""
    rng, x, steps = Random(seed), library.zeros(1, *SHAPE), []
    library.manual_seed(seed)
    stages = [list_feature_map_factories] * rng.randint(0, 3) + [list_tokenizer_factories]
    stages += [list_token_factories] * rng.randint(1, 4)
    for list_factories in stages:
        steps.append(rng.choice(list_factories(library, rng, *x.shape[1:]))().eval())
        x = steps[-1](x).detach()
    return library.nn.Sequential(*steps).eval()
