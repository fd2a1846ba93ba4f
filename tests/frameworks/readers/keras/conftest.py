import numpy as np
import pytest


@pytest.fixture(autouse=True)
def reset_keras(monkeypatch):
    """Give each test Keras's default settings, and zeros as initial values, which JAX need not compile."""
    keras = pytest.importorskip("keras")

    def initialize_with_zeros(variable, initializer):
        variable._initialize(np.zeros(variable.shape, "float32"))

    monkeypatch.setattr(keras.Variable, "_initialize_with_initializer", initialize_with_zeros)
    keras.backend.clear_session(free_memory=False)
    yield
    keras.config.set_image_data_format("channels_last")
