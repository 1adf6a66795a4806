"""One ONNX graph from raw values to a probability."""

import copy
import logging
import warnings

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from encoders.tabular import TableEncoder
from fieldwise.errors import InputError
from fieldwise.stats.statistics import Statistics
from training.export.preprocessing import DOMAINS, Preprocessing
from training.model.click_model import ClickModel

OPSET = 20


class _Serving(nn.Module):
    def __init__(self, model: ClickModel) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).cpu().eval()
        for module in self.model.modules():
            if isinstance(module, TableEncoder):
                module.freeze()

    def forward(self, inputs: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        logits, vectors = self.model.logits_and_vectors(inputs, ids)
        # ONNX Runtime's float32 sigmoid has an absolute error of 1e-7, which is coarse for rare clicks.
        return self.model.as_served(logits).double().sigmoid(), vectors


def build_graph(model: ClickModel, stats: Statistics) -> bytes:
    network, preprocessing = _export_network(model, stats), Preprocessing(stats)
    graph = network.graph
    nodes = [*preprocessing.nodes, *graph.node]
    outputs = [
        helper.make_tensor_value_info(name, kind, ["rows", width])
        for name, kind, width in (
            ("inputs", TensorProto.FLOAT, stats.width),
            ("ids", TensorProto.INT64, len(stats.categorical)),
        )
        if width
    ]
    for node in nodes:
        del node.metadata_props[:]  # stack traces, with the paths of the machine that exported
    probability = helper.make_tensor_value_info("probability", TensorProto.DOUBLE, ["rows"])
    embeddings = helper.make_tensor_value_info(
        "embeddings", TensorProto.FLOAT, ["rows", model.shape.fields, model.shape.dim]
    )
    whole = helper.make_graph(
        nodes,
        "fieldwise",
        preprocessing.inputs,
        [probability, *outputs, embeddings],
        [*preprocessing.constants, *graph.initializer],
    )
    versions = {"": OPSET} | DOMAINS
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(whole, opset_imports=opsets, ir_version=10, producer_name="fieldwise").SerializeToString()


def _export_network(model: ClickModel, stats: Statistics) -> onnx.ModelProto:
    example = (torch.zeros(3, stats.width), torch.zeros(3, len(stats.categorical), dtype=torch.int64))
    rows = {0: torch.export.Dim.DYNAMIC}
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            program = torch.onnx.export(
                _Serving(model).eval(),
                example,
                input_names=["inputs", "ids"],
                output_names=["probability", "embeddings"],
                dynamic_shapes=(rows, rows),
                opset_version=OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(
                f"The model cannot be exported to ONNX: {cause:.300}. An encoder or backbone of your own must use "
                "operations that `torch.onnx.export` supports, and must not branch on its input."
            ) from error
    assert program is not None
    return program.model_proto
