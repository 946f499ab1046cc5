"""Marks a graph's layers to run in 8 bits. The engine rounds the stored weights when it loads the graph."""

from collections import defaultdict

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor, nn

from spotting.inference.torch_engine import TorchEngine
from spotting.models import architecture
from spotting.models.config import ModelConfig
from spotting.models.network import Network
from spotting.options import Options
from spotting.synth.renderer import Renderer
from spotting.text.shapes import reads_shapes

_SCENES, _SCENE_SIZE = 24, (512, 384)
_CLIPPED_SHARE = 1e-5
_KERNEL = ".kernel"  # ends the name of a linear layer's weight, as a convolution takes it

type Ranges = dict[str, tuple[float, bool]]
"""For each layer by name: how large its input gets, and whether it is ever negative."""


def calibrate(network: Network, config: ModelConfig) -> Ranges:
    """Reads rendered scenes, so that export needs no data."""
    seen: dict[str, list[tuple[float, bool]]] = defaultdict(list)

    def watch(name: str, features: Tensor) -> None:
        sizes = features.abs().flatten()
        size = float(sizes.topk(1 + int(len(sizes) * _CLIPPED_SHARE)).values[-1])
        # A stem takes centred pixels, which 8 bits hold exactly.
        seen[name].append((127, True) if ".stem." in name else (size, bool(features.min() < 0)))

    hooks = [
        module.register_forward_pre_hook(lambda _, inputs, name=name: watch(name, inputs[0]))
        for name, module in network.named_modules()
        if isinstance(module, nn.Linear | nn.Conv2d)
    ]
    model, engine = architecture(config), TorchEngine(network)
    renderer = Renderer(every_script=reads_shapes(config.charset))
    for seed in range(_SCENES):
        model.predict(engine, renderer.render(np.random.default_rng(seed), *_SCENE_SIZE).image, Options())
    for hook in hooks:
        hook.remove()
    return {
        name: (max(float(np.quantile([size for size, _ in calls], 0.8)), 1e-3), any(signed for _, signed in calls))
        for name, calls in seen.items()
    }


def linears_as_convolutions(graph: onnx.GraphProto, stage: str, ranges: Ranges) -> None:
    """Each calibrated linear layer over (N, steps, channels) becomes a 1 x 1 convolution, in place.

    On AVX2, OpenVINO's 8-bit matrix product is slower than its single-precision one, and its convolution is faster.
    """
    transposed = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Transpose"}
    linears = {
        node.output[0]: (node.input[0], weight)
        for node in graph.node
        if node.op_type == "MatMul"
        and f"{stage}.{(weight := transposed.get(node.input[1], '')).removesuffix('.weight')}" in ranges
    }
    axes = {"row_axis": [1], "kernel_axes": [2, 3]}
    graph.initializer.extend(numpy_helper.from_array(np.array(axis), name) for name, axis in axes.items())
    nodes = []
    for node in graph.node:
        if node.op_type == "Add" and node.input[0] in linears:
            (steps, weight), bias, out = linears[node.input[0]], node.input[1], node.output[0]
            nodes += [
                helper.make_node("Unsqueeze", [steps, "row_axis"], [f"{out}.row"]),
                helper.make_node("Transpose", [f"{out}.row"], [f"{out}.map"], perm=[0, 3, 1, 2]),
                helper.make_node("Unsqueeze", [weight, "kernel_axes"], [f"{weight}{_KERNEL}"]),
                helper.make_node("Conv", [f"{out}.map", f"{weight}{_KERNEL}", bias], [f"{out}.result"]),
                helper.make_node("Transpose", [f"{out}.result"], [f"{out}.last"], perm=[0, 2, 3, 1]),
                helper.make_node("Squeeze", [f"{out}.last", "row_axis"], [out]),
            ]
        elif node.output[0] not in linears:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def mark(graph: onnx.GraphProto, stage: str, network: Network, ranges: Ranges, largest_weight: int) -> None:
    """Round the input and the weights of each calibrated layer, in place."""
    scales: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    # A linear layer is exported as a product with its transposed weight.
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Transpose"}
    for node in graph.node:
        weight = sources.get(node.input[1], node.input[1]) if node.op_type in ("Conv", "MatMul") else ""
        name = f"{stage}.{weight.removesuffix(_KERNEL).removesuffix('.weight')}"
        if name in ranges:
            size, signed = ranges[name]
            scales[node.input[0]] = (
                np.array(size / (127 if signed else 255)),
                np.array(0, np.int8 if signed else np.uint8),
            )
            largest = network.get_parameter(f"{name}.weight").detach().abs().flatten(1).amax(1).numpy()
            scales[weight] = np.maximum(largest, 1e-8) / largest_weight, np.zeros(len(largest), np.int8)
    nodes = []
    for node in graph.node:
        nodes.append(node)
        # Every reader of a value gets the rounded one, so that it stays in 8 bits along a shortcut too.
        if (value := node.output[0]) in scales:
            exact, rounded, scale, zero = (f"{value}.{part}" for part in ("exact", "rounded", "scale", "zero"))
            node.output[0] = exact
            graph.initializer.append(numpy_helper.from_array(scales[value][0].astype(np.float32), scale))
            graph.initializer.append(numpy_helper.from_array(scales[value][1], zero))
            nodes.append(helper.make_node("QuantizeLinear", [exact, scale, zero], [rounded], axis=0))
            nodes.append(helper.make_node("DequantizeLinear", [rounded, scale, zero], [value], axis=0))
    del graph.node[:]
    graph.node.extend(nodes)
