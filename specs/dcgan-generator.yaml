name: DCGAN generator
description: Radford et al. 2015, at the width of PyTorch's example.
input: 100x1x1
vars: {width: 64}
blocks:
  up:
    args: {filters: null, stride: 2, padding: 1}
    layers:
      - {type: conv_transpose, filters: $filters, kernel: 4, stride: $stride, padding: $padding, bias: false}
      - batch_norm
      - relu
layers:
  - {type: up, filters: 8 * $width, stride: 1, padding: 0}
  - {type: up, filters: 4 * $width}
  - {type: up, filters: 2 * $width}
  - {type: up, filters: $width}
  - {type: conv_transpose, filters: 3, kernel: 4, stride: 2, padding: 1, bias: false, activation: tanh}
# By hand: 16 x (100x512 + 512x256 + 256x128 + 128x64 + 64x3) weights, and 2 x 960 in the norms.
expect: {output: 3x64x64, params: 3_576_704}
