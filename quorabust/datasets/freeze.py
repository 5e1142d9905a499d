"""Freeze: part a model's rows into four roles that share no question, now or ever."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from pydantic import BaseModel

from quorabust.core.arrays import Floats, Ints
from quorabust.core.digests import Digest
from quorabust.core.errors import Refused
from quorabust.core.roles import (
    HELD_OUT,
    HOLDOUT,
    JUDGES_TRAFFIC,
    MIN_COMPONENTS,
    NO_ROLE,
    ROLES,
    SUCCESSOR,
    TRAIN,
    RoleName,
)
from quorabust.core.settings import RoleSettings
from quorabust.data.graph import QuestionGraph
from quorabust.data.tables import content_hash
from quorabust.datasets.assignment import assign_roles
from quorabust.datasets.judgements import Policies, latest_judgements, mark, with_outcome
from quorabust.datasets.ledger import Ledger
from quorabust.datasets.pins import PINS
from quorabust.kinds.kind import Kind

# Delivered labels are few, so they go where a refit can use them. Of those that a scorer may learn
# from, some tune it, so that it can be seen to have learnt.
_REFIT_SHARES = np.array([0.0, 0.25, 0.40, 0.35, 0.0])
_LEARNING_SHARES = np.array([0.8, 0.2, 0.0, 0.0, 0.0])
# A component's rows are right or wrong together, so one that fills more than the first share of
# a held-out role makes its figures jumpy. Such components train, as long as that takes at most
# a tenth of all rows out of the draw. Past the second share they train in any case.
_LARGE_COMPONENT, _GIANT_COMPONENT = 0.005, 0.2


class RoleSummary(BaseModel, frozen=True):
    hash: Digest
    rows: int
    fraction: float
    positives: int
    negatives: int
    components: int


class Leftovers(BaseModel, frozen=True):
    """Rows that are in no role, and rows that are in one with a caveat."""

    joins_two_roles: int
    held_out_under_old_policy: int
    successor_rows: int
    trains_under_old_policy: int
    given_rows_sharing_a_training_question: int
    may_only_train_but_held_out: int
    delivered_rows_that_train: int
    pinned_rows_that_keep_an_earlier_role: int


@dataclass(frozen=True)
class Frozen:
    roles: dict[RoleName, pl.DataFrame]
    summaries: dict[RoleName, RoleSummary]
    unused: pl.DataFrame
    leftovers: Leftovers
    ledger: Ledger
    holdout_retired: bool


@dataclass(frozen=True)
class Freezer:
    """One freeze. `number` counts a model's freezes from 1."""

    kind: Kind
    policies: Policies
    settings: RoleSettings
    seed: int
    ledger: Ledger
    number: int = 1
    holdout_spent: bool = False

    def freeze(
        self, source: pl.DataFrame, given: pl.DataFrame | None = None, flag: str | None = None
    ) -> Frozen:
        """`given` holds the delivered labels, each with its `policy`, `batch`, `given` and `use`.

        Its `use` is to "judge" scorers, to "learn" from, or only to "train".
        """
        source = with_outcome(mark(source, self.policies, flag, self.ledger.rows), self.policies)
        source = latest_judgements(source.with_columns(batch=pl.lit(0, pl.Int32)))
        rows = source.with_columns(
            new=pl.col("arrived").is_null(),
            arrived=pl.col("arrived").fill_null(self.number),
            given=pl.lit(None, pl.Int64),
            use=pl.lit(None, pl.String),
        )
        if given is not None:
            # A row that was delivered first stays a delivered row, wherever else it turns up.
            rows = rows.filter(~(pl.col("new") & pl.col("row").is_in(given["row"].implode())))
            unseen = ~pl.col("row").is_in(self.ledger.rows["row"].implode())
            given = given.with_columns(
                new=unseen, arrived=pl.lit(0, pl.Int32), pin=pl.lit(None, pl.String)
            )
            rows = pl.concat([rows, with_outcome(given, self.policies).select(rows.columns)])

        # Superseded labels stay in the graph until roles are set, since their ids may link texts.
        graph = QuestionGraph.of(rows)
        question_roles, role = self._assign(rows, graph)
        ledger = self.ledger.extended(graph.questions, question_roles, rows)
        gathered = ((role == SUCCESSOR) & rows["current"].to_numpy()).sum()
        retire = bool(gathered >= self.settings.successor_rows)
        if retire:
            ledger = ledger.with_holdout_retired()
            settled = ledger.roles_of(graph.questions)
            nothing_new, rng = np.zeros((2, len(rows))), np.random.default_rng(0)
            role = assign_roles(graph, settled, nothing_new, _REFIT_SHARES, 0, rng)[1]

        degrees = graph.degrees()
        linked = (degrees[graph.left] > 1) & (degrees[graph.right] > 1)
        rows = rows.with_columns(
            role=pl.Series(role), group=pl.Series(graph.row_components()), linked=pl.Series(linked)
        )
        frozen = self._parted(latest_judgements(_with_weights(rows)), ledger, retire)
        if self.number == 1 and not rows["pin"].count():
            self._refuse_if_lopsided(rows, frozen)
        return frozen

    def _assign(self, rows: pl.DataFrame, graph: QuestionGraph) -> tuple[Ints, Ints]:
        known = self.ledger.roles_of(graph.questions)
        rng = np.random.default_rng([self.seed, self.number])
        shares = np.array([0, *(getattr(self.settings, name) for name in HELD_OUT), 0])

        def deal_first(some: pl.DataFrame, their_shares: Floats) -> None:
            part = QuestionGraph.of(some)
            at = graph.questions.searchsorted(part.questions)
            known[at] = self._deal(some, part, known[at], their_shares, len(rows), rng)[0]

        for pin, pin_shares in PINS.items():
            if len(pinned := rows.filter(pin=pin)):
                deal_first(pinned, pin_shares)
                shares[pin_shares > 0] = 0
        by_use = {"train": PINS["train"], "learn": _LEARNING_SHARES, "judge": _REFIT_SHARES}
        for use, use_shares in by_use.items():
            if len(delivered := rows.filter("new", use=use)):
                deal_first(delivered, use_shares)
        shares[TRAIN] = 1 - shares.sum()
        components = graph.row_components()
        usual = np.quantile(np.bincount(components)[components], 0.9)
        large, giant = (
            self._share_of_role(s, len(rows)) for s in (_LARGE_COMPONENT, _GIANT_COMPONENT)
        )
        largest = (
            min(giant, max(large, float(usual))) if self.kind.unit.large_components_train else giant
        )
        if self.holdout_spent and self._holdout_can_judge(rows):
            shares[[HOLDOUT, SUCCESSOR]] = shares[[SUCCESSOR, HOLDOUT]]
        # Delivered rows are no part of the sources' shares.
        rows = rows.with_columns(pl.col("new") & pl.col("given").is_null())
        return self._deal(rows, graph, known, shares, largest, rng)

    def _deal(
        self,
        rows: pl.DataFrame,
        graph: QuestionGraph,
        known: Ints,
        shares: Floats,
        largest: float,
        rng: np.random.Generator,
    ) -> tuple[Ints, Ints]:
        counted, positive = (rows["new"] & rows["current"]).to_numpy(), rows["positive"].to_numpy()
        new_labels: Floats = np.array([counted & ~positive, counted & positive], dtype=np.float64)
        strata = self.kind.label_type.strata(rows)
        return assign_roles(graph, known, new_labels, shares, largest, rng, strata)

    def _share_of_role(self, share: float, rows: int) -> float:
        smallest_share = min(getattr(self.settings, name) for name in HELD_OUT)
        return float(max(10, share * smallest_share * rows))

    def _holdout_can_judge(self, rows: pl.DataFrame) -> bool:
        """The budget never blocks: a spent holdout that is short of labels is still filled."""
        usable = rows.filter("current")
        held = usable["positive"].filter(self.ledger.roles_of(usable["left"].to_numpy()) == HOLDOUT)
        classes = self.kind.label_type.classes(int(held.sum()), int((~held).sum()))
        return min(classes.values()) >= 3 * MIN_COMPONENTS

    def _parted(self, rows: pl.DataFrame, ledger: Ledger, retired: bool) -> Frozen:
        role, current = pl.col("role"), pl.col("current")
        sourced = pl.col("row").is_in(ledger.rows.filter(pl.col("arrived") > 0)["row"].implode())
        # Traffic repeats training questions, so such labels judge too, from outside the roles.
        judges = (pl.col("use") == "judge") & current & ~((role == TRAIN) & sourced)
        rows = rows.with_columns(
            reason=pl.when(judges & role.is_in([TRAIN, NO_ROLE, SUCCESSOR]))
            .then(pl.lit(JUDGES_TRAFFIC))
            .when((pl.col("use") == "train") & (role != TRAIN))
            .then(pl.lit("may_only_train"))
            .when(role == NO_ROLE)
            .then(pl.lit("joins_two_roles"))
            .when(role == SUCCESSOR)
            .then(pl.lit("successor"))
            .when((role != TRAIN) & ~current)
            .then(pl.lit("old_policy")),
            grade=self.kind.label_type.grade,
        )
        others = [*self.kind.ids, "positive", "grade", "current", "given", "left", "right", "row"]
        columns = list(dict.fromkeys(_content(self.kind) + others))
        used, unused = rows.filter(pl.col("reason").is_null()), rows.drop_nulls("reason")
        # Groups are numbered within the role, so that rows elsewhere can't alter its folds.
        group = (pl.col("row").min().over("group").rank("dense") - 1).cast(pl.Int64)
        roles = {
            name: used.filter(role == code).select(*columns, group=group)
            for code, name in enumerate(ROLES)
        }
        summaries = {
            name: role_summary(table, self.kind, len(used)) for name, table in roles.items()
        }
        given = rows.filter(use="judge")
        as_pinned = pl.any_horizontal(
            (pl.col("pin") == pin) & role.is_in(shares.nonzero()[0].tolist())
            for pin, shares in PINS.items()
        )
        leftovers = Leftovers(
            pinned_rows_that_keep_an_earlier_role=len(rows.drop_nulls("pin").filter(~as_pinned)),
            joins_two_roles=int((unused["reason"] == "joins_two_roles").sum()),
            held_out_under_old_policy=int((unused["reason"] == "old_policy").sum()),
            may_only_train_but_held_out=int((unused["reason"] == "may_only_train").sum()),
            delivered_rows_that_train=roles["train"]["given"].count(),
            successor_rows=int((unused["reason"] == "successor").sum()),
            trains_under_old_policy=int((~roles["train"]["current"]).sum()),
            given_rows_sharing_a_training_question=int(ledger.touch_training(given).sum()),
        )
        return Frozen(
            roles, summaries, unused.select(*columns, "reason"), leftovers, ledger, retired
        )

    def _refuse_if_lopsided(self, rows: pl.DataFrame, frozen: Frozen) -> None:
        largest = rows.filter(pl.col("group") == pl.col("group").mode().min())
        if len(largest) <= self._share_of_role(_GIANT_COMPONENT, len(rows)):
            return
        for name in HELD_OUT:
            have = frozen.summaries[name].rows
            target = getattr(self.settings, name) * rows["current"].sum()
            if have < target / 2:
                texts = pl.concat([largest[column] for column in self.kind.texts]).alias("text")
                hubs = texts.value_counts().sort("count", "text", descending=True).head(3)
                named = "; ".join(f"{text[:80]!r} ({count:,} rows)" for text, count in hubs.rows())
                raise Refused(
                    f"These rows can't be split without sharing questions: {name} would get "
                    f"{have:,} of its {target:,.0f} rows. The largest component has "
                    f"{len(largest):,} rows ({len(largest) / len(rows):.0%}). Its best-connected "
                    f"questions are {named}. Remove such hubs, or add unrelated rows."
                )


