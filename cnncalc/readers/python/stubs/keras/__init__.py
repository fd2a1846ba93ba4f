"""Stubs of Keras and TensorFlow. A stub layer passes its config to the Keras reader's translators."""
