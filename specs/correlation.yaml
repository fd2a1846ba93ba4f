name: Correlation
description: One 2x2 kernel over a 3x3 image, worked by hand.
data:
  - [1, 2, 0]
  - [0, 1, 3]
  - [2, 1, 0]
layers:
  - {type: conv, filters: 1, kernel: 2, bias: false, weights: [[[[1, 0], [0, -1]]]]}
expect: {output: 1x2x2, params: 4, macs: 16}
