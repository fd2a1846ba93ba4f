name: VGG-19
description: Simonyan and Zisserman 2014, as torchvision's vgg19.
input: 3x224x224
vars: {classes: 1000}
blocks:
  stage:
    args: {filters: null, convs: null}
    layers:
      - {type: conv, filters: $filters, kernel: 3, padding: 1, activation: relu, repeat: $convs}
      - {type: max_pool, kernel: 2}
layers:
  - {type: stage, filters: 64, convs: 2}
  - {type: stage, filters: 128, convs: 2}
  - {type: stage, filters: 256, convs: 4}
  - {type: stage, filters: 512, convs: 4}
  - {type: stage, filters: 512, convs: 4}
  - {type: adaptive_avg_pool, size: 7}
  - flatten
  - {type: dense, units: 4096, activation: relu}
  - dropout
  - {type: dense, units: 4096, activation: relu}
  - dropout
  - {type: dense, units: $classes}
expect: {params: 143_667_240, macs: 19_632_062_464}
