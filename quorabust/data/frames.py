"""pandas and Polars frames, read as their CSV would be, and handed back as they came."""

import sys
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar

import numpy as np
import polars as pl

from quorabust.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# The start of every frame's name as a source.
FRAME = "<frame"
Frame: TypeAlias = "pd.DataFrame | pl.DataFrame | pl.LazyFrame"
AnyFrame = TypeVar("AnyFrame", "pd.DataFrame", pl.DataFrame, pl.LazyFrame)


def is_frame(value: object) -> TypeGuard[Frame]:
    pandas = sys.modules.get("pandas")  # whoever holds such a frame has imported it
    return isinstance(value, pl.DataFrame | pl.LazyFrame) or bool(
        pandas and isinstance(value, pandas.DataFrame)
    )


def header_of(frame: "pd.DataFrame | pl.DataFrame") -> list[str]:
    """The named levels of an index count as columns, after the others."""
    if isinstance(frame, pl.DataFrame):
        return frame.columns
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return [str(name) for name in (*frame.columns, *levels)]


def columns_of(
    frame: "pd.DataFrame | pl.DataFrame", only: Collection[int] | None = None
) -> list[pl.Series]:
    """With `only`, the columns at any other position are left empty."""
    if isinstance(frame, pl.DataFrame):
        return [
            _texts(each.name, [None if v is None else str(v) for v in each])
            if each.dtype == pl.Object
            else each
            for each in frame
        ]
    columns, levels = [], {str(name): k for k, name in enumerate(frame.index.names)}
    for k, name in enumerate(header_of(frame)):
        if only is not None and k not in only:
            columns.append(pl.Series(name).clear(len(frame)))
            continue
        is_column = k < frame.shape[1]
        values: Any = frame.iloc[:, k] if is_column else frame.index.get_level_values(levels[name])
        if values.dtype.kind in "iuf" and isinstance(values.dtype, np.dtype):
            columns.append(pl.Series(name, values.to_numpy(), nan_to_null=True))
        else:
            texts = values.astype("string").to_numpy(object, na_value=None)
            columns.append(_texts(name, texts.tolist()))
    return columns


def _texts(name: str, values: list[str | None]) -> pl.Series:
    try:
        return pl.Series(name, values, pl.String)
    except UnicodeEncodeError as error:
        row = values.index(error.object) + 1
        raise InputError(f"{FRAME}>, row {row:,}: {name} holds half of a surrogate pair.") from None


def to_pandas(table: pl.DataFrame) -> "pd.DataFrame":
    """Polars' own conversion needs PyArrow. An empty column stays able to take any label."""
    import pandas as pd

    def converted(column: pl.Series) -> Any:
        has_gaps = column.dtype.is_integer() and column.has_nulls()
        return (
            pd.array(column.to_list(), dtype="Int64")
            if has_gaps
            else column.to_numpy(writable=True)
        )

    return pd.DataFrame({column.name: converted(column) for column in table})


def kept_names(names: Sequence[Any], added: Collection[str]) -> list[Any]:
    """An input's columns beside the `added` ones. Its labels stay, under another name."""
    kept = list(names)
    for k, name in enumerate(kept):
        if name in added:
            while name in kept or name in added:
                name = f"input_{name}"
            kept[k] = name
    return kept


def beside(frame: Any, added: pl.DataFrame) -> Any:
    """A new frame of the same library, with its index if it has one."""
    names = kept_names(list(frame.columns), added.columns)
    if isinstance(frame, pl.DataFrame):
        return pl.DataFrame([*map(pl.Series.alias, frame, names), *added])
    more = to_pandas(added)
    kept = frame if names == list(frame.columns) else frame.set_axis(names, axis="columns")
    return kept.assign(**{name: more[name].array for name in added.columns})
