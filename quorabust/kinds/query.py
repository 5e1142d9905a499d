"""What a caller asks, checked and put into rows as the reader would give them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from quorabust.core.errors import InputError
from quorabust.data import cells
from quorabust.data.features import FEATURES
from quorabust.kinds.kind import Kind


@dataclass(frozen=True)
class Query:
    """One caller's rows, as equally long lists. `texts` are in the order of the kind's."""

    texts: tuple[list[Any], ...]
    segments: list[str | None]
    threshold: float | None = None
    explain: bool = False
    optional_texts: Mapping[str, list[Any]] = field(default_factory=dict)
    features: Mapping[str, Any] | None = None
    external_version: str | None = None

    def sampled(self, kind: Kind, share: float, request: str) -> list[dict[str, Any]]:
        columns = {
            **{name: (self.features or {})[name] for name in kind.features or ()},
            **dict(zip(kind.texts, self.texts, strict=True)),
            **self.optional_texts,
            "segment": self.segments,
        }
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return kind.unit.sampled(rows, share, request)


def as_rows(queries: Sequence[Query], kind: Kind) -> pl.DataFrame:
    names = kind.texts
    for query in queries:
        _check(query, kind)
    # All sides go through the cleaning together, since each call has a fixed cost.
    sides = [text for k in range(len(names)) for query in queries for text in query.texts[k]]
    segments = [segment for query in queries for segment in query.segments]
    try:
        texts = _ids(sides) if kind.texts_are_ids else pl.Series(sides, dtype=pl.String)
        named = pl.Series(segments, dtype=pl.String)
    except (TypeError, UnicodeError):
        raise InputError(f"{', '.join(names)} and segments must hold text.") from None
    (texts, usable), count = cells.checked_text(texts), len(segments)
    if not usable.all():
        side, index = divmod((~usable).arg_true()[0], count)
        fault = cells.fault(names[side], texts[side * count + index])
        raise InputError(f"At index {index}, {fault}.")
    columns = {name: texts.slice(k * count, count) for k, name in enumerate(names)}
    rows = pl.DataFrame({**columns, "segment": cells.name(named)})
    if kind.texts_are_ids:
        (query,) = queries
        optional = (_ids(values).alias(name) for name, values in query.optional_texts.items())
        rows = kind.parse_texts(rows.with_columns(optional))
    if kind.features:
        rows = rows.with_columns(pl.concat(_features(query, kind) for query in queries))
    return rows


def _ids(values: Sequence[Any]) -> pl.Series:
    try:
        return pl.Series([None if v is None else str(v) for v in values], dtype=pl.String)
    except UnicodeError:
        raise InputError("An id or a query holds half of a surrogate pair.") from None


def _check(query: Query, kind: Kind) -> None:
    lists = dict(zip((*kind.texts, "segments"), (*query.texts, query.segments), strict=True))
    count = len(query.texts[0])
    for name, values in {**lists, **query.optional_texts}.items():
        if len(values) != count:
            raise InputError(f"{kind.texts[0]} has {count} values, and {name} has {len(values)}.")
    check_external_version(kind, query.external_version)


def check_external_version(kind: Kind, declared: str | None) -> None:
    if kind.external_version and declared not in (None, kind.external_version):
        raise InputError(
            f'These scores are from external version "{declared}", and this version '
            f'is calibrated for "{kind.external_version}".'
        )


def _features(query: Query, kind: Kind) -> pl.Series:
    """A ranked row may lack a value, as in training. Features that aren't read are ignored."""
    columns = []
    for name in kind.features or ():
        if query.features is None or name not in query.features:
            raise InputError(f"This version reads {name}, and features has no such list.")
        try:
            values = np.asarray(query.features[name], dtype=np.float64)
        except (TypeError, ValueError):
            raise InputError(f"Feature {name} must hold numbers.") from None
        if values.shape != (len(query.segments),):
            raise InputError(f"Feature {name} needs a list of {len(query.segments)} numbers.")
        if (
            bad := np.isinf(values) if kind.features_may_be_missing else ~np.isfinite(values)
        ).any():
            raise InputError(f"At index {bad.argmax()}, {name} is not a finite number.")
        columns.append(pl.Series(name, values, nan_to_null=True))
    return pl.DataFrame(columns).to_struct(FEATURES)
