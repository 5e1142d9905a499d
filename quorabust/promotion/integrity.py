"""The gates that no one can waive."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from quorabust.core.arrays import Floats
from quorabust.core.digests import Digest
from quorabust.core.errors import IntegrityError
from quorabust.core.verdicts import Verdict
from quorabust.store import Artifacts
from quorabust.versions.manifest import version_artifacts
from quorabust.versions.predictor import Predictor

PROBE_ROWS = 200


def binding_current(why_stale: str) -> Verdict:
    sentence = why_stale or "Calibrated for this scorer, today's query mix and label policy."
    return Verdict("binding_current", not why_stale, float(bool(why_stale)), 0, sentence)


def roles_disjoint(
    roles: Mapping[str, Sequence[pl.DataFrame]], traffic: pl.DataFrame | None = None
) -> Verdict:
    """`roles` has, for each role, every table that this version or its holdout used as that.

    Labelled `traffic` may repeat a training question, as traffic does, but no training row.
    """
    trained = pl.concat(roles["train"])
    if traffic is not None and (count := len(traffic.join(trained, on="row", how="semi"))):
        return Verdict(
            "roles_disjoint", False, count, 0, f"{count:,} judging rows were trained on."
        )
    questions = [
        pl.concat([table[side] for table in tables for side in ("left", "right")]).unique()
        for tables in roles.values()
    ]
    together = pl.concat(questions)
    shared = len(together) - together.n_unique()
    return Verdict.at_most("roles_disjoint", shared, 0, "{value:,} questions are in two roles.")


def artifacts_intact(store: Artifacts, version: Digest) -> Verdict:
    try:
        count = len(version_artifacts(store, version))
    except IntegrityError as error:
        return Verdict("artifacts_intact", False, 1, 0, error.message)
    return Verdict("artifacts_intact", True, 0, 0, f"All {count} artifacts match their hashes.")


def reproducible(
    reloaded: Predictor, probe: pl.DataFrame, holdout: pl.DataFrame, evaluated: Floats
) -> Verdict:
    """A fresh load must score as the scorer did before it was saved, and as it was evaluated."""
    # Whole groups, since a ranked row's probability depends on the rest of its query.
    groups = holdout["group"].to_numpy()
    some = np.flatnonzero(groups % max(1, len(holdout) // PROBE_ROWS) == 0)[::-1]
    differences = np.concatenate(
        [
            reloaded.score(probe).raw - probe["score"].to_numpy(),
            reloaded.score(holdout[some]).probs - evaluated[some],
        ]
    )
    sentence = "Reloaded, and in another batch, its scores move by at most {value:.1e}."
    return Verdict.at_most("reproducible", float(np.abs(differences).max()), 1e-6, sentence)
