"""Exports a model's stages to ONNX. The graphs hold no weights: they point into the safetensors file."""

import contextlib
import io
import json
import logging
import warnings

import onnx
import torch
from onnx import TensorProto, helper

from spotting.inference import quantize
from spotting.models.folder import EIGHT_BIT, SEVEN_BIT, WEIGHTS, ModelFolder
from spotting.models.network import Stage, load_network

# AVX2 adds two products of a byte and a weight in 16 bits, which weights of 8 bits can overflow.
_LARGEST_WEIGHTS = {EIGHT_BIT: 127, SEVEN_BIT: 63}


def export_graphs(folder: ModelFolder, lender: ModelFolder | None = None) -> None:
    """With a `lender`, its graphs are taken and nothing is traced."""
    if lender is None:
        trace_graphs(folder)
    network, traced = load_network(folder), (lender or folder).graphs
    ranges = quantize.calibrate(network, folder.config) if network.stages() else {}
    for name, stage in network.stages().items():
        (folder.path / f"{name}.onnx").write_bytes(graph := traced[name].read_bytes())
        parts = tuple(f"{name}.{part}." for part in stage.eight_bit)
        own_ranges = {layer: span for layer, span in ranges.items() if f"{layer}.".startswith(parts)}
        for suffix, largest_weight in _LARGEST_WEIGHTS.items() if parts else ():
            rounded = onnx.load_from_string(graph)
            if suffix == SEVEN_BIT:
                quantize.linears_as_convolutions(rounded.graph, name, own_ranges)
            quantize.mark(rounded.graph, name, network, own_ranges, largest_weight)
            (folder.path / f"{name}{suffix}.onnx").write_bytes(rounded.SerializeToString())


def trace_graphs(folder: ModelFolder) -> None:
    """Each stage's graph at full precision."""
    network, stored = load_network(folder), folder.weights.read_bytes()
    for name, stage in network.stages().items():
        model = _trace(network.get_submodule(name), stage)
        _point_into_weights(model.graph, f"{name}.", stored)
        (folder.path / f"{name}.onnx").write_bytes(model.SerializeToString())


def can_lend_graphs(lender: ModelFolder, folder: ModelFolder) -> bool:
    """Whether it has graphs, and its file holds each weight in the same place."""
    first, second = (_header(one.weights.read_bytes()) for one in (lender, folder))
    return bool(lender.graphs) and first == second and lender.config.max_length == folder.config.max_length


def _header(stored: bytes) -> bytes:
    """A safetensors file up to its data: the header's length in 8 bytes, then the header."""
    return stored[: 8 + int.from_bytes(stored[:8], "little")]


def _trace(module: torch.nn.Module, stage: Stage) -> onnx.ModelProto:
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in stage.free_axes)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        # Optimising would fold weights into new tensors. The engine does that when it loads the graph.
        program = torch.onnx.export(module, stage.example, dynamic_shapes=shapes, optimize=False, opset_version=20)
    assert program is not None
    model = program.model_proto
    # The exporter's notes quote source paths, and outweigh the graph.
    del model.graph.value_info[:]
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        del part.metadata_props[:]
    return model


def _point_into_weights(graph: onnx.GraphProto, prefix: str, stored: bytes) -> None:
    data_start = len(_header(stored))
    header = json.loads(stored[8:data_start])
    casts = []
    for tensor in graph.initializer:
        if (entry := header.get(prefix + tensor.name)) is None:
            continue
        start, end = entry["data_offsets"]
        onnx.external_data_helper.set_external_data(tensor, WEIGHTS, data_start + start, end - start)
        tensor.ClearField("raw_data")
        if entry["dtype"] == "F16":
            casts.append(helper.make_node("Cast", [f"{tensor.name}.half"], [tensor.name], to=TensorProto.FLOAT))
            tensor.name, tensor.data_type = f"{tensor.name}.half", TensorProto.FLOAT16
    nodes = [*casts, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)
