"""Classifies the libraries that a script imports, and their members, by whether they can affect a model."""

from functools import cache

KERAS_PACKAGES = frozenset({"keras", "tensorflow", "tf_keras"})
FRAMEWORKS = KERAS_PACKAGES | {"torch"}
# They build or transform models, so a call to one needs the installed library.
MODEL_LIBRARIES = frozenset(
    """torchvision torchaudio timm einops transformers diffusers ultralytics monai segmentation_models_pytorch
    segmentation_models efficientnet_pytorch pretrainedmodels keras_cv keras_hub keras_applications tensorflow_hub
    tensorflow_addons""".split()
)
UNSUPPORTED_FRAMEWORKS = {
    "flax": "Flax",
    "haiku": "Haiku",
    "equinox": "Equinox",
    "paddle": "Paddle",
    "tflearn": "TFLearn",
    "mxnet": "MXNet",
    "chainer": "Chainer",
    "lasagne": "Lasagne",
    "theano": "Theano",
    "caffe": "Caffe",
    "mindspore": "MindSpore",
    "mlx": "MLX",
    "jittor": "Jittor",
    "tinygrad": "tinygrad",
    "sonnet": "Sonnet",
}
LIGHTNING_PACKAGES = frozenset({"lightning", "pytorch_lightning"})
# They display, log or profile. They are placeholders even where they are installed and trusted.
OUTPUT_LIBRARIES = frozenset(
    """matplotlib pylab seaborn plotly bokeh IPython ipywidgets wandb mlflow comet_ml neptune clearml aim visdom
    tensorboard tensorboardX livelossplot tqdm torchsummary torchsummaryX torchinfo torchstat torchviz torchview thop
    ptflops visualkeras netron gradio streamlit tkinter turtle webbrowser pdb ipdb""".split()
)
# They load or prepare data. They are placeholders unless the code is trusted.
DATA_LIBRARIES = frozenset(
    """pandas polars sklearn imblearn skimage cv2 PIL imageio h5py nibabel SimpleITK pydicom librosa albumentations
    imgaug imutils tensorflow_datasets datasets kaggle kagglehub opendatasets gdown wget requests google nltk joblib
    torchmetrics subprocess multiprocessing socket ssl ftplib smtplib""".split()
)
# Installed packages that are loaded beside the stubs, since configurations are written with them.
HELPER_LIBRARIES = frozenset({"yaml", "typing_extensions", "six", "easydict", "addict", "yacs", "attr", "attrs"})
# The standard library's modules that are loaded where there is no Landlock.
PORTABLE_STDLIB = frozenset(
    """__future__ abc argparse array ast bisect builtins collections configparser contextlib copy csv dataclasses
    datetime decimal enum fnmatch fractions functools glob heapq importlib inspect io itertools json logging math
    numbers operator os pathlib pprint random re statistics string struct sys textwrap time tomllib types typing
    warnings""".split()
)
_PIP_NAMES = {"cv2": "opencv-python", "PIL": "pillow", "sklearn": "scikit-learn", "keras": "keras jax"}
# The parts of frameworks that concern data, training and devices, as prefixes of normalized names.
_INERT_MEMBERS = {
    "torch": """optim utils.data utils.tensorboard utils.model_zoo hub distributed multiprocessing onnx profiler save
        load serialization cuda.manual_seed cuda.manual_seed_all set_num_threads
        set_printoptions use_deterministic_algorithms set_float32_matmul_precision""",
    "torchvision": "datasets transforms utils io __version__",
    "tensorflow_addons": "optimizers losses metrics callbacks",
    "timm": "data optim scheduler utils",
    "keras": """datasets callbacks optimizers losses metrics preprocessing legacy.preprocessing utils wrappers
        models.load_model models.save_model saving.load_model saving.save_model saving.saving_api""",
    "tensorflow": """data io config distribute summary test lite train logging saved_model errors optimizers losses
        metrics GradientTape random.set_seed set_random_seed get_logger autograph strings debugging ConfigProto
        Session""",
}
_INERT_PREFIXES = tuple(f"{package}.{name}." for package, names in _INERT_MEMBERS.items() for name in names.split())


def get_package(qualified_name: str) -> str:
    return qualified_name.partition(".")[0]


def get_pip_name(package: str) -> str:
    return _PIP_NAMES.get(package, package.replace("_", "-"))


@cache
def normalize_name(qualified_name: str) -> str:
    """Return the name under `keras.` for each of the paths that lead to Keras."""
    for prefix in ("tensorflow.python.keras.", "tensorflow.keras.", "tf_keras.src.", "tf_keras.", "keras.src."):
        if qualified_name.startswith(prefix):
            return "keras." + qualified_name.removeprefix(prefix)
    return qualified_name


@cache
def is_inert(qualified_name: str) -> bool:
    """Return whether `qualified_name` is a framework's member that does not affect a model's structure."""
    return f"{normalize_name(qualified_name)}.".startswith(_INERT_PREFIXES)


def is_irrelevant(qualified_name: str) -> bool:
    """Return whether `qualified_name` is known to leave a model that is passed to it unchanged."""
    package = get_package(qualified_name)
    return is_inert(qualified_name) or package in OUTPUT_LIBRARIES | DATA_LIBRARIES | LIGHTNING_PACKAGES