def _content(kind: Kind) -> list[str]:
    return [*kind.inputs, "segment", *kind.targets, "weight"]


def role_summary(rows: pl.DataFrame, kind: Kind, all_rows: int) -> RoleSummary:
    return RoleSummary(
        hash=content_hash(rows.select(*_content(kind), "group")),
        rows=len(rows),
        fraction=len(rows) / max(all_rows, 1),
        positives=int(rows["positive"].sum()),
        negatives=int((~rows["positive"]).sum()),
        components=rows["group"].n_unique(),
    )


def _with_weights(rows: pl.DataFrame) -> pl.DataFrame:
    """Weight the held-out roles to make up for rows that would have joined two roles.

    Those are mostly duplicates between well-known questions. So each role is weighted to the
    whole source's shares of label and linkedness. A row judged again keeps its weight.
    """
    source = rows.filter((pl.col("batch") == 0) & pl.col("policy").is_not_null())
    if not (source["role"] == NO_ROLE).any():
        return rows.with_columns(weight=pl.lit(1.0))
    stratum = ("positive", "linked")
    overall = pl.len().over(stratum) / pl.len()
    within = pl.len().over("role", *stratum) / pl.len().over("role")
    weights = source.select("row", "role", weight=(overall / within).clip(0.2, 5.0))
    weights = weights.filter(pl.col("role") > TRAIN).drop("role")
    joined = rows.join(weights, on="row", how="left", maintain_order="left")
    return joined.with_columns(pl.col("weight").fill_null(1.0))
