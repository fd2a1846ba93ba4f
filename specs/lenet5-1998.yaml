name: LeNet-5 (1998)
description: LeCun et al. 1998, as published, with 60,000 trained parameters and 840 fixed.
input: 1x32x32
layers:
  - {name: C1, type: conv, filters: 6, kernel: 5, activation: tanh, expect: {params: 156}}
  - {name: S2, type: subsample, kernel: 2, expect: {params: 12}}
  - tanh
  - name: C3
    type: conv
    filters: 16
    kernel: 5
    activation: tanh
    connections: [
      [0, 1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5], [0, 4, 5], [0, 1, 5],
      [0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5], [0, 3, 4, 5], [0, 1, 4, 5], [0, 1, 2, 5],
      [0, 1, 3, 4], [1, 2, 4, 5], [0, 2, 3, 5], [0, 1, 2, 3, 4, 5]]
    expect: {params: 1_516}
  - {name: S4, type: subsample, kernel: 2, expect: {params: 32}}
  - tanh
  - {name: C5, type: conv, filters: 120, kernel: 5, activation: tanh, expect: {params: 48_120}}
  - flatten
  - {name: F6, type: dense, units: 84, in_features: 120, activation: tanh, expect: {params: 10_164}}
  # The paper's output units measure distance to fixed patterns; a frozen dense layer has their count.
  - {name: out, type: dense, units: 10, bias: false, trainable: false}
expect: {output: [10], params: 60_840}
