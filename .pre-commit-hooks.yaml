- id: cnncalc
  name: cnncalc
  description: Checks the shapes, expectations and budgets of network specs and model files.
  entry: cnncalc check --skip-other-yaml --format concise
  language: python
  files: \.(ya?ml|json|onnx|keras|h5|hdf5|tflite)$
  additional_dependencies: [onnx, "h5py; python_version < '3.15'"]
