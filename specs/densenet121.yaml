name: DenseNet-121
description: Huang et al. 2016, as torchvision's densenet121.
input: 3x224x224
vars: {classes: 1000, growth: 32}
blocks:
  bn_conv:
    args: {filters: null, kernel: 1}
    layers:
      - batch_norm
      - relu
      - {type: conv, filters: $filters, kernel: $kernel, padding: $kernel // 2, bias: false}
  dense_layer:
    - {type: bn_conv, filters: 4 * $growth}
    - {type: bn_conv, filters: $growth, kernel: 3}
    - {type: concat, from: [input, prev]}
  transition:
    args: [filters]
    layers:
      - {type: bn_conv, filters: $filters}
      - {type: avg_pool, kernel: 2}
layers:
  - {type: conv, filters: 2 * $growth, kernel: 7, stride: 2, padding: 3, bias: false}
  - batch_norm
  - relu
  - {type: max_pool, kernel: 3, stride: 2, padding: 1}
  - {type: dense_layer, repeat: 6, name: block1}
  - {type: transition, filters: 4 * $growth}
  - {type: dense_layer, repeat: 12, name: block2}
  - {type: transition, filters: 8 * $growth}
  - {type: dense_layer, repeat: 24, name: block3}
  - {type: transition, filters: 16 * $growth}
  - {type: dense_layer, repeat: 16, name: block4}
  - batch_norm
  - relu
  - global_avg_pool
  - {type: dense, units: $classes}
expect: {params: 7_978_856, macs: 2_834_161_664}
