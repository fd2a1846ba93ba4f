"""Seeded random specs. A style restricts them to what one framework has natively, or to linear layers."""

from math import prod
from random import Random

from support import load_spec

from cnncalc.analysis.shape_inference import infer_network

ACTIVATIONS = ["relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus", "sigmoid", "tanh"]
ACTIVATIONS += ["hardswish", "hardsigmoid", "clip", "softmax", "log_softmax"]
WINDOWED = ["conv", "conv", "conv_transpose", "max_pool", "avg_pool"]
COMMON = [*WINDOWED, "activation", "norm", "prelu", "global_pool", "pad", "crop", "upsample", "dense", "flatten"]
COMMON += ["merge"]
STYLES = {
    "keras": [*COMMON, *WINDOWED, "depthwise_conv", "separable_conv"],
    "torch": [*COMMON, *WINDOWED, "adaptive_pool", "shuffle", "lrn", "slice", "reshape"],
    # With positive weights, an output's gradient is nonzero at exactly the input elements that it reads.
    "linear": [*["conv", "merge"] * 4, *["conv_transpose", "avg_pool", "pad", "crop", "upsample"] * 2],
}
STYLES["linear"] += ["adaptive_pool", "shuffle", "slice", "dense", "flatten", "global_pool"]
STYLES["any"] = [*STYLES["torch"], "depthwise_conv", "separable_conv", "subsample", "connections", "simple", "like"]
STYLES["any"] += ["shared"]


