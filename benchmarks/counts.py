"""Compares cnncalc's counts with those of other tools, and prints the figures in docs/counting.md.

pip install ".[benchmark]"
python benchmarks/counts.py
"""

import logging
import os
import warnings
from importlib import import_module

import torch
import torchinfo
from fvcore.nn import FlopCountAnalysis
from timing import print_header, print_row
from torch.utils.flop_counter import FlopCounterMode

import cnncalc

TIED = ["dense units=100 name=first", "dense units=100 share_weights=first"]


def build_exported_model(report, framework):
    namespace = {}
    exec(import_module(f"cnncalc.writers.{framework}.writer").write(report), namespace)
    return namespace["build"]()


def count_in_torch(model, shape):
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.eval()(torch.zeros(1, *shape))
    return sum(parameter.numel() for parameter in model.parameters()), counter.get_total_flops()


def collect_peer_counts(network):
    report = cnncalc.analyze(network)
    model, shape = build_exported_model(report, "torch"), report.rows[0].output
    params, flops = count_in_torch(model, shape)
    summary = torchinfo.summary(model, (1, *shape), verbose=0)
    is_tied = any(row.has_own_biases for row in report.layers)  # which Keras cannot express
    return {
        "**cnncalc `params`**": report.total.params,
        "PyTorch `parameters()`": params,
        "Keras total": None if is_tied else build_exported_model(report, "keras").count_params(),
        "torchinfo total": summary.total_params,
        "**cnncalc `macs`**": report.total.macs,
        "PyTorch `FlopCounterMode`": flops,
        "torchinfo mult-adds": summary.total_mult_adds,
        "fvcore flops": int(FlopCountAnalysis(model, torch.zeros(1, *shape)).total()),
    }


def print_comparison():
    networks = {f"`{name}`": cnncalc.load(name) for name in ("resnet50", "convnext-tiny", "dcgan-generator")}
    networks["two tied 100×100 dense layers"] = cnncalc.load(input=[100], layers=TIED)
    columns = [collect_peer_counts(network) for network in networks.values()]
    print_header("", *networks)
    for name in columns[0]:
        print_row(name, *("" if column[name] is None else f"{column[name]:,}" for column in columns))


if __name__ == "__main__":
    os.environ["KERAS_BACKEND"] = "jax"
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print_comparison()
