name: Small CNN
description: The textbook example, small enough to count by hand.
input: 8x8x3
layers:
  - {type: conv, filters: 4, kernel: 3}
  - relu
  - {type: max_pool, kernel: 2}
  - flatten
  - {type: dense, units: 3}
expect: {output: [3], params: 223, macs: 3996}
