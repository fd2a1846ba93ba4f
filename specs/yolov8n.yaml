name: YOLOv8n
description: Ultralytics 2023, the nano detector. Its boxes are left relative to their grid cells, in strides.
input: 3x640x640
vars: {classes: 80}
blocks:
  conv_bn:
    args: {filters: null, kernel: 1, stride: 1}
    layers:
      - {type: conv, filters: $filters, kernel: $kernel, stride: $stride, padding: $kernel // 2, bias: false}
      - {type: batch_norm, eps: 0.001}
      - silu
  bottleneck:
    args: [filters, skip]
    layers:
      - {type: conv_bn, filters: $filters, kernel: 3, repeat: 2}
      - {type: add, from: [input, prev], when: $skip}
  c2f:
    args: {filters: null, depth: 1, skip: false}
    layers:
      - {type: conv_bn, filters: $filters, name: both}
      - {type: slice, start: $filters // 2}
      - {type: bottleneck, filters: $filters // 2, skip: $skip, name: first}
      - {type: bottleneck, filters: $filters // 2, skip: $skip, name: second, when: $depth > 1}
      - {type: concat, from: "[both, first, second] if $depth > 1 else [both, first]"}
      - {type: conv_bn, filters: $filters}
  sppf:
    args: [filters]
    layers:
      - {type: conv_bn, filters: $filters // 2, name: narrow}
      - {type: max_pool, kernel: 5, stride: 1, padding: 2, repeat: 3, name: pool$i}
      - {type: concat, from: [narrow, pool0, pool1, pool2]}
      - {type: conv_bn, filters: $filters}
  branch:
    args: [width, outputs]
    layers:
      - {type: conv_bn, filters: $width, kernel: 3, repeat: 2}
      - {type: conv, filters: $outputs, kernel: 1}
  head:
    - {type: branch, width: 64, outputs: 64, name: box}
    - {type: branch, width: "max(64, min($classes, 100))", outputs: $classes, from: input, name: class}
    - {type: concat, from: [box, class]}
    - {type: reshape, shape: [64 + $classes, -1]}
  decode:
    # Each side's distance is the mean of a distribution over 16 bins.
    - {type: slice, stop: 64}
    - {type: reshape, shape: [4, 16, -1]}
    - {type: permute, axis: [0, 2, 1, 3], keeps_map: false}
    - {type: reshape, shape: [16, 4, -1]}
    - softmax
    - {type: conv, filters: 1, kernel: 1, bias: false, trainable: false}
    - {type: reshape, shape: [4, -1], name: sides}
    - {type: slice, stop: 2, name: near}
    - {type: slice, start: 2, from: sides, name: far}
    - {type: sub, from: [far, near]}
    - {type: rescale, scale: 0.5, name: centre}
    - {type: add, from: [near, far], name: size}
    - {type: slice, start: 64, from: input}
    - {type: sigmoid, name: scores}
    - {type: concat, from: [centre, size, scores]}
layers:
  - {type: conv_bn, filters: 16, kernel: 3, stride: 2}
  - {type: conv_bn, filters: 32, kernel: 3, stride: 2}
  - {type: c2f, filters: 32, skip: true}
  - {type: conv_bn, filters: 64, kernel: 3, stride: 2}
  - {type: c2f, filters: 64, depth: 2, skip: true, name: p3}
  - {type: conv_bn, filters: 128, kernel: 3, stride: 2}
  - {type: c2f, filters: 128, depth: 2, skip: true, name: p4}
  - {type: conv_bn, filters: 256, kernel: 3, stride: 2}
  - {type: c2f, filters: 256, skip: true}
  - {type: sppf, filters: 256, name: p5}
  - {type: upsample, scale: 2}
  - {type: concat, from: [prev, p4]}
  - {type: c2f, filters: 128, name: middle}
  - {type: upsample, scale: 2}
  - {type: concat, from: [prev, p3]}
  - {type: c2f, filters: 64, name: fine}
  - {type: conv_bn, filters: 64, kernel: 3, stride: 2}
  - {type: concat, from: [prev, middle]}
  - {type: c2f, filters: 128, name: medium}
  - {type: conv_bn, filters: 128, kernel: 3, stride: 2}
  - {type: concat, from: [prev, p5]}
  - {type: c2f, filters: 256, name: coarse}
  - {type: head, from: fine, name: head3}
  - {type: head, from: medium, name: head4}
  - {type: head, from: coarse, name: head5}
  - {type: concat, from: [head3, head4, head5], axis: 2}
  - {type: decode, name: decode}
expect: {output: 84x8400, params: 3_157_200, macs: 4_371_993_600}
