"""The caching allocator's rules, and the largest batches that ran on an H200 with PyTorch 2.11."""

from pathlib import Path

import pytest
from support import run_json

from cnncalc.targets.cuda.allocator import CachingAllocator

MIB = 2**20
# Unlike the bundled spec, the measured network ran its activations in place.
ALEXNET = """from torch import nn
layers = []
for *arguments, is_pooled in [(3, 64, 11, 4, 2, 1), (64, 192, 5, 1, 2, 1), (192, 384, 3, 1, 1, 0),
                              (384, 256, 3, 1, 1, 0), (256, 256, 3, 1, 1, 1)]:
    layers += [nn.Conv2d(*arguments), nn.ReLU(True), *[nn.MaxPool2d(3, 2)] * is_pooled]
layers += [nn.AdaptiveAvgPool2d(6), nn.Flatten()]
for features in (9216, 4096):
    layers += [nn.Dropout(), nn.Linear(features, 4096), nn.ReLU(True)]
model = nn.Sequential(*layers, nn.Linear(4096, 1000))
"""


@pytest.mark.parametrize(("request_mib", "reserved_mib"), [(2, 20), (9.5, 20), (10, 10), (10.5, 12), (101, 102)])
def test_segment_size(request_mib, reserved_mib):
    allocator = CachingAllocator(200 * MIB)
    allocator.allocate(int(request_mib * MIB))
    assert allocator.reserved == reserved_mib * MIB


def test_smallest_cached_block_is_reused():
    allocator = CachingAllocator(200 * MIB)
    addresses = [allocator.allocate(size * MIB) for size in (50, 30, 12)]
    for address in addresses:
        allocator.free(address)
    assert (allocator.allocate(20 * MIB), allocator.reserved) == (addresses[1], 92 * MIB)


def test_remainder_of_one_mebibyte_is_not_split_off():
    allocator = CachingAllocator(20 * MIB)
    first = allocator.allocate(9 * MIB)
    allocator.allocate(10 * MIB)
    allocator.free(first)
    assert allocator.allocate(9 * MIB) == first and allocator.allocate(MIB) is None


def test_segment_with_a_live_block_is_not_released():
    allocator = CachingAllocator(150 * MIB)
    allocator.free(allocator.allocate(100 * MIB))
    first, second, third = [allocator.allocate(10 * MIB) for _ in range(3)]
    allocator.free(first)
    allocator.free(third)
    assert allocator.allocate(90 * MIB) is None
    allocator.free(second)
    assert allocator.allocate(150 * MIB) is not None


@pytest.mark.parametrize(
    ("options", "largest_batches"),
    [
        ("resnet50", (93, 288)),
        ("resnet50 --amp", (180, 561)),
        ("resnet18 --optimizer momentum", (370, 1133)),
        ("densenet121", (62, 191)),
        ("vit-b16 --optimizer adamw", (55, 188)),
        ("vit-b16 --optimizer adamw --amp", (100, 347)),
    ],
)
def test_largest_batch_runs_and_is_close_to_the_measured_one(options, largest_batches):
    for limit, expected in zip(("8GiB", "24GiB"), largest_batches):
        document = run_json("solve", *options.split(), "--context", 0, "--max-training-memory", limit)
        assert int(0.9 * expected) <= document["largest"]["batch"] <= expected


@pytest.mark.parametrize(("limit", "expected"), [("8GiB", 1396), ("24GiB", 4973)])
def test_fragmentation_lowers_the_largest_batch(limit, expected):
    """By its tensors alone, AlexNet's batch would be 30% too large."""
    Path("alexnet.py").write_text(ALEXNET, encoding="utf-8")
    arguments = "alexnet.py:model", "--input", "3x224x224", "--context", 0, "--max-training-memory", limit
    assert 0.85 * expected <= run_json("solve", *arguments)["largest"]["batch"] <= expected
