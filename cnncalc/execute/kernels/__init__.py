"""The kernel of each layer type, by the type's name."""

from cnncalc.execute.kernels import convolution, movement, norms, pointwise, pools, products, resampling, sequences

KERNELS = {
    layer_type: kernel
    for module in (convolution, movement, norms, pointwise, pools, products, resampling, sequences)
    for layer_type, kernel in module.KERNELS.items()
}
