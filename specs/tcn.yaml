name: TCN
description: Bai et al. 2018, causal and 1-D, for sequential MNIST, without weight norm.
input: 1x784
vars: {classes: 10, width: 25, levels: 8}
blocks:
  level:
    args: {dilation: null, project: false}
    layers:
      - {type: conv, filters: $width, kernel: 7, dilation: $dilation, padding: causal, activation: relu, repeat: 2, name: main}
      - {type: conv, filters: $width, kernel: 1, name: skip, from: input, when: $project}
      - {type: add, from: [main, skip]}
      - relu
layers:
  - {type: level, dilation: 2 ** $i, project: $i == 0, repeat: $levels, name: level}
  - {type: dense, units: $classes, per_position: true}
# By hand: (7+1)x25 + 15 x (7x25+1)x25 + (1+1)x25 + (25+1)x10.
expect: {output: 10x784, params: 66_510}
