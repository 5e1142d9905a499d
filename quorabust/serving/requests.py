"""The body of a request, which has the inputs of the model's kind."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from quorabust.core.errors import InputError
from quorabust.data.cells import MAX_TEXT_CHARACTERS
from quorabust.data.columns import MAX_COLUMNS
from quorabust.kinds.kind import Kind
from quorabust.kinds.query import Query

MAX_ROWS, MAX_EXPLAINED_ROWS = 10_000, 256

_Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_CHARACTERS)]
_Name = Annotated[str, Field(max_length=200)]
_ROWS = Field(min_length=1, max_length=MAX_ROWS, fail_fast=True)
_Features = dict[_Name, Annotated[list[float | None], _ROWS]]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    segments: Annotated[list[_Name | None], _ROWS] | None = None
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    explain: bool = False
    features: Annotated[_Features, Field(max_length=MAX_COLUMNS)] | None = None
    external_version: _Name | None = None

    def as_query(self, kind: Kind, threshold: float | None, explain: bool) -> Query:
        """`threshold` and `explain` are from the query string."""
        if None not in (threshold, self.threshold) and threshold != self.threshold:
            raise InputError("The query string and the body give different thresholds.")
        texts = tuple(getattr(self, name) for name in kind.texts)
        explain = explain or self.explain
        if explain and len(texts[0]) > MAX_EXPLAINED_ROWS:
            raise InputError(f"At most {MAX_EXPLAINED_ROWS} rows can be explained at once.")
        return Query(
            texts,
            self.segments or [None] * len(texts[0]),
            self.threshold if threshold is None else threshold,
            explain,
            {name: values for name in kind.optional_texts if (values := getattr(self, name))},
            self.features,
            self.external_version,
        )


def body_class(kind: Kind) -> type[Body]:
    fields: dict[str, Any] = {
        **dict.fromkeys(kind.texts, Annotated[list[_Text], _ROWS]),
        **dict.fromkeys(kind.optional_texts, (Annotated[list[_Text | int], _ROWS] | None, None)),
    }
    if kind.texts_are_ids:
        fields |= dict.fromkeys(kind.texts, Annotated[list[_Text | int], _ROWS])
    about = "Equally long lists: row k has the kth value of each."
    return create_model("PredictRequest", __base__=Body, __doc__=about, **fields)
