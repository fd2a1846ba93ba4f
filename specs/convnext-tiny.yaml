name: ConvNeXt-T
description: Liu et al. 2022, as torchvision's convnext_tiny.
input: 3x224x224
vars: {classes: 1000}
blocks:
  residual:
    args: [width]
    layers:
      - {type: depthwise_conv, kernel: 7, padding: 3}
      - {type: layer_norm, eps: 1e-6}
      - {type: dense, units: 4 * $width, per_position: true, activation: gelu}
      - {type: dense, units: $width, per_position: true}
      - scale
      - {type: add, from: [input, prev]}
  stage:
    args: [width, depth]
    layers:
      - {type: layer_norm, eps: 1e-6}
      - {type: conv, filters: $width, kernel: 2, stride: 2}
      - {type: residual, width: $width, repeat: $depth}
layers:
  - {type: conv, filters: 96, kernel: 4, stride: 4, name: stem}
  - {type: layer_norm, eps: 1e-6}
  - {type: residual, width: 96, repeat: 3, name: stage1}
  - {type: stage, width: 192, depth: 3}
  - {type: stage, width: 384, depth: 9}
  - {type: stage, width: 768, depth: 3}
  - global_avg_pool
  - {type: layer_norm, eps: 1e-6}
  - {type: dense, units: $classes}
expect: {params: 28_589_128, macs: 4_455_531_264}
