name: LeNet-5
description: LeCun et al. 1998, as usually taught, with plain pooling and a full C3.
input: 1x32x32
layers:
  - {type: conv, filters: 6, kernel: 5}
  - tanh
  - {type: avg_pool, kernel: 2}
  - {type: conv, filters: 16, kernel: 5}
  - tanh
  - {type: avg_pool, kernel: 2}
  - flatten
  - {type: dense, units: 120, in_features: 400}
  - tanh
  - {type: dense, units: 84}
  - tanh
  - {type: dense, units: 10}
expect: {output: [10], params: 61_706, macs: 416_520}
