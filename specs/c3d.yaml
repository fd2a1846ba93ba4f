name: C3D
description: Tran et al. 2015, a 3-D network for clips of 16 frames.
input: {channels: 3, depth: 16, height: 112, width: 112}
vars: {classes: 487}
blocks:
  stage:
    args: {filters: null, convs: 2, pool: 2, padding: 0}
    layers:
      - {type: conv, filters: $filters, kernel: 3, padding: 1, activation: relu, repeat: $convs}
      - {type: max_pool, kernel: $pool, padding: $padding}
layers:
  - {type: stage, filters: 64, convs: 1, pool: 1x2x2}
  - {type: stage, filters: 128, convs: 1}
  - {type: stage, filters: 256}
  - {type: stage, filters: 512}
  - {type: stage, filters: 512, padding: [0, 1, 1]}
  - flatten
  - {type: dense, units: 4096, activation: relu}
  - dropout
  - {type: dense, units: 4096, activation: relu}
  - dropout
  - {type: dense, units: $classes}
# By hand: 27,655,936 in the convolutions, and 33,558,528 + 16,781,312 + 1,995,239 in the dense layers.
expect: {output: [487], params: 79_991_015}
