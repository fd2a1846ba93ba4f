name: EfficientNet-B0
description: Tan and Le 2019, as torchvision's efficientnet_b0.
input: 3x224x224
vars: {classes: 1000}
blocks:
  conv_bn:
    args: {filters: null, kernel: 1, stride: 1, groups: 1, act: silu}
    layers:
      - {type: conv, filters: $filters, kernel: $kernel, stride: $stride, padding: $kernel // 2, groups: $groups, bias: false}
      - batch_norm
      - {type: $act, when: $act != identity}
  excite:
    args: [squeezed, filters]
    layers:
      - {type: global_avg_pool, keep_dims: true}
      - {type: conv, filters: $squeezed, kernel: 1, activation: silu}
      - {type: conv, filters: $filters, kernel: 1, activation: sigmoid}
      - {type: mul, from: [input, prev]}
  mbconv:
    args: {narrow: null, filters: null, kernel: null, expand: 6, stride: 1, wide: $narrow * $expand}
    layers:
      - {type: conv_bn, filters: $wide, when: $expand > 1}
      - {type: conv_bn, filters: $wide, kernel: $kernel, stride: $stride, groups: $wide}
      - {type: excite, squeezed: $narrow // 4, filters: $wide}
      - {type: conv_bn, filters: $filters, act: identity}
      - {type: add, from: [input, prev], when: $stride == 1 and $narrow == $filters}
  stage:
    args: {narrow: null, filters: null, kernel: 3, depth: 1, stride: 1, expand: 6}
    layers:
      - {type: mbconv, narrow: $narrow, filters: $filters, kernel: $kernel, stride: $stride, expand: $expand}
      - {type: mbconv, narrow: $filters, filters: $filters, kernel: $kernel, repeat: $depth - 1}
layers:
  - {type: conv_bn, filters: 32, kernel: 3, stride: 2, name: stem}
  - {type: stage, narrow: 32, filters: 16, expand: 1}
  - {type: stage, narrow: 16, filters: 24, depth: 2, stride: 2}
  - {type: stage, narrow: 24, filters: 40, depth: 2, stride: 2, kernel: 5}
  - {type: stage, narrow: 40, filters: 80, depth: 3, stride: 2}
  - {type: stage, narrow: 80, filters: 112, depth: 3, kernel: 5}
  - {type: stage, narrow: 112, filters: 192, depth: 4, stride: 2, kernel: 5}
  - {type: stage, narrow: 192, filters: 320}
  - {type: conv_bn, filters: 1280, name: head}
  - global_avg_pool
  - {type: dropout, rate: 0.2}
  - {type: dense, units: $classes}
expect: {params: 5_288_548, macs: 385_814_752}