class SpecGenerator:
    def __init__(self, seed, style):
        self.rng, self.style = Random(seed), style
        self.is_linear = style == "linear"
        if self.is_linear:
            rank = self.rng.choice([1, 2])
            self.shape = (self.rng.choice([1, 2, 4]), *(self.rng.randint(4, 20 // rank) for _ in range(rank)))
        else:
            rank = self.rng.choice([1, 2, 2, 3])
            self.shape = (self.rng.choice([1, 2, 4, 6, 8]), *(self.rng.randint(3, 30 // rank + 4) for _ in range(rank)))
        self.spec = {"layout": "channels_first", "input": list(self.shape), "layers": []}
        self.shapes_by_name = {"input": self.shape}

    def has_chance(self, probability):
        return self.rng.random() < probability

    def draw_per_axis(self, low, high):
        values = [self.rng.randint(low, high) for _ in self.shape[1:]]
        return values if self.has_chance(0.5) else values[0]

    def draw_side_pairs(self, high):
        return [[self.rng.randint(0, high), self.rng.randint(0, high)] for _ in self.shape[1:]]

    def draw_group_count(self):
        """Return a divisor of the channels, or occasionally 3, which may not be one."""
        divisors = [number for number in range(1, 9) if self.shape[0] % number == 0]
        return self.rng.choice(divisors + [3] * self.has_chance(0.1))

    def draw_window(self, layer_type):
        is_conv, is_keras = "conv" in layer_type, self.style == "keras"
        fields = {"kernel": self.draw_per_axis(1, 4)}
        if self.has_chance(0.6):
            fields["stride"] = self.draw_per_axis(1, 3)
        has_padding_mode = is_keras or (self.style == "any" and self.has_chance(0.4))
        can_dilate = is_conv or (layer_type == "max_pool" and not has_padding_mode)
        if can_dilate and self.has_chance(0.3) and not (is_keras and "stride" in fields):
            fields["dilation"] = self.draw_per_axis(1, 3)
        if has_padding_mode:
            can_be_causal = layer_type == "conv" and len(self.shape) == 2
            fields["padding"] = self.rng.choice(["same", "valid"] + ["causal"] * can_be_causal)
        elif self.style == "any" and self.has_chance(0.3):
            fields["padding"] = self.draw_side_pairs(2 if is_conv else 1)
        else:
            fields["padding"] = self.draw_per_axis(0, 3 if is_conv else 1)
        if not is_conv and not has_padding_mode:
            fields["ceil_mode"] = self.has_chance(0.4)
        if layer_type == "avg_pool" and not is_keras and self.has_chance(0.5):
            fields["count_padding"] = self.has_chance(0.5)
        return fields

    def draw_convolution(self, layer_type):
        rng, is_keras = self.rng, self.style == "keras"
        fields = self.draw_window(layer_type) | {"bias": self.has_chance(0.7)}
        can_group = layer_type == "conv" or (layer_type == "conv_transpose" and not is_keras)
        groups = self.draw_group_count() if can_group and self.has_chance(0.4) else 1
        if layer_type != "depthwise_conv":
            fields["filters"] = groups * rng.randint(1, 3)
        if groups > 1:
            fields["groups"] = groups
        if layer_type in ("depthwise_conv", "separable_conv"):
            fields["multiplier"] = rng.randint(1, 2)
            if is_keras and "stride" in fields:
                fields["stride"] = rng.randint(1, 3)
        if layer_type == "conv_transpose" and self.has_chance(0.4):
            fields["output_padding"] = rng.randint(0, int(not is_keras or fields.get("stride") in (2, 3)))
        if layer_type == "conv" and not is_keras and self.has_chance(0.4 if self.is_linear else 0.15):
            fields["padding_mode"] = rng.choice(["reflect", "replicate", "circular"])
        if self.style == "any" and self.has_chance(0.3):
            fields["activation"] = rng.choice(ACTIVATIONS)
        return {"type": layer_type, **fields}

    def draw_norm(self):
        has_positions = prod(self.shape[1:]) > 3
        layer_type = self.rng.choice(["batch_norm", "layer_norm"] + ["group_norm", "instance_norm"] * has_positions)
        if layer_type == "layer_norm" and self.shape[0] < 4:
            layer_type = "batch_norm"
        fields = {"groups": self.draw_group_count()} if layer_type == "group_norm" else {}
        if self.style != "torch" and self.has_chance(0.3):
            fields[self.rng.choice(["scale", "center"])] = False
        # A large epsilon keeps a constant patch from magnifying rounding errors.
        return {"type": layer_type, "affine": self.has_chance(0.7), "eps": 0.01, **fields}

    def draw_upsample(self):
        rng, is_2d = self.rng, len(self.shape) == 3
        if self.style == "keras":
            scale = self.draw_per_axis(1, 3)
            return {"type": "upsample", "scale": scale, "mode": rng.choice(["nearest"] + ["linear"] * is_2d)}
        mode = rng.choice(["nearest", "nearest", "nearest_exact", "linear"] + ["cubic"] * is_2d)
        if self.has_chance(0.6):
            target = {"scale": rng.choice([2, 3, 1.5, 0.5, 2.5])}
        else:
            target = {"size": self.draw_per_axis(2, 12)}
        align_corners = mode in ("linear", "cubic") and self.has_chance(0.4)
        return {"type": "upsample", **target, "mode": mode, "align_corners": align_corners}

    def draw_merge(self):
        layer_types = ["add", "concat"] if self.is_linear else ["add", "mul", "concat", "sub", "average", "maximum"]
        layer_type = self.rng.choice(layer_types)
        first_axis = int(layer_type == "concat")
        shapes = self.shapes_by_name.items()
        sources = [name for name, shape in shapes if shape[first_axis:] == self.shape[first_axis:]]
        if layer_type in ("add", "mul") and self.style != "keras" and prod(self.shape[1:]) == 1:
            sources += [
                name for name, shape in shapes if shape[0] == self.shape[0] and len(self.shape) in (1, len(shape))
            ]
        return {"type": layer_type, "from": [self.rng.choice(sources), "prev"]}

    def draw_element_order(self, can_be_last):
        return "channels_last" if can_be_last and self.has_chance(0.5) else "channels_first"

    def draw_simple_layer(self, category):
        """Return a layer of a `category` that has no window and no second input."""
        rng, channels, is_any = self.rng, self.shape[0], self.style == "any"
        reduction = rng.choice(["avg"] if self.is_linear else ["avg", "max"])
        match category:
            case "prelu":
                return {"slopes": rng.choice([1, "channels"] + ["all"] * (self.style != "torch"))}
            case "global_pool":
                return {"type": f"global_{reduction}_pool", "keep_dims": self.has_chance(0.5)}
            case "adaptive_pool":
                return {"type": f"adaptive_{reduction}_pool", "size": self.draw_per_axis(1, 7)}
            case "pad":
                modes = ["zeros"] + ["reflect", "replicate", "circular"] * (self.style != "keras")
                return {"padding": self.draw_side_pairs(2), "mode": rng.choice(modes)}
            case "crop":
                return {"cropping": self.draw_side_pairs(1)}
            case "dense":
                return {"units": rng.randint(1, 6), "bias": self.has_chance(0.7), "per_position": len(self.shape) > 1}
            case "flatten":
                return {"order": "channels_last" if self.style == "keras" else self.draw_element_order(is_any)}
            case "reshape":
                return {"shape": [-1, *self.shape[1:-1], channels], "order": self.draw_element_order(is_any)}
            case "shuffle":
                layers = [{"type": "channel_shuffle", "groups": self.draw_group_count()}]
                if is_any or len(self.shape) == 3:
                    layers += [{"type": "pixel_shuffle", "factor": 2}, {"type": "pixel_unshuffle", "factor": 2}]
                return rng.choice(layers)
            case "lrn":
                return {"size": rng.randint(1, 5), "alpha": 0.5}
            case "slice":
                return {"start": rng.randrange(channels)}
            case "subsample":
                return {"kernel": self.draw_per_axis(1, 3)}
            case "connections":
                connections = [rng.sample(range(channels), rng.randint(1, min(channels, 3))) for _ in range(3)]
                return {"type": "conv", "filters": 3, "kernel": 2, "connections": connections}
            case "simple":
                layers = [{"type": name} for name in ("scale", "bias", "standardize", "identity", "dropout")]
                layers.append({"type": "idle", "count": 5, "buffers": 2})
                layers.append({"type": "rescale", "scale": [0.5 + index for index in range(channels)], "offset": 1})
                return rng.choice(layers)
            case "like":
                return {"type": rng.choice(["pad", "crop", "upsample"]), "like": rng.choice(list(self.shapes_by_name))}
        return {"type": rng.choice(ACTIVATIONS)}

    def draw_layer(self):
        categories = STYLES[self.style]
        if len(self.shape) == 1:
            categories = ["dense", "merge"] if self.is_linear else ["dense", "activation", "norm", "merge"]
        category = self.rng.choice(categories)
        # Keras has no 3-D depthwise or separable convolution.
        if "conv" in category and not (self.style == "keras" and len(self.shape) == 4 and category.endswith("_conv")):
            return self.draw_convolution(category)
        if category in ("max_pool", "avg_pool"):
            return {"type": category, **self.draw_window(category)}
        if draw := {"norm": self.draw_norm, "upsample": self.draw_upsample, "merge": self.draw_merge}.get(category):
            return draw()
        owners = [
            layer for layer in self.spec["layers"] if layer["type"] in ("conv", "batch_norm") and "share" not in layer
        ]
        if category == "shared" and owners:
            return owners[-1] | {"share": owners[-1]["name"]}
        return {"type": category, **self.draw_simple_layer(category)}

    def generate_spec(self, may_fail):
        layers = self.spec["layers"]
        max_elements = 600 if self.is_linear else 20_000
        for _ in range(self.rng.randint(2, 9)):
            layers.append(self.draw_layer() | {"name": f"l{len(layers) + 1}"})
            row = infer_network(load_spec(self.spec))[0][-1]
            if row and prod(row.output) < max_elements:
                self.shape = self.shapes_by_name[row.name] = row.output
            elif may_fail and not row:
                break
            else:
                layers.pop()
        if not layers:
            layers.append({"type": "identity" if self.is_linear else "relu", "name": "l1"})
        return self.spec


def generate_random_spec(seed, style="any", may_fail=False):
    """Return a spec as a dict. With `may_fail`, its last layer is sometimes invalid."""
    return SpecGenerator(seed, style).generate_spec(may_fail)
