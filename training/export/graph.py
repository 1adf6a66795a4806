"""One ONNX graph from raw values to a prediction: the preprocessing, and then the network as torch exports it."""

import copy
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from encoders.interface import encoders_in
from fieldwise.errors import InputError
from fieldwise.serving.bundle import EMBEDDINGS, PROBABILITY
from fieldwise.stats.statistics import Statistics
from training.export.preprocessing import BLOCK_DTYPES, DOMAINS, ROWS, Preprocessing
from training.model.click_model import ClickModel

OPSET = 20
IR_VERSION = 10
EXAMPLE_ROWS = 3  # the exporter would treat 0 or 1 rows as a fixed size
_EXPORTER_LOGGERS = ("torch.onnx", "onnxscript", "onnx_ir")


def build_graph(model: ClickModel, stats: Statistics) -> bytes:
    """Return the content of a bundle's `model.onnx`."""
    network = _export_network(model, stats).graph
    preprocessing = Preprocessing(stats)
    nodes = [*preprocessing.nodes, *network.node]
    for node in nodes:
        del node.metadata_props[:]  # stack traces, with the paths of the machine that exported

    outputs = [
        helper.make_tensor_value_info(PROBABILITY, TensorProto.DOUBLE, [ROWS]),
        *preprocessing.outputs,
        helper.make_tensor_value_info(EMBEDDINGS, TensorProto.FLOAT, [ROWS, model.shape.fields, model.shape.dim]),
    ]
    constants = [*preprocessing.constants, *network.initializer]
    graph = helper.make_graph(nodes, "fieldwise", preprocessing.inputs, outputs, constants)
    opsets = [helper.make_opsetid(domain, version) for domain, version in {"": OPSET, **DOMAINS}.items()]
    onnx_model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fieldwise")
    return onnx_model.SerializeToString()


class _ServedModel(nn.Module):
    """A frozen copy of a model, which takes its blocks by position and returns the graph's outputs."""

    def __init__(self, model: ClickModel, block_names: Sequence[str]) -> None:
        super().__init__()
        self.block_names = block_names
        self.model = copy.deepcopy(model).cpu().eval()
        for encoder in encoders_in(self.model):
            encoder.freeze()

    def forward(self, blocks: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        output = self.model(dict(zip(self.block_names, blocks, strict=True)))
        logit = self.model.head.as_served(output.logits[0])
        # The link runs in float64. ONNX Runtime's float32 sigmoid is off by up to 1e-7, which is much for rare clicks.
        return self.model.head.link(logit.double()), output.vectors


def _export_network(model: ClickModel, stats: Statistics) -> onnx.ModelProto:
    parts = stats.rules.parts
    block_names = [part.name for part in parts]
    examples = tuple(
        torch.zeros(EXAMPLE_ROWS, part.width, dtype=getattr(torch, BLOCK_DTYPES[part.dtype])) for part in parts
    )
    dynamic_rows = tuple({0: torch.export.Dim.DYNAMIC} for _ in parts)
    with _quiet_exporter(), torch.no_grad():
        try:
            program = torch.onnx.export(
                _ServedModel(model, block_names).eval(),
                (examples,),
                input_names=block_names,
                output_names=[PROBABILITY, EMBEDDINGS],
                dynamic_shapes=(dynamic_rows,),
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


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Silence the exporter's progress messages and warnings, and restore the loggers' levels afterwards."""
    loggers = [logging.getLogger(name) for name in _EXPORTER_LOGGERS]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
