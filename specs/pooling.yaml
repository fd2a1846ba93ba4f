name: Pooling
description: Max and average pooling of one 4x4 image, worked by hand.
data:
  - [1, 3, 2, 0]
  - [2, 0, 1, 4]
  - [0, 1, 5, 2]
  - [3, 2, 1, 0]
layers:
  - {type: max_pool, kernel: 2, name: largest}
  - {type: avg_pool, kernel: 2, name: mean, from: input}
outputs: [largest, mean]
expect: {output: 1x2x2, params: 0}
