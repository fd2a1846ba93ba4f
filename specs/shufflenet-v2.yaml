name: ShuffleNetV2
description: Ma et al. 2018, as torchvision's shufflenet_v2_x1_0.
input: 3x224x224
vars: {classes: 1000}
blocks:
  conv_bn:
    args: {filters: null, kernel: 1, stride: 1}
    layers:
      - {type: conv, filters: $filters, kernel: $kernel, stride: $stride, padding: $kernel // 2, bias: false}
      - batch_norm
      - relu
  filter:
    args: [half, stride]
    layers:
      - {type: depthwise_conv, kernel: 3, stride: $stride, padding: 1, bias: false}
      - batch_norm
      - {type: conv_bn, filters: $half}
  shrink:
    args: [half]
    layers:
      - {type: filter, half: $half, stride: 2, name: left}
      - {type: conv_bn, filters: $half, from: input}
      - {type: filter, half: $half, stride: 2}
      - {type: concat, from: [left, prev]}
      - {type: channel_shuffle, groups: 2}
  unit:
    args: [half]
    layers:
      - {type: slice, stop: $half, name: left}
      - {type: slice, start: $half, from: input}
      - {type: conv_bn, filters: $half}
      - {type: filter, half: $half, stride: 1}
      - {type: concat, from: [left, prev]}
      - {type: channel_shuffle, groups: 2}
  stage:
    args: [width, depth]
    layers:
      - {type: shrink, half: $width // 2}
      - {type: unit, half: $width // 2, repeat: $depth - 1}
layers:
  - {type: conv_bn, filters: 24, kernel: 3, stride: 2, name: stem}
  - {type: max_pool, kernel: 3, stride: 2, padding: 1}
  - {type: stage, width: 116, depth: 4}
  - {type: stage, width: 232, depth: 8}
  - {type: stage, width: 464, depth: 4}
  - {type: conv_bn, filters: 1024, name: head}
  - global_avg_pool
  - {type: dense, units: $classes}
expect: {params: 2_278_604, macs: 144_907_992}
