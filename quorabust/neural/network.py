"""A tokenizer and an ONNX graph, run so that no input's result depends on its batch."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from quorabust.core.arrays import Array
from quorabust.core.chunks import in_parallel
from quorabust.core.errors import InputError, needing
from quorabust.neural.pretrained import LINEAGE_FILE, Pretrained

if TYPE_CHECKING:
    import onnxruntime
    from tokenizers import Encoding, Tokenizer

Inputs: TypeAlias = Sequence[str] | Sequence[tuple[str, str]]
# About what keeps a layer's activations in one core's own cache.
_BATCH_TOKENS = 256
_TOKENISED_AT_ONCE = 10_000


def require_runtime(purpose: str) -> None:
    with needing("semantic", purpose):
        import onnxruntime  # noqa: F401
        import tokenizers  # noqa: F401


def read_tokenizer(folder: Path, max_tokens: int) -> "Tokenizer":
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    return tokenizer


@dataclass(frozen=True)
class Network:
    graph: bytes
    tokenizer: "Tokenizer"
    lineage: Pretrained

    @cached_property
    def _session(self) -> "onnxruntime.InferenceSession":
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # each core gets batches of its own
        options.log_severity_level = 4
        options.enable_mem_pattern = False  # it would keep a plan for every shape that it meets
        try:
            return onnxruntime.InferenceSession(self.graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # the runtime's errors share no narrower class
            raise InputError(f"Model {self.lineage.name} can't be run: {error}") from None

    def run(self, inputs: Inputs, reduce: Callable[[Array], Array]) -> Array:
        """The graph's first output for each of one or more inputs, reduced a batch at a time."""
        starts = range(0, len(inputs), _TOKENISED_AT_ONCE)
        parts = (list(inputs[start : start + _TOKENISED_AT_ONCE]) for start in starts)
        return np.concatenate(
            [self._run(self.tokenizer.encode_batch_fast(part), reduce) for part in parts]
        )

    def _run(self, encodings: list["Encoding"], reduce: Callable[[Array], Array]) -> Array:
        session = self._session
        wanted, output = [each.name for each in session.get_inputs()], session.get_outputs()[0].name

        def work(batch: list[int]) -> Array:
            ids = np.array([encodings[k].ids for k in batch], dtype=np.int64)
            feed = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.array([encodings[k].type_ids for k in batch], dtype=np.int64),
            }
            return reduce(session.run([output], {name: feed[name] for name in wanted})[0])

        batches = _equally_long(encodings)
        results = np.concatenate(in_parallel(work, batches))
        ordered: Array = results[np.concatenate(batches).argsort()]
        return ordered

    def to_files(self) -> dict[str, bytes]:
        return {
            "graph.onnx": self.graph,
            "tokenizer.json": self.tokenizer.to_str().encode(),
            LINEAGE_FILE: self.lineage.model_dump_json().encode(),
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "Network":
        require_runtime("This version")
        from tokenizers import Tokenizer

        return cls(
            files["graph.onnx"],
            Tokenizer.from_buffer(files["tokenizer.json"]),
            Pretrained.model_validate_json(files[LINEAGE_FILE]),
        )


def _equally_long(encodings: list["Encoding"]) -> list[list[int]]:
    """Batches that need no padding, which would cost time and change the order of sums."""
    by_length = defaultdict(list)
    for number, encoding in enumerate(encodings):
        by_length[len(encoding)].append(number)
    batches = []
    for length, members in by_length.items():
        size = max(1, _BATCH_TOKENS // length)
        batches += [members[start : start + size] for start in range(0, len(members), size)]
    return batches
