"""Data sets, transforms and loaders. They hold no values, but track the shape that a model would receive."""

import sys
from collections.abc import Callable, Iterator
from math import prod
from typing import Any

from cnncalc.readers.python.frameworks.base import Sizes
from cnncalc.readers.python.locations import find_caller_span
from cnncalc.readers.python.placeholders import (
    Origin,
    Placeholder,
    PlaceholderError,
    count_unpack_targets,
    derive_placeholder,
    yield_once,
)

# torchvision's data sets: a sample's shape, and the number of classes.
_TORCHVISION_DATASETS: dict[str, tuple[Sizes, int | None]] = {
    **dict.fromkeys(("MNIST", "FashionMNIST", "KMNIST", "QMNIST"), ((1, 28, 28), 10)),
    **dict.fromkeys(("CIFAR10", "SVHN"), ((3, 32, 32), 10)),
    "EMNIST": ((1, 28, 28), None),
    "USPS": ((1, 16, 16), 10),
    "CIFAR100": ((3, 32, 32), 100),
    "STL10": ((3, 96, 96), 10),
    "CelebA": ((3, 218, 178), None),
    "EuroSAT": ((3, 64, 64), 10),
    "FER2013": ((1, 48, 48), 7),
    "Omniglot": ((1, 105, 105), None),
    "PCAM": ((3, 96, 96), 2),
    **dict.fromkeys(("ImageFolder", "ImageNet", "LSUN", "Food101", "Flowers102", "GTSRB"), ((3, None, None), None)),
}
# Keras's: the numbers of training and test samples, a sample's shape, a label's shape, and the number of classes.
_KERAS_DATASETS: dict[str, tuple[tuple[int, int], Sizes, Sizes, int]] = {
    **dict.fromkeys(("mnist", "fashion_mnist"), ((60_000, 10_000), (28, 28), (), 10)),
    "cifar10": ((50_000, 10_000), (32, 32, 3), (1,), 10),
    "cifar100": ((50_000, 10_000), (32, 32, 3), (1,), 100),
}
_UNKNOWN_IMAGE: Sizes = (None, None, None)
_CROPS = frozenset({"CenterCrop", "RandomCrop", "RandomResizedCrop", "RandomSizedCrop"})
_SHAPE_PRESERVING_TRANSFORMS = frozenset(
    """ToTensor PILToTensor ToPILImage ToImage ToDtype ConvertImageDtype Normalize RandomHorizontalFlip
    RandomVerticalFlip RandomRotation RandomAffine RandomPerspective ColorJitter RandomGrayscale GaussianBlur
    RandomErasing AutoAugment RandAugment TrivialAugmentWide AugMix RandomInvert RandomAdjustSharpness
    RandomAutocontrast RandomEqualize""".split()
)
_SHAPE_PRESERVING_METHODS = frozenset(
    "to cuda cpu float double half long type detach clone contiguous requires_grad_ astype copy numpy div div_".split()
)
_KERAS_CHANNELS = {"grayscale": 1, "rgb": 3, "rgba": 4}


def _create_origin(name: str) -> Origin:
    return Origin(f"cnncalc does not load the data of {name}", find_caller_span(), name)


def _bind_arguments(names: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(names.split(), args)) | kwargs


def _parse_size(value: object) -> int | None:
    if type(value) is int:
        return value
    return None


def _parse_image_size(value: object) -> Sizes:
    """Return (height, width) from one size or two."""
    sizes = tuple(map(_parse_size, value)) if isinstance(value, tuple | list) else (_parse_size(value),)
    return (sizes * 2)[:2]


