name: ViT-B/16
description: Dosovitskiy et al. 2020, as torchvision's vit_b_16.
input: 3x224x224
vars: {classes: 1000, width: 768, heads: 12, depth: 12, patch: 16}
layers:
  - {type: patch_embedding, width: $width, patch: $patch, name: patches}
  - class_token
  - positions
  - {type: transformer_block, width: $width, heads: $heads, eps: 1e-6, repeat: $depth, name: encoder}
  - {type: layer_norm, eps: 1e-6}
  - {type: slice, axis: 1, index: 0, name: first_token}
  - {type: dense, units: $classes}
expect: {params: 86_567_656, macs: 17_563_828_224}
