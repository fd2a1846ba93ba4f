name: AlexNet
description: Krizhevsky 2014, as torchvision's alexnet, which is narrower than the 2012 paper's.
input: 3x224x224
vars: {classes: 1000}
layers:
  - {type: conv, filters: 64, kernel: 11, stride: 4, padding: 2, activation: relu}
  - {type: max_pool, kernel: 3, stride: 2}
  - {type: conv, filters: 192, kernel: 5, padding: 2, activation: relu}
  - {type: max_pool, kernel: 3, stride: 2}
  - {type: conv, filters: 384, kernel: 3, padding: 1, activation: relu}
  - {type: conv, filters: 256, kernel: 3, padding: 1, activation: relu, repeat: 2}
  - {type: max_pool, kernel: 3, stride: 2}
  - {type: adaptive_avg_pool, size: 6}
  - flatten
  - dropout
  - {type: dense, units: 4096, activation: relu}
  - dropout
  - {type: dense, units: 4096, activation: relu}
  - {type: dense, units: $classes}
expect: {params: 61_100_840, macs: 714_188_480}
