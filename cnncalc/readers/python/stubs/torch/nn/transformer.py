"""Multi-head attention and the transformer layers."""

from collections.abc import Callable
from copy import deepcopy
from math import inf
from typing import Any

from cnncalc.readers.python.stubs.torch.metadata import DType
from cnncalc.readers.python.stubs.torch.nn import activation as activations
from cnncalc.readers.python.stubs.torch.nn.containers import ModuleList
from cnncalc.readers.python.stubs.torch.nn.functional import TORCH, F
from cnncalc.readers.python.stubs.torch.nn.linear import Linear
from cnncalc.readers.python.stubs.torch.nn.module import Layer, Module
from cnncalc.readers.python.stubs.torch.nn.norm import LayerNorm
from cnncalc.readers.python.stubs.torch.tensors import Tensor

type Mask = Tensor | None
type Activation = str | Callable[..., Any]


class MultiheadAttention(Layer):
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: object = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if embed_dim % num_heads:
            raise AssertionError(f"embed_dim={embed_dim} must be divisible by num_heads={num_heads}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        self._qkv_same_embed_dim = is_packed = self.kdim == self.vdim == embed_dim
        parameters = (
            ("in_proj_weight", (3 * embed_dim, embed_dim), is_packed),
            ("q_proj_weight", (embed_dim, embed_dim), not is_packed),
            ("k_proj_weight", (embed_dim, self.kdim), not is_packed),
            ("v_proj_weight", (embed_dim, self.vdim), not is_packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        )
        for name, shape, is_present in parameters:
            self._declare_parameter(name, shape, dtype, is_present)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)

    _reset_parameters = Layer.reset_parameters

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Mask = None,
        need_weights: bool = True,
        attn_mask: Mask = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Any, Any]:
        is_transposed = self.batch_first and query.dim() == 3
        if is_transposed:
            # A tensor that is passed twice stays one tensor, so that its projections can share a product.
            distinct = {id(tensor): tensor for tensor in (query, key, value)}
            transposed = {identity: tensor.transpose(1, 0) for identity, tensor in distinct.items()}
            query, key, value = (transposed[id(tensor)] for tensor in (query, key, value))
        output, weights = F.multi_head_attention_forward(
            query,
            key,
            value,
            self.embed_dim,
            self.num_heads,
            self.in_proj_weight,
            self.in_proj_bias,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
            self.dropout,
            self.out_proj.weight,
            self.out_proj.bias,
            self.training,
            key_padding_mask,
            need_weights,
            attn_mask,
            not self._qkv_same_embed_dim,
            self.q_proj_weight,
            self.k_proj_weight,
            self.v_proj_weight,
            average_attn_weights=average_attn_weights,
        )
        if is_transposed:
            output = output.transpose(1, 0)
        return output, weights


class _TransformerLayer(Module):
    """One residual block for each attention module in `_attention_names`, followed by a feed-forward block."""

    _attention_names: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: object = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        dropout_class = activations.CLASSES["Dropout"]
        for name in self._attention_names:
            setattr(self, name, MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype))
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = dropout_class(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        block_numbers = range(1, len(self._attention_names) + 2)
        for number in block_numbers:
            setattr(self, f"norm{number}", LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype))
        for number in block_numbers:
            setattr(self, f"dropout{number}", dropout_class(dropout))
        if isinstance(activation, str):
            if activation not in ("relu", "gelu"):
                raise RuntimeError(f"activation must be 'relu' or 'gelu', not {activation!r}")
            activation = getattr(F, activation)
        self.norm_first = norm_first
        self.activation: Any = activation

    def _apply_residual(self, x: Any, norm: Module, block: Callable[..., Any], *arguments: object) -> Any:
        if self.norm_first:
            return x + block(norm(x), *arguments)
        return norm(x + block(x, *arguments))

    def _sa_block(self, x: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False) -> Any:
        attended, _ = self.self_attn(
            x, x, x, attn_mask=attn_mask, key_padding_mask=key_padding_mask, need_weights=False
        )
        return self.dropout1(attended)

    def _ff_block(self, x: Tensor) -> Any:
        output = self.linear2(self.dropout(self.activation(self.linear1(x))))
        return getattr(self, f"dropout{len(self._attention_names) + 1}")(output)


class TransformerEncoderLayer(_TransformerLayer):
    _attention_names = ("self_attn",)

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Any:
        x = self._apply_residual(src, self.norm1, self._sa_block, src_mask, src_key_padding_mask)
        return self._apply_residual(x, self.norm2, self._ff_block)


class TransformerDecoderLayer(_TransformerLayer):
    _attention_names = ("self_attn", "multihead_attn")

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False
    ) -> Any:
        attended, _ = self.multihead_attn(
            x, mem, mem, attn_mask=attn_mask, key_padding_mask=key_padding_mask, need_weights=False
        )
        return self.dropout2(attended)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:
        x = self._apply_residual(tgt, self.norm1, self._sa_block, tgt_mask, tgt_key_padding_mask)
        x = self._apply_residual(x, self.norm2, self._mha_block, memory, memory_mask, memory_key_padding_mask)
        return self._apply_residual(x, self.norm3, self._ff_block)


class _TransformerStack(Module):
    def _build_layers(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        self.layers = ModuleList([deepcopy(layer) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _run_layers(self, x: Tensor, *args: object, **kwargs: object) -> Any:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        if self.norm is None:
            return x
        return self.norm(x)


class TransformerEncoder(_TransformerStack):
    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self._build_layers(encoder_layer, num_layers, norm)

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Any:
        return self._run_layers(
            src, src_mask=mask, is_causal=bool(is_causal), src_key_padding_mask=src_key_padding_mask
        )


class TransformerDecoder(_TransformerStack):
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self._build_layers(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        return self._run_layers(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
        )


class Transformer(Layer):
    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = F.relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: object = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        settings = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias
        if custom_encoder is None:
            norm = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
            custom_encoder = TransformerEncoder(
                TransformerEncoderLayer(*settings, dtype=dtype), num_encoder_layers, norm
            )
        if custom_decoder is None:
            norm = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
            custom_decoder = TransformerDecoder(
                TransformerDecoderLayer(*settings, dtype=dtype), num_decoder_layers, norm
            )
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask)
        return self.decoder(tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: object = None, dtype: DType | None = None) -> Any:
        return TORCH.triu(TORCH.full((sz, sz), -inf, dtype=dtype), 1)
