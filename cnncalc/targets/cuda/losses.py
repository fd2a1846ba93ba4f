"""The losses of a training step, as torch.nn.functional computes them."""

from cnncalc.targets.cuda.saved_tensors import INDEX_BYTES, SOFTMAX
from cnncalc.targets.cuda.tape import Kernel, Tape
from cnncalc.targets.cuda.tensors import StepTensor, TensorType


def get_label_type(loss: str, output_type: TensorType, class_count: int, float_size: int) -> TensorType:
    """Return the type of the labels: class indices for cross-entropy, and otherwise one float for each output."""
    if loss == "cross-entropy":
        return TensorType((output_type.element_count // class_count,), INDEX_BYTES, output_type.degree, is_float=False)
    return output_type.with_element_size(float_size)


def apply_loss(tape: Tape, loss: str, output: StepTensor, labels: StepTensor, float_size: int) -> StepTensor:
    """Return the scalar `loss` of `output`. Under autocast, the operands are cast to `float_size` bytes."""
    scalar_type = TensorType((), float_size)
    if loss == "cross-entropy":
        log_probabilities = tape.cast(tape.run_kernel(SOFTMAX, [output], output.type), float_size)
        return tape.run_kernel(Kernel(saved_inputs=(0, 1)), [log_probabilities, labels], scalar_type)
    predictions = tape.cast(output, float_size)
    size = predictions.type.get_size()
    kernel = Kernel(saved_inputs=(0, 1), workspace=(size,))
    if loss == "bce":
        kernel = kernel._replace(workspace=(size, size))
    return tape.run_kernel(kernel, [predictions, labels], scalar_type)
