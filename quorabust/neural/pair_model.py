"""A pair model as a graph: pretrained or fine-tuned, checked against its source, then in 8 bits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from quorabust.core.arrays import Array, Bools, Floats
from quorabust.core.errors import InputError, needing
from quorabust.core.settings import CrossEncoderSettings
from quorabust.neural.network import Network, read_tokenizer
from quorabust.neural.pretrained import fetch

_PARITY_PAIRS, _AGREEMENT_PAIRS = 16, 200
_LEAST_CORRELATION = 0.99


def pair_logits(network: Network, pairs: Sequence[tuple[str, str]]) -> Floats:
    def reduce(outputs: Array) -> Array:
        if outputs.ndim != 2 or outputs.shape[1] > 2:
            raise InputError(f"Model {network.lineage.name} must give one score a pair, or two.")
        return outputs[:, -1] - (outputs[:, 0] if outputs.shape[1] > 1 else 0)

    return network.run(pairs, reduce).astype(np.float64) if pairs else np.empty(0)


def build_pair_model(
    recipe: CrossEncoderSettings, pairs: Sequence[tuple[str, str]], labels: Bools, seed: int
) -> Network:
    from quorabust.neural.quantise import quantised

    download = fetch(recipe.model, to_train=recipe.epochs > 0)
    if not (recipe.epochs or download.scores_pairs):
        raise InputError(f"Model {recipe.model} doesn't score pairs; set cross_encoder.epochs.")
    tokenizer = read_tokenizer(download.folder, recipe.max_tokens)
    if download.is_graph:
        graph = download.weights.read_bytes()
    else:
        with needing("finetune", "Training or converting a cross-encoder"):
            from quorabust.neural import export, finetune
        module = (
            finetune.finetune(download, tokenizer, pairs, labels, recipe, seed)
            if recipe.epochs
            else export.Plain(export.load_body(download, with_head=True))
        )
        graph = export.checked_graph(module, tokenizer, pairs[:_PARITY_PAIRS])
    exact = Network(graph, tokenizer, download.lineage)
    quick = replace(exact, graph=quantised(graph))
    both = [pair_logits(network, pairs[:_AGREEMENT_PAIRS]) for network in (exact, quick)]
    return quick if np.corrcoef(both).min() >= _LEAST_CORRELATION else exact
