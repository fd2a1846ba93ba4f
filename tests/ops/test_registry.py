"""The registry of layer types, and the factory."""

import pkgutil
import subprocess
import sys
from importlib import import_module

import pytest

from cnncalc import ops
from cnncalc.ir.layer import Layer
from cnncalc.ops.factory import FieldError, make_layer


def test_every_layer_class_is_registered_under_its_type():
    modules = [import_module(f"cnncalc.ops.{module.name}") for module in pkgutil.iter_modules(ops.__path__)]
    members = {member for module in modules for member in vars(module).values() if isinstance(member, type)}
    classes = {
        member.layer_type: member for member in members if issubclass(member, Layer) and hasattr(member, "layer_type")
    }
    assert dict(ops.LAYER_TYPES) == classes


def test_numeric_spec_imports_only_its_families_and_no_algebra():
    code = "import sys, cnncalc; cnncalc.analyze(cnncalc.load('lenet5')).total; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "cnncalc.ops.conv" in modules
    assert not {"flint", "cnncalc.ops.recurrent", "cnncalc.ops.attention", "cnncalc.ops.norm"} & set(modules)


def test_pool_stride_equal_to_the_kernel_is_the_default():
    implicit, explicit = (make_layer("max_pool", {"kernel": (3, 3), "stride": stride}) for stride in (None, 3))
    assert implicit == explicit != make_layer("max_pool", {"kernel": 3, "stride": 1})
    assert (explicit.get_non_default_fields(), implicit.get_field_values()["stride"]) == ({"kernel": 3}, 3)
    assert explicit.replace(kernel=2).get_geometry().stride == 2


def test_axes_are_collapsed_only_on_request():
    fields = {"filters": 1, "kernel": (3, 3), "padding": ((1, 1), (1, 1))}
    assert make_layer("conv", fields).get_non_default_fields() == {"filters": 1, "kernel": 3, "padding": 1}
    assert make_layer("conv", fields, collapse_axes=False).get_non_default_fields() == fields


def test_invalid_value_names_its_field():
    with pytest.raises(FieldError, match=r"kernel must be an integer, 1 or more.*not 0") as error:
        make_layer("conv", {"filters": 1, "kernel": 0})
    assert error.value.argument == "kernel"
