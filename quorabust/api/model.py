"""`quorabust.Model`."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

from quorabust.api import watching
from quorabust.api.launching import launch
from quorabust.api.records import Records
from quorabust.core.errors import InputError
from quorabust.core.files import refuse_to_overwrite
from quorabust.core.settings import (
    DecisionSettings,
    KindName,
    Method,
    Objective,
    Settings,
    anchored,
    checked,
    load_settings,
)
from quorabust.registry import views
from quorabust.results.actions import Audit, Collected, Exported, Sheet, Watched, Written
from quorabust.results.statistics import FittedMap, Split, Threshold
from quorabust.results.versions import Difference

if TYPE_CHECKING:
    import pandas as pd

    from quorabust.api.inputs import Inputs, Sources
    from quorabust.data.frames import AnyFrame
    from quorabust.results.outcome import Outcome
    from quorabust.upkeep.verify import Verification
    from quorabust.versions.batch import BatchSummary
    from quorabust.versions.predictor import Predictor

Columns = Mapping[str, str | int] | None


class Model(Records):
    """A named model in a workspace, with every operation on it.

    Any setting is a keyword, such as `home="work"` or `approvals={"required": 2}`. Keywords beat
    the environment, which beats the `config` file. All three are read once, here.

    A source is a file, a glob, s3://bucket/key, sql:NAME, a pandas or Polars frame, or a list of
    those. `columns` maps our names to yours, as in `{"question1": "title"}`.
    """

    _held: "Predictor | None" = None

    def __init__(
        self, name: str | None = None, *, config: str | Path | None = None, **settings: Any
    ) -> None:
        self.settings = load_settings(config, name=name, **settings)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """With these settings alone: no environment, and no file."""
        model = cls.__new__(cls)
        model.settings = anchored(settings)
        return model

    def __repr__(self) -> str:
        return f"Model({self.settings.name!r}, home={str(self.settings.home)!r})"

    def _reading(self, columns: Columns, **flags: Any) -> Settings:
        return self.settings.changed(input={"columns": columns and dict(columns)}).changed(**flags)

    def audit(
        self,
        sources: "Sources" = (),
        *,
        kind: KindName | None = None,
        strict: bool | None = None,
        set_aside: str | Path | None = None,
        columns: Columns = None,
        pins: "Mapping[str, Sources] | None" = None,
        external_version: str | None = None,
    ) -> Audit:
        """Check labelled rows as `run` would, and record nothing."""
        from quorabust.api.scoring import audit

        inputs = _inputs(sources, pins)
        settings = self._reading(
            columns,
            kind=kind,
            audit={"strict": strict},
            input={"pins": inputs.pins},
            external={"version": external_version},
        )
        return audit(inputs, settings, kind is not None, _path(set_aside))

    def run(
        self,
        sources: "Sources" = (),
        *,
        kind: KindName | None = None,
        candidates: str | Sequence[str] | None = None,
        label_policy: str | None = None,
        seed: int | None = None,
        strict: bool | None = None,
        objective: Objective | None = None,
        columns: Columns = None,
        pins: "Mapping[str, Sources] | None" = None,
        external_version: str | None = None,
        by: str | None = None,
    ) -> "Outcome":
        """Ingest, audit, freeze, train, calibrate and evaluate; leave a version awaiting approval.

        `pins` gives a role its own sources, as in `{"final_holdout": test_frame}`.
        """
        inputs = _inputs(sources, pins)
        settings = self._reading(
            columns,
            kind=kind,
            candidates=[candidates] if isinstance(candidates, str) else candidates,
            seed=seed,
            audit={"strict": strict},
            decision={"objective": objective},
            input={"pins": inputs.pins},
            external={"version": external_version},
        )
        return launch(
            "retrain", settings, inputs, sources=inputs.names, label_policy=label_policy, by=by
        )

    def check(
        self,
        traffic: "Sources",
        *,
        label_policy: str | None = None,
        columns: Columns = None,
        by: str | None = None,
    ) -> "Outcome":
        """Hold the calibration against traffic, and against any labels on it. Refit if need be."""
        self._require_version(None)
        inputs, settings = _inputs(traffic), self._reading(columns)
        return launch(
            "check", settings, inputs, traffic=inputs.names, label_policy=label_policy, by=by
        )

    def recalibrate(
        self,
        version: int | None = None,
        *,
        labels: "Sources | None" = None,
        label_policy: str | None = None,
        objective: Objective | None = None,
        columns: Columns = None,
        by: str | None = None,
    ) -> "Outcome":
        """Refit the map and the threshold for today's mix and policy. The scorer stays."""
        if label_policy and labels is None:
            raise InputError(
                "--label-policy marks the rows of --labels. To change the policy itself:",
                self._step("set_label_policy", "policy"),
            )
        self._require_version(version)
        inputs = None if labels is None else _inputs(labels)
        return launch(
            "recalibrate",
            self._reading(columns, decision={"objective": objective}),
            inputs,
            version=version and int(version),
            labels=inputs and inputs.names,
            label_policy=label_policy,
            by=by,
        )

    def evaluate(self, version: int, *, by: str | None = None) -> "Outcome":
        """Evaluate a version anew, beside what is live now. Approvals start over."""
        self._require_version(version)
        return launch("evaluate", self.settings, None, version=int(version), by=by)

    def _require_version(self, number: int | None) -> None:
        with self._workspace.reading() as model:
            model.version(number)

    @overload
    def to_label(self, out: None = None) -> "pd.DataFrame": ...

    @overload
    def to_label(self, out: str | Path) -> Sheet: ...

    def to_label(self, out: str | Path | None = None) -> "pd.DataFrame | Sheet":
        """The rows of traffic to label next. Any number from the top is a fair sample."""
        from quorabust.api.exporting import rows_to_label
        from quorabust.data.features import flattened
        from quorabust.data.frames import to_pandas
        from quorabust.data.tables import write_csv

        rows = rows_to_label(self._workspace)
        if (path := _path(out)) is None:
            return to_pandas(flattened(rows))
        refuse_to_overwrite(path)
        write_csv(rows, path)
        message = f"Wrote {len(rows):,} rows to {out}. Fill in the empty column, from the top."
        return Sheet(
            out=path, rows=len(rows), next=self._step("recalibrate", "labels"), message=message
        )

    def load(self, version: int | None = None) -> "Predictor":
        """A version in memory; by default, the one that is live now."""
        from quorabust.versions.loading import from_registry

        self._held = predictor = from_registry(self.settings, version, self._held)
        return predictor

    @overload
    def predict(
        self,
        sources: "AnyFrame",
        out: None = None,
        *,
        version: int | None = None,
        threshold: float | None = None,
        bundle: str | Path | None = None,
        columns: Columns = None,
    ) -> "AnyFrame": ...

    @overload
    def predict(self, sources: "Sources", out: str | Path, **options: Any) -> "BatchSummary": ...

    def predict(  # type: ignore[misc]
        self,
        sources: "Sources",
        out: str | Path | None = None,
        *,
        version: int | None = None,
        threshold: float | None = None,
        bundle: str | Path | None = None,
        columns: Columns = None,
        progress: Callable[[int, int | None], object] | None = None,
    ) -> Any:
        """Score rows: their own columns, then the probability, the decision and any error.

        A frame comes back as a new one of its kind. With `out`, the rows go to that file, and
        `progress` is told of each batch's rows and of about how many there are in all.
        """
        from quorabust.api.scoring import predict
        from quorabust.versions.loading import from_bundle

        predictor = from_bundle(Path(bundle), version) if bundle else self.load(version)
        settings = self._reading(columns) if columns else self.settings
        return predict(
            predictor, sources, settings, None if out is None else str(out), threshold, progress
        )

    def diff(
        self, first: int, second: int, *, on: "Sources | None" = None, columns: Columns = None
    ) -> Difference:
        """What differs between two versions, and which of their decisions flip `on` traffic."""
        with self._workspace.reading() as model:
            view = views.difference(model, model.version(first), model.version(second))
        if on is not None:
            from quorabust.api.scoring import flips_on

            view["flips"] = flips_on(_inputs(on), self._reading(columns), first, second)
        return Difference(**view)

    def export(
        self, version: int, *, bundle: str | Path | None = None, roles: str | Path | None = None
    ) -> Exported:
        """Write a version as a bundle (by default NAME-VERSION.zip), or its roles as files."""
        from quorabust.api.exporting import export

        return export(self._workspace, version, _path(bundle), _path(roles))

    def report(self, version: int | None = None, *, out: str | Path | None = None) -> Written:
        """Write a self-contained HTML report and, for a version, a Markdown model card."""
        from quorabust.report.render import write_report

        files = write_report(self._workspace, version, _path(out))
        return Written(version=version, files=files, message="\n".join(f"Wrote {f}" for f in files))

    def verify(self) -> "Verification":
        """Check every artifact's hash, and every version's binding, for all models."""
        from quorabust.upkeep.verify import verify_workspace

        return verify_workspace(self._workspace)

    def watch(self) -> Watched:
        """Look once for a crashed or overdue run and a stale version, and send waiting alerts."""
        return watching.watch([self.settings], self.settings.name)

    def gc(
        self,
        *,
        older_than: timedelta = timedelta(hours=24),
        dry_run: bool = False,
        abandon_newer: bool = False,
    ) -> Collected:
        """Remove stored objects that nothing names, such as those of a killed run."""
        from quorabust.upkeep.collect import collect_garbage

        found = collect_garbage(self._workspace, older_than, dry_run, abandon_newer)
        count, size = len(found), sum(item.size for item in found)
        message = (
            f"{'Would remove' if dry_run else 'Removed'} {count:,} objects, {size / 1e6:.1f} MB."
        )
        return Collected(objects=count, bytes=size, dry_run=dry_run, message=message)

    def calibrate(
        self,
        scores: "Sources",
        method: Method = "auto",
        *,
        out: str | Path | None = None,
        columns: Columns = None,
    ) -> FittedMap:
        """Fit a map from anyone's scores to probabilities, and measure it on rows it didn't see."""
        from quorabust.api.statistics import calibrate

        settings = self._reading(columns, calibration={"method": method})
        return calibrate(_inputs(scores), settings, settings.calibration.method, _path(out))

    def threshold(
        self,
        scores: "Sources",
        *,
        thresholds: Sequence[float] | None = None,
        columns: Columns = None,
        **goal: Any,
    ) -> Threshold:
        """The best threshold on anyone's scores. `goal` takes the settings under `decision`."""
        from quorabust.api.statistics import threshold

        wanted = checked(DecisionSettings, goal)
        return threshold(_inputs(scores), self._reading(columns), wanted, thresholds)

    def freeze_protocol(
        self,
        sources: "Sources",
        out_dir: str | Path,
        *,
        audit_out: str | Path | None = None,
        split_out: str | Path | None = None,
        positive_at: float | None = None,
        columns: Columns = None,
    ) -> Split:
        """Split labelled pairs into four files that share no question, with no registry."""
        from quorabust.api.splitting import split

        paths = (Path(out_dir).expanduser(), _path(audit_out), _path(split_out))
        return split(_inputs(sources), self._reading(columns), *paths, positive_at)


def _inputs(sources: "Sources", pins: "Mapping[str, Sources] | None" = None) -> "Inputs":
    from quorabust.api.inputs import Inputs

    return Inputs.of(sources, pins)


def _path(name: str | Path | None) -> Path | None:
    return None if name is None else Path(name).expanduser()
