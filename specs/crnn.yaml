name: CRNN
description: Shi et al. 2015, reading a line of text, with three batch norms and a dense layer after each LSTM.
input: 1x32x100
vars: {classes: 37, hidden: 256}
blocks:
  conv_bn:
    args: {filters: null, kernel: 3, padding: 1}
    layers:
      - {type: conv, filters: $filters, kernel: $kernel, padding: $padding}
      - batch_norm
      - relu
  # It halves the height and keeps the width, so that narrow letters keep a column each.
  tall_pool:
    - {type: max_pool, kernel: 2, stride: [2, 1], padding: [0, 1]}
layers:
  - {type: conv, filters: 64, kernel: 3, padding: 1, activation: relu}
  - {type: max_pool, kernel: 2}
  - {type: conv, filters: 128, kernel: 3, padding: 1, activation: relu}
  - {type: max_pool, kernel: 2}
  - {type: conv_bn, filters: 256}
  - {type: conv, filters: 256, kernel: 3, padding: 1, activation: relu}
  - tall_pool
  - {type: conv_bn, filters: 512}
  - {type: conv, filters: 512, kernel: 3, padding: 1, activation: relu}
  - tall_pool
  - {type: conv_bn, filters: 512, kernel: 2, padding: 0}
  - {type: tokens, name: columns}
  - {type: lstm, units: $hidden, bidirectional: true}
  - {type: dense, units: $hidden}
  - {type: lstm, units: $hidden, bidirectional: true}
  - {type: dense, units: $classes}
expect: {output: 26x37, params: 8_331_301}
