"""From torch to ONNX, with a check that the two agree."""

import logging
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import onnxscript  # noqa: F401 (torch imports it late, where its absence would go unexplained)
import torch
import transformers
from tokenizers import Encoding, Tokenizer

from quorabust.core.errors import InputError, IntegrityError
from quorabust.neural.network import Inputs
from quorabust.neural.pretrained import Download

onnxruntime.disable_telemetry_events()

_NAMES = ("input_ids", "attention_mask", "token_type_ids")
_TOLERANCE = 1e-3
# Torch's seed, and its tracing, belong to the whole process.
TORCH_LOCK = threading.RLock()


def load_body(download: Download, with_head: bool) -> torch.nn.Module:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    auto = transformers.AutoModelForSequenceClassification if with_head else transformers.AutoModel
    head: dict[str, Any] = {"num_labels": 1} if with_head and not download.scores_pairs else {}
    try:
        body: torch.nn.Module = auto.from_pretrained(
            download.folder,
            dtype=torch.float32,
            attn_implementation="eager",
            use_safetensors=True,
            trust_remote_code=False,
            **head,
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Model {download.lineage.name} can't be loaded: {error}") from None
    return body.eval()


class Plain(torch.nn.Module):
    """A transformer's first output. Some have no use for token types."""

    def __init__(self, body: torch.nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        typed = {"token_type_ids": types} if token_types(self.body) > 1 else {}
        output: torch.Tensor = self.body(input_ids=ids, attention_mask=mask, **typed)[0]
        return output


def token_types(body: torch.nn.Module) -> int:
    return int(getattr(body.config, "type_vocab_size", 0))


def encoder_module(download: Download) -> torch.nn.Module:
    return Plain(load_body(download, with_head=False))


def padded(encodings: Sequence[Encoding]) -> tuple[torch.Tensor, ...]:
    """Ids, mask and token types."""
    tokens = np.zeros((len(encodings), 3, max(map(len, encodings))), dtype=np.int64)
    for row, encoding in zip(tokens, encodings, strict=True):
        row[:, : len(encoding)] = encoding.ids, encoding.attention_mask, encoding.type_ids
    return tuple(part.contiguous() for part in torch.from_numpy(tokens).unbind(1))


def checked_graph(module: torch.nn.Module, tokenizer: Tokenizer, examples: Inputs) -> bytes:
    """Traced on a padded batch, and checked on each example alone, which has another shape."""
    encodings = tokenizer.encode_batch_fast(list(examples))
    graph = _traced(module.eval(), padded([encodings[0], encodings[-1]]))
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    wanted = {each.name for each in session.get_inputs()}
    for encoding in encodings:
        tensors = padded([encoding])
        feed = {name: t.numpy() for name, t in zip(_NAMES, tensors, strict=True) if name in wanted}
        with torch.no_grad():
            gap = np.abs(session.run(None, feed)[0] - module(*tensors).numpy()).max()
        if not gap <= _TOLERANCE:
            raise IntegrityError(f"The ONNX graph differs from the torch model by {gap:.2g}.")
    return graph


def _traced(module: torch.nn.Module, batch: tuple[torch.Tensor, ...]) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    any_size = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    with TORCH_LOCK, warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            batch,
            input_names=_NAMES,
            dynamic_shapes=[any_size] * len(_NAMES),
            opset_version=20,
            verbose=False,
        )
    assert program is not None, "with no file named, the exporter returns its result"
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    # Stack traces and symbol names would put this machine's paths into the scorer's hash.
    parts: list[Any] = [model, graph, *graph.node, *graph.initializer, *graph.input, *graph.output]
    for part in parts:
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    return bytes(model.SerializeToString())
