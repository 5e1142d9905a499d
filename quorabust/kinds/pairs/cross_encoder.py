"""A transformer that reads both questions at once, blended with the embedding candidate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from quorabust.core.arrays import Floats
from quorabust.core.logistic import logit
from quorabust.kinds.artifacts import part_of, within
from quorabust.kinds.blend import Blend
from quorabust.kinds.pairs.embedding import Embedding
from quorabust.kinds.scorer import Explanation, TrainingData
from quorabust.neural.network import Network
from quorabust.neural.pair_model import build_pair_model, pair_logits


@dataclass(frozen=True)
class CrossEncoder:
    embedding: Embedding
    network: Network
    blend: Blend

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        embedding, settings, tuning = data.parts["embedding"], data.settings, data.tuning
        assert isinstance(embedding, Embedding)
        pairs, labels = _in_order(data.train), data.train["positive"].to_numpy()
        network = build_pair_model(settings.cross_encoder, pairs, labels, settings.seed)
        # Both have learnt the training labels by heart, so only tuning can weigh them.
        logits = both_logits(network, tuning, embedding.score(tuning))
        return cls(embedding, network, Blend.fit(("embedding", "cross_encoder"), logits, tuning))

    def score(self, rows: pl.DataFrame) -> Floats:
        return self.blend(both_logits(self.network, rows, self.embedding.score(rows)))

    def explain(self, rows: pl.DataFrame) -> list[Explanation]:
        return self.blend.explain(both_logits(self.network, rows, self.embedding.score(rows)))

    def to_files(self) -> dict[str, bytes]:
        return {
            **within("embedding", self.embedding.to_files()),
            **within("network", self.network.to_files()),
            "blend.json": self.blend.model_dump_json().encode(),
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        return cls(
            Embedding.from_files(part_of(files, "embedding")),
            Network.from_files(part_of(files, "network")),
            Blend.model_validate_json(files["blend.json"]),
        )


def both_logits(network: Network, rows: pl.DataFrame, embedding_scores: Floats) -> Floats:
    return np.array([logit(embedding_scores), pair_logits(network, _in_order(rows))]).T


def _in_order(rows: pl.DataFrame) -> list[tuple[str, str]]:
    """The shorter first, so that swapping the questions changes nothing."""
    pairs = rows.select("question1", "question2").rows()
    return [(a, b) if (len(a), a) <= (len(b), b) else (b, a) for a, b in pairs]
