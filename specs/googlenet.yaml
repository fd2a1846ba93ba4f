name: GoogLeNet
description: Szegedy et al. 2014, as torchvision's googlenet, with batch norm, no 5x5 kernel and no auxiliary head.
input: 3x224x224
vars: {classes: 1000}
blocks:
  conv_bn:
    args: {filters: null, kernel: 1, stride: 1}
    layers:
      - {type: conv, filters: $filters, kernel: $kernel, stride: $stride, padding: $kernel // 2, bias: false}
      - {type: batch_norm, eps: 0.001}
      - relu
  inception:
    # torchvision's third branch has a 3x3 kernel where the paper's has 5x5.
    args: [a, b_in, b, c_in, c, d]
    layers:
      - {type: conv_bn, filters: $a, name: a}
      - {type: conv_bn, filters: $b_in, from: input}
      - {type: conv_bn, filters: $b, kernel: 3, name: b}
      - {type: conv_bn, filters: $c_in, from: input}
      - {type: conv_bn, filters: $c, kernel: 3, name: c}
      - {type: max_pool, kernel: 3, stride: 1, padding: 1, from: input}
      - {type: conv_bn, filters: $d, name: d}
      - {type: concat, from: [a, b, c, d]}
layers:
  - {type: conv_bn, filters: 64, kernel: 7, stride: 2}
  - {type: max_pool, kernel: 3, stride: 2, ceil_mode: true}
  - {type: conv_bn, filters: 64}
  - {type: conv_bn, filters: 192, kernel: 3}
  - {type: max_pool, kernel: 3, stride: 2, ceil_mode: true}
  - {type: inception, name: 3a, a: 64, b_in: 96, b: 128, c_in: 16, c: 32, d: 32}
  - {type: inception, name: 3b, a: 128, b_in: 128, b: 192, c_in: 32, c: 96, d: 64}
  - {type: max_pool, kernel: 3, stride: 2, ceil_mode: true}
  - {type: inception, name: 4a, a: 192, b_in: 96, b: 208, c_in: 16, c: 48, d: 64}
  - {type: inception, name: 4b, a: 160, b_in: 112, b: 224, c_in: 24, c: 64, d: 64}
  - {type: inception, name: 4c, a: 128, b_in: 128, b: 256, c_in: 24, c: 64, d: 64}
  - {type: inception, name: 4d, a: 112, b_in: 144, b: 288, c_in: 32, c: 64, d: 64}
  - {type: inception, name: 4e, a: 256, b_in: 160, b: 320, c_in: 32, c: 128, d: 128}
  - {type: max_pool, kernel: 2, ceil_mode: true}
  - {type: inception, name: 5a, a: 256, b_in: 160, b: 320, c_in: 32, c: 128, d: 128}
  - {type: inception, name: 5b, a: 384, b_in: 192, b: 384, c_in: 48, c: 128, d: 128}
  - global_avg_pool
  - {type: dropout, rate: 0.2}
  - {type: dense, units: $classes}
expect: {params: 6_624_904, macs: 1_498_376_192}
