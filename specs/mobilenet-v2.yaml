name: MobileNetV2
description: Sandler et al. 2018, as torchvision's mobilenet_v2.
input: 3x224x224
vars:
  classes: 1000
  alpha: 1  # the width multiplier
  # Each width goes to the nearest multiple of 8, but never down by more than a tenth.
  c16: 8 * max(int(2 * $alpha + 0.5), ceil(2 * 0.9 * $alpha))
  c24: 8 * max(int(3 * $alpha + 0.5), ceil(3 * 0.9 * $alpha))
  c32: 8 * max(int(4 * $alpha + 0.5), ceil(4 * 0.9 * $alpha))
  c64: 8 * max(int(8 * $alpha + 0.5), ceil(8 * 0.9 * $alpha))
  c96: 8 * max(int(12 * $alpha + 0.5), ceil(12 * 0.9 * $alpha))
  c160: 8 * max(int(20 * $alpha + 0.5), ceil(20 * 0.9 * $alpha))
  c320: 8 * max(int(40 * $alpha + 0.5), ceil(40 * 0.9 * $alpha))
  last: max(8 * int(160 * $alpha + 0.5), 1280)
blocks:
  conv_bn:
    args: {filters: null, kernel: 1, stride: 1, groups: 1, act: relu6}
    layers:
      - {type: conv, filters: $filters, kernel: $kernel, stride: $stride, padding: $kernel // 2, groups: $groups, bias: false}
      - batch_norm
      - {type: $act, when: $act != identity}
  inverted:
    args: {narrow: null, filters: null, expand: 6, stride: 1, wide: $narrow * $expand}
    layers:
      - {type: conv_bn, filters: $wide, when: $expand > 1}
      - {type: conv_bn, filters: $wide, kernel: 3, stride: $stride, groups: $wide}
      - {type: conv_bn, filters: $filters, act: identity}
      - {type: add, from: [input, prev], when: $stride == 1 and $narrow == $filters}
  stage:
    args: {narrow: null, filters: null, depth: 1, stride: 1, expand: 6}
    layers:
      - {type: inverted, narrow: $narrow, filters: $filters, stride: $stride, expand: $expand}
      - {type: inverted, narrow: $filters, filters: $filters, repeat: $depth - 1}
layers:
  - {type: conv_bn, filters: $c32, kernel: 3, stride: 2, name: stem}
  - {type: stage, narrow: $c32, filters: $c16, expand: 1}
  - {type: stage, narrow: $c16, filters: $c24, depth: 2, stride: 2}
  - {type: stage, narrow: $c24, filters: $c32, depth: 3, stride: 2}
  - {type: stage, narrow: $c32, filters: $c64, depth: 4, stride: 2}
  - {type: stage, narrow: $c64, filters: $c96, depth: 3}
  - {type: stage, narrow: $c96, filters: $c160, depth: 3, stride: 2}
  - {type: stage, narrow: $c160, filters: $c320}
  - {type: conv_bn, filters: $last, name: head}
  - global_avg_pool
  - {type: dropout, rate: 0.2}
  - {type: dense, units: $classes}
expect: {params: 3_504_872, macs: 300_774_272}
