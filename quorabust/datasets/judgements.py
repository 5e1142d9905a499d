"""Which policy each row was judged under, and so which labels count today."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from quorabust.core.digests import Digest
from quorabust.core.errors import InputError
from quorabust.core.label_policy import LabelPolicy, named
from quorabust.core.steps import Step


@dataclass(frozen=True)
class Policies:
    """`declared` is oldest first and ends with the current policy; `used` have had data frozen."""

    declared: Sequence[LabelPolicy]
    used: Sequence[LabelPolicy] = ()
    model: str = "default"

    @property
    def current(self) -> LabelPolicy:
        return self.declared[-1]

    def resolve(self, name: str) -> Digest:
        policy = named(self.declared, name)
        if policy is None:
            known = ", ".join(dict.fromkeys(policy.name for policy in self.declared))
            raise InputError(
                f'Rows are marked with label policy "{name}", but this model has only: {known}. '
                "Declare each policy in turn, today's last.",
                Step("set_label_policy", {"policy": name}, model=self.model),
            )
        return policy.digest

    def counts_today(self) -> pl.Expr:
        """A yes or no holds under its own policy alone; a grade, under any cut of its standard."""
        recut = [p.digest for p in self.declared if p.standard == self.current.standard]
        policy = pl.col("policy")
        counts = (policy == self.current.digest) | (pl.col("graded") & policy.is_in(recut))
        return counts.fill_null(False)

    def unmarked(self) -> pl.Expr:
        """An unmarked row is today's only if no other meaning has ever been in use."""
        one_policy = all(policy == self.current for policy in self.used)
        one_standard = all(policy.standard == self.current.standard for policy in self.used)
        sure = pl.lit(one_policy) | (pl.col("graded") & one_standard)
        return pl.when(sure).then(pl.lit(self.current.digest))


def mark(
    rows: pl.DataFrame, policies: Policies, flag: str | None, seen: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Add `policy`: from the row's own column, else from when it was `seen`, else from the flag."""
    stated = rows["label_policy"].drop_nulls().unique().sort()
    by_column = pl.col("label_policy").replace_strict(
        {name: policies.resolve(name) for name in stated}, default=None, return_dtype=pl.String
    )
    fresh = pl.lit(policies.resolve(flag)) if flag else policies.unmarked()
    if seen is None:
        return rows.with_columns(policy=pl.coalesce(by_column, fresh))
    names = {policy.digest: policy.name for policy in policies.declared}
    earlier = pl.col("policy")
    # A name may have had several cuts. A row that was seen under one of them stays under it.
    same_name = earlier.replace_strict(names, default=None) == pl.col("label_policy")
    return rows.join(seen, on="row", how="left", maintain_order="left").with_columns(
        policy=pl.when(pl.col("arrived").is_null())
        .then(pl.coalesce(by_column, fresh))
        .when(pl.col("label_policy").is_null() | same_name)
        .then(earlier)
        .otherwise(by_column)
    )


def with_outcome(rows: pl.DataFrame, policies: Policies) -> pl.DataFrame:
    """Add `positive`, by today's cut, and `current`: whether the label may be held out."""
    if rows["label"].dtype == pl.String:  # whether a named label is met depends on the scorer
        return rows.with_columns(positive=True, current=policies.counts_today())
    cut = policies.current.positive_at
    if cut is None and rows["graded"].any():
        raise InputError(
            "The rows have grades, and the label policy doesn't say which grades are positive.",
            Step(
                "set_label_policy",
                {"policy": policies.current.name},
                ("positive_at",),
                policies.model,
            ),
        )
    lowest = pl.when(pl.col("graded")).then(pl.lit(cut, pl.Float64)).otherwise(1.0)
    return rows.with_columns(positive=pl.col("label") >= lowest, current=policies.counts_today())


def latest_judgements(rows: pl.DataFrame) -> pl.DataFrame:
    """One label for each row: one that counts today if there is any, and then the last given."""
    ranked = rows.sort("row", "current", "batch", maintain_order=True)
    return ranked.filter(pl.col("row").is_last_distinct())
