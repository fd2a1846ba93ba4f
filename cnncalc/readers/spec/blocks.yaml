# Blocks that every spec can use.
patch_embedding:
  description: Splits a feature map into square patches, and projects each to a token.
  args: {width: null, patch: null, bias: true}
  layers:
    - {type: conv, filters: $width, kernel: $patch, stride: $patch, bias: $bias, name: project}
    - tokens
transformer_block:
  description: Attention and a two-layer MLP, each with a layer norm and a skip connection. `width` is the feature count.
  args: {width: null, heads: null, mlp: 4 * $width, activation: gelu, norm_first: true, causal: false, eps: 1e-5}
  layers:
    - {type: layer_norm, eps: $eps, when: $norm_first}
    - {type: attention, heads: $heads, in_features: $width, causal: $causal, name: attention}
    - {type: add, from: [input, prev]}
    - {type: layer_norm, eps: $eps, when: not $norm_first, name: mixed}
    - {type: layer_norm, eps: $eps, when: $norm_first}
    - {type: dense, units: $mlp, activation: $activation}
    - {type: dense, units: $width}
    - {type: add, from: [mixed, prev]}
    - {type: layer_norm, eps: $eps, when: not $norm_first}