class Data(Placeholder):
    """An array or a batch, of which only the sizes are known."""

    def __init__(self, origin: Origin, sizes: Sizes, class_count: int | None = None) -> None:
        super().__init__(origin)
        self.cnncalc_sizes, self.cnncalc_class_count = sizes, class_count

    def cnncalc_resize(self, sizes: Sizes) -> Data:
        return Data(self.cnncalc_origin, sizes, self.cnncalc_class_count)

    def cnncalc_get_size(self, size: int | None) -> Any:
        if size is None:
            return derive_placeholder(self)
        return size

    def __getattr__(self, name: str) -> Any:
        if name in _SHAPE_PRESERVING_METHODS:
            return lambda *args, **kwargs: self
        return super().__getattr__(name)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self.cnncalc_get_size, self.cnncalc_sizes))

    @property
    def ndim(self) -> int:
        return len(self.cnncalc_sizes)

    def size(self, dim: int | None = None) -> Any:
        if dim is None:
            return self.shape
        return self.shape[dim]

    def __len__(self) -> int:
        if not self.cnncalc_sizes or self.cnncalc_sizes[0] is None:
            raise PlaceholderError(self)
        return self.cnncalc_sizes[0]

    def reshape(self, *shape: Any) -> Placeholder:
        if len(shape) == 1 and isinstance(shape[0], tuple | list):
            shape = tuple(shape[0])
        sizes = list(map(_parse_size, shape))
        if -1 in sizes:
            other_count = -prod(size or 0 for size in sizes)
            element_count = prod(size or 0 for size in self.cnncalc_sizes)
            sizes[sizes.index(-1)] = (other_count and element_count // other_count) or None
        return self.cnncalc_resize(tuple(sizes))

    view = reshape

    def flatten(self, start_dim: int = 0) -> Placeholder:
        return self.reshape(*self.cnncalc_sizes[:start_dim], -1)

    def unsqueeze(self, dim: int) -> Placeholder:
        sizes = list(self.cnncalc_sizes)
        sizes.insert(dim % (len(sizes) + 1), 1)
        return self.cnncalc_resize(tuple(sizes))

    def __getitem__(self, key: object) -> Placeholder:
        """Follow an index on the first axis, and new axes."""
        if type(key) is int:
            return self.cnncalc_resize(self.cnncalc_sizes[1:])
        if isinstance(key, slice):
            return self.cnncalc_resize((None, *self.cnncalc_sizes[1:]))
        if isinstance(key, tuple) and key[-1] is None and all(item in (..., slice(None)) for item in key[:-1]):
            return self.unsqueeze(-1)
        return derive_placeholder(self)

    def _scale(self, other: object) -> Placeholder:
        if isinstance(other, int | float):
            return self
        return derive_placeholder(self)

    __add__ = __sub__ = __mul__ = __rmul__ = __truediv__ = _scale


def select_samples(array: Any) -> Placeholder:
    """Return what stands for some of the samples in `array`."""
    if isinstance(array, Placeholder):
        return array[:]  # type: ignore[no-any-return,index]
    sample_sizes = tuple(getattr(array, "shape", ()))[1:]
    origin = _create_origin("train_test_split")
    if sample_sizes:
        return Data(origin, (None, *sample_sizes))
    return Placeholder(origin)


def count_unique_labels(labels: Data, *args: object, **kwargs: object) -> Placeholder:
    if args or kwargs:
        return derive_placeholder(labels)
    return Data(labels.cnncalc_origin, (labels.cnncalc_class_count,))


# numpy's functions whose first argument is a Data.
NUMPY_FUNCTIONS: dict[str, Callable[..., Placeholder]] = {
    **dict.fromkeys(("array", "asarray", "float32"), lambda data, *args, **kwargs: data),
    "expand_dims": lambda data, axis: data.unsqueeze(axis),
    "reshape": lambda data, *shape, **keywords: data.reshape(*shape, *keywords.values()),
    "unique": count_unique_labels,
}


def encode_one_hot(labels: object, num_classes: object = None, *args: object, **kwargs: object) -> Placeholder:
    """Stands for keras.utils.to_categorical."""
    if isinstance(labels, Data):
        class_count = _parse_size(num_classes) or labels.cnncalc_class_count
        return Data(labels.cnncalc_origin, (*labels.cnncalc_sizes[:1], class_count))
    return Data(_create_origin("the labels"), (None, _parse_size(num_classes)))


def load_keras_dataset(name: str, kwargs: dict[str, Any], is_channels_first: bool) -> Any:
    """Return ((x_train, y_train), (x_test, y_test)) for keras.datasets.`name`.load_data()."""
    origin = _create_origin(name)
    if name not in _KERAS_DATASETS or kwargs.get("label_mode") == "coarse":
        return Placeholder(origin)
    sample_counts, image_sizes, label_sizes, class_count = _KERAS_DATASETS[name]
    if is_channels_first:
        image_sizes = (*image_sizes[2:], *image_sizes[:2])
    return tuple(
        (Data(origin, (count, *image_sizes)), Data(origin, (count, *label_sizes), class_count))
        for count in sample_counts
    )


class Transform(Placeholder):
    """One of torchvision's transforms."""

    def __init__(self, qualified_name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(_create_origin(qualified_name))
        self.cnncalc_class_name = qualified_name.rpartition(".")[2]
        self.cnncalc_argument = next(iter((*args, *kwargs.values())), None)
        self.cnncalc_options = kwargs


def _convert_installed_transform(transform: object) -> object:
    """Return the Transform for one of the installed torchvision's. Those are modules, which a model may contain."""
    qualified_name = f"{type(transform).__module__}.{type(transform).__name__}"
    if not qualified_name.startswith("torchvision.transforms."):
        return transform
    attributes = vars(transform)
    names = [name for name in ("transforms", "size", "num_output_channels", "padding") if name in attributes]
    arguments = [attributes[name] for name in names[:1]]
    if names[:1] == ["size"] and isinstance(arguments[0], list) and len(arguments[0]) == 1:
        arguments = arguments[0]
    return Transform(qualified_name, tuple(arguments), {"expand": True} if attributes.get("expand") else {})


def _resize_shorter_side(sizes: Sizes, size: int | None) -> Sizes:
    height, width = sizes
    if not height or not width or not size:
        return None, None
    return size * height // min(height, width), size * width // min(height, width)


def apply_transform(transform: object, sizes: Sizes) -> Sizes:
    """Return the (channels, height, width) that `transform` gives an image of `sizes`, with None where unknown."""
    if transform is None:
        return sizes
    transform = _convert_installed_transform(transform)
    if not isinstance(transform, Transform):
        return _UNKNOWN_IMAGE
    name, argument = transform.cnncalc_class_name, transform.cnncalc_argument
    if name == "Compose" and isinstance(argument, tuple | list):
        for step in argument:
            sizes = apply_transform(step, sizes)
        return sizes
    if name in ("Resize", "Scale") and not isinstance(argument, tuple | list):
        return sizes[0], *_resize_shorter_side(sizes[1:], _parse_size(argument))
    if name in _CROPS or name in ("Resize", "Scale"):
        return sizes[0], *_parse_image_size(transform.cnncalc_options.get("size", argument))
    if name == "Grayscale":
        return _parse_size(argument or 1), *sizes[1:]
    if name == "Pad" and type(argument) is int:
        return sizes[0], *(size and size + 2 * argument for size in sizes[1:])
    if name in _SHAPE_PRESERVING_TRANSFORMS and "expand" not in transform.cnncalc_options:
        return sizes
    return _UNKNOWN_IMAGE


def transform_image(transform: Transform, image: object) -> Data:
    sizes = _UNKNOWN_IMAGE
    if isinstance(image, Data) and image.ndim == len(sizes):
        sizes = image.cnncalc_sizes
    return Data(_create_origin("the transforms"), apply_transform(transform, sizes))


class Dataset(Placeholder):
    """A data set or, if `is_batched`, a loader. Each item is (input, label)."""

    def __init__(self, sample: Data, is_batched: bool = False) -> None:
        super().__init__(sample.cnncalc_origin)
        self.cnncalc_sample, self.cnncalc_is_batched = sample, is_batched

    def __getitem__(self, index: object) -> tuple[Data, Placeholder]:
        return self.cnncalc_sample, derive_placeholder(self)

    def __iter__(self) -> Iterator[Any]:
        if count_unpack_targets(sys._getframe(1)):
            raise PlaceholderError(self)
        return yield_once(self, self[0])

    def __getattr__(self, name: str) -> Any:
        if name in ("cache", "shuffle", "prefetch", "repeat", "take", "skip"):
            return lambda *args, **kwargs: self
        if name == "classes":
            return count_unique_labels(self.cnncalc_sample)
        if name == "image_shape":
            return self.cnncalc_sample.shape[self.cnncalc_is_batched :]
        return super().__getattr__(name)


def create_torchvision_dataset(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Dataset:
    sizes, class_count = _TORCHVISION_DATASETS.get(name, (_UNKNOWN_IMAGE, None))
    transform = kwargs.get("transform", next((item for item in args if isinstance(item, Transform)), None))
    return Dataset(Data(_create_origin(name), apply_transform(transform, sizes), class_count))


def create_keras_dataset(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Dataset:
    """Stands for image_dataset_from_directory, flow_from_directory and flow_from_dataframe."""
    arguments = _bind_arguments("directory target_size", args[: 1 + (name == "flow_from_directory")], kwargs)
    image_size = _parse_image_size(arguments.get("target_size", arguments.get("image_size", 256)))
    color_mode = arguments.get("color_mode", "rgb")
    channel_count = _KERAS_CHANNELS.get(color_mode) if isinstance(color_mode, str) else None
    return Dataset(Data(_create_origin(name), (None, *image_size, channel_count)), is_batched=True)


def _find_sample(dataset: Any) -> object:
    """Return the first input of `dataset`, which may be the user's own class."""
    try:
        item = dataset[0]
    except Exception, PlaceholderError:
        item = None
    sample = item[0] if isinstance(item, tuple | list) and item else item
    if isinstance(sample, Data) or (hasattr(sample, "shape") and not isinstance(sample, Placeholder)):
        return sample
    transforms = [value for value in getattr(dataset, "__dict__", {}).values() if isinstance(value, Transform)]
    if transforms:
        return transform_image(transforms[0], None)
    return None


def create_loader(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Placeholder:
    """Stands for torch.utils.data.DataLoader."""
    arguments = _bind_arguments("dataset batch_size", args, kwargs)
    sample: Any = _find_sample(arguments.get("dataset"))
    if sample is None or "collate_fn" in arguments:
        return Placeholder(_create_origin("the loader"))
    if not isinstance(sample, Data):
        sample = Data(_create_origin("the data set"), tuple(sample.shape))
    batch_size = _parse_size(arguments.get("batch_size")) or 1
    return Dataset(sample.cnncalc_resize((batch_size, *sample.cnncalc_sizes)), is_batched=True)


def create_tensor_dataset(tensor: Any) -> Placeholder:
    """Stands for torch.utils.data.TensorDataset, whose first tensor is `tensor`."""
    if isinstance(tensor, Placeholder) and not isinstance(tensor, Data):
        return derive_placeholder(tensor)
    return Dataset(Data(_create_origin("the data set"), tuple(map(_parse_size, tensor.shape))[1:]))
