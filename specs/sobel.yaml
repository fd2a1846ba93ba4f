name: Sobel
description: Sobel's two 3x3 kernels, which find a photo's upright and level edges.
input: 1x256x256
layers:
  - type: conv
    name: edges
    filters: 2
    kernel: 3
    bias: false
    weights:
      - [[[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]]
      - [[[-1, -2, -1], [0, 0, 0], [1, 2, 1]]]
  - {type: reduce, how: norm, keep_dims: true, name: strength}
expect: {params: 18}
