name: U-Net
description: Ronneberger et al. 2015, unpadded, with its skips cropped.
input: 1x572x572
vars: {classes: 2, width: 64}
blocks:
  convs:
    args: [filters]
    layers:
      - {type: conv, filters: $filters, kernel: 3, activation: relu, repeat: 2}
  down:
    args: [filters]
    layers:
      - {type: max_pool, kernel: 2}
      - {type: convs, filters: $filters}
  up:
    args: [filters, skip]
    layers:
      - {type: conv_transpose, filters: $filters, kernel: 2, stride: 2, name: grown}
      - {type: crop, from: $skip, like: grown}
      - {type: concat, from: [prev, grown]}
      - {type: convs, filters: $filters}
layers:
  - {type: convs, filters: $width, name: enc1}
  - {type: down, filters: 2 * $width, name: enc2}
  - {type: down, filters: 4 * $width, name: enc3}
  - {type: down, filters: 8 * $width, name: enc4}
  - {type: down, filters: 16 * $width, name: bottom}
  - {type: up, filters: 8 * $width, skip: enc4, name: dec4}
  - {type: up, filters: 4 * $width, skip: enc3, name: dec3}
  - {type: up, filters: 2 * $width, skip: enc2, name: dec2}
  - {type: up, filters: $width, skip: enc1, name: dec1}
  - {type: conv, filters: $classes, kernel: 1}
expect: {output: 2x388x388, params: 31_030_658}
