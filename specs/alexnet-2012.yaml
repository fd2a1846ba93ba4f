name: AlexNet (2012)
description: Krizhevsky et al. 2012, as courses teach it, on 227 pixels and without the split between two GPUs.
input: 3x227x227
vars: {classes: 1000, groups: 1}  # the paper has groups: 2, and 60,965,224 parameters
layers:
  - {type: conv, filters: 96, kernel: 11, stride: 4, activation: relu}
  - {type: lrn, size: 5, alpha: 5e-4, k: 2}
  - {type: max_pool, kernel: 3, stride: 2}
  - {type: conv, filters: 256, kernel: 5, padding: 2, groups: $groups, activation: relu}
  - {type: lrn, size: 5, alpha: 5e-4, k: 2}
  - {type: max_pool, kernel: 3, stride: 2}
  - {type: conv, filters: 384, kernel: 3, padding: 1, activation: relu}
  - {type: conv, filters: 384, kernel: 3, padding: 1, groups: $groups, activation: relu}
  - {type: conv, filters: 256, kernel: 3, padding: 1, groups: $groups, activation: relu}
  - {type: max_pool, kernel: 3, stride: 2}
  - flatten
  - {type: dense, units: 4096, activation: relu}
  - dropout
  - {type: dense, units: 4096, activation: relu}
  - dropout
  - {type: dense, units: $classes}
expect: {params: 62_378_344}
