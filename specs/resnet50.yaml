name: ResNet-50
description: He et al. 2015, as torchvision's resnet50, which strides in the 3x3 conv (v1.5).
input: 3x224x224
vars: {classes: 1000}
blocks:
  conv_bn:
    args: {filters: null, kernel: 1, stride: 1, relu: true}
    layers:
      - {type: conv, filters: $filters, kernel: $kernel, stride: $stride, padding: $kernel // 2, bias: false}
      - batch_norm
      - {type: relu, when: $relu}
  bottleneck:
    args: {width: null, stride: 1, project: false}
    layers:
      - {type: conv_bn, filters: $width}
      - {type: conv_bn, filters: $width, kernel: 3, stride: $stride}
      - {type: conv_bn, filters: 4 * $width, relu: false, name: main}
      - {type: conv_bn, filters: 4 * $width, stride: $stride, relu: false, name: skip, from: input, when: $project}
      - {type: add, from: [main, skip]}
      - relu
  stage:
    args: {width: null, depth: null, stride: 2}
    layers:
      - {type: bottleneck, width: $width, stride: $stride, project: true}
      - {type: bottleneck, width: $width, repeat: $depth - 1}
layers:
  - {type: conv_bn, filters: 64, kernel: 7, stride: 2, name: stem}
  - {type: max_pool, kernel: 3, stride: 2, padding: 1}
  - {type: stage, width: 64, depth: 3, stride: 1}
  - {type: stage, width: 128, depth: 4}
  - {type: stage, width: 256, depth: 6}
  - {type: stage, width: 512, depth: 3}
  - global_avg_pool
  - {type: dense, units: $classes}
expect: {params: 25_557_032, macs: 4_089_184_256}
