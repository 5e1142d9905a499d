"""Commands that read the registry."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

from typer import Argument, Option

from quorabust.cli.app import ColumnFlags, Reply, VersionNumber, column_mapping
from quorabust.core.errors import InputError
from quorabust.core.settings import load_settings
from quorabust.presentation import (
    basis_text,
    comparison,
    gates_table,
    held_text,
    label_changes_text,
    metrics_table,
    next_step,
    paragraphs,
    table,
)
from quorabust.registry import views
from quorabust.registry.model_state import ModelState
from quorabust.registry.views import View
from quorabust.registry.workspace import Workspace


@contextmanager
def _model() -> Iterator[ModelState]:
    with Workspace(load_settings()).reading() as model:
        yield model


def _clock(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")


def _nothing_yet(**empty: object) -> Reply | None:
    workspace = Workspace(load_settings())
    if workspace.registry.exists:
        return None
    step = "quorabust run SOURCE"
    text = f"There is no registry at {workspace.registry.location} yet."
    return Reply({**empty, "next": step}, paragraphs(text, next_step(step)))


def status(
    check: Annotated[bool, Option("--check", help="Exit 3 if anything needs a person.")] = False,
) -> Reply:
    """What is live, waiting or stale, what it rests on, and the next command to type."""
    empty: View = {"stale": [], "waiting": [], "held": [], "basis": "assumed", "last_check": None}
    if reply := _nothing_yet(live=None, **empty):
        return replace(reply, exit_status=3 if check else 0)
    with _model() as model:
        view = views.status(model)
        policy = model.policy_change.policy.value if model.policy_change else None
    live, last = view["live"], view["last_run"]
    health = "STALE, and still serving" if view["stale"] else "calibration current"
    rows: list[Sequence[object]] = [
        ["model", view["model"]],
        ["live", f"version {live} ({health})" if live else "nothing"],
        *([["basis", basis_text(view)]] if live else []),
        ["last check", f"{_clock(view['last_check'])} UTC" if view["last_check"] else "never"],
        *(
            ["waiting", f"version {v['version']} ({'stale' if v['stale'] else v['state']})"]
            for v in view["waiting"]
        ),
        ["label policy", policy],
        ["query mix", view["query_mix"]],
        ["holdout", f"scorers judged: {view['holdout_uses']}"],
        ["last run", f"{last['state']}, {_clock(last['at'])} UTC" if last else None],
    ]
    trouble = last and last["state"] in ("failed", "refused", "needs_labels")
    notes = (view["why_stale"], f"Last run: {last['message']}" if trouble else None)
    text = paragraphs(table([], rows), *notes, held_text(view["held"]), next_step(view["next"]))
    return Reply(view, text, 3 if check and (trouble or view["next"]) else 0)


def list_versions() -> Reply:
    """Every version, with its state and holdout figures."""
    if reply := _nothing_yet(versions=[]):
        return reply
    with _model() as model:
        versions = views.listing(model)
    facts = ("version", "state", "stale", "candidate", "triggers")
    metrics = list(dict.fromkeys(name for v in versions for name in v["holdout"]))
    rows = (
        [*(v[fact] for fact in facts), *map(v["holdout"].get, metrics), _clock(v["at"])]
        for v in versions
    )
    return Reply({"versions": versions}, table([*facts, *metrics, "created (UTC)"], rows))


def show(version: VersionNumber) -> Reply:
    """A version's metrics, verdicts and lineage."""
    with _model() as model:
        view = views.details(model, model.version(version))
    roles, options = view["data"]["roles"], view["decision_policy"]["options"]
    facts = list(roles["train"])
    bins = [
        [
            f"{b['lower']:.1f} to {b['upper']:.1f}",
            round(b["weight"]),
            b["mean_probability"],
            b["positive_rate"],
        ]
        for b in view["evaluation"].get("reliability", [])
    ]
    return Reply(
        view,
        paragraphs(
            table([], lineage_rows(view)),
            table(["role", *facts], ([name, *map(r.get, facts)] for name, r in roles.items())),
            comparison(view),
            view["decision_note"],
            label_changes_text(view["label_changes"]),
            table(list(options[0]), ([*row.values()] for row in options)) if options else None,
            table(["probability", "rows", "mean", "positive rate"], bins) if bins else None,
            gates_table(view["gates"]),
            next_step(view["next"] if view["state"] not in ("refused", "rejected") else None),
        ),
    )


def lineage_rows(view: View) -> list[list[object]]:
    calibration, decision, run = view["calibration"], view["decision_policy"], view["run"]
    stale = f", stale: {', '.join(view['stale'])}" if view["stale"] else ""
    refit = f", a refit of version {view['refit_of']}" if view["refit_of"] else ""
    old = view["scorer"]["trained_on"]["leftovers"]["trains_under_old_policy"]
    caveats = [f"{k.replace('_', ' ')} {n:,}" for k, n in view["data"]["leftovers"].items() if n]
    made_of: list[list[object]] = [
        ["pretrained", f"{m['name']} ({m['revision'] or 'a folder'}). {m['exposure']}"]
        for m in view["scorer"]["pretrained"]
    ]
    if external := view["scorer"]["external_version"]:
        made_of.append(["external version", external])
    return [
        ["version", f"{view['version']} of {view['model']} ({view['state']}{stale})"],
        ["hash", view["hash"]],
        ["trigger", ", ".join(view["triggers"]) + refit],
        ["sources", view["data"]["sources"]],
        ["snapshot", view["data"]["snapshot"]],
        ["set aside", [f"unusable {view['audit']['unusable_rows']:,}", *caveats]],
        [
            "scorer",
            f"{view['scorer']['hash'][:12]} ({view['candidate']}, seed {view['scorer']['seed']})"
            + (f", trained partly on {old:,} labels of an older policy" if old else ""),
        ],
        *made_of,
        [
            "calibration",
            f"{calibration['method']}, on {calibration['rows']:,} rows "
            f"({calibration['effective_rows']:,.0f} effective)"
            + (", cross-fitted" if calibration["cross_fitted"] else "")
            + (
                f", corrected in {calibration['segments']} segments"
                if calibration["segments"]
                else ""
            ),
        ],
        ["basis", basis_text(view)],
        ["query mix", calibration["query_mix"]],
        ["label policy", calibration["label_policy"]["name"]],
        ["decision", f"prob >= {decision['threshold']:.4f}, for {decision['objective']}"],
        ["holdout", f"scorers judged: {view['evaluation']['holdout_uses']}"],
        ["run", f"{run['flow']} by {run['by']}, Prefect run {run['prefect_run_id']}"],
        *(
            [a["action"], f"by {a['by']}, {_clock(a['at'])} UTC. {a['reason'] or ''}"]
            for a in view["approvals"]
        ),
    ]


def diff(
    first: Annotated[int, Argument(metavar="A")],
    second: Annotated[int, Argument(metavar="B")],
    on: Annotated[
        list[str] | None, Option(metavar="TRAFFIC", help="Count the decisions that flip on it.")
    ] = None,
    column: ColumnFlags = None,
) -> Reply:
    """What differs between two versions."""
    with _model() as model:
        view = views.difference(model, model.version(first), model.version(second))
    titles = [f"version {first}", f"version {second}"]
    changed = ([what, *values] for what, values in view["changed"].items())
    parts = [
        table(["differs", *titles], changed) if view["changed"] else "Their lineage is the same.",
        label_changes_text(view["label_changes"]),
        metrics_table(dict(zip(titles, view["holdout"], strict=True))),
        None if view["same_holdout"] else "These figures are from different holdouts or mixes.",
    ]
    if on:
        from quorabust.cli.scoring import flips_on

        flips = flips_on(on, first, second, column_mapping(column))
        view["flips"] = flips.model_dump()
        parts.append(str(flips))
    return Reply(view, paragraphs(*parts))


def history(
    at: Annotated[
        str | None, Option(metavar="TIME", help="Say what was live then. ISO 8601; UTC by default.")
    ] = None,
) -> Reply:
    """Every run, judgement and change, oldest first."""
    if at:
        try:
            moment = datetime.fromisoformat(at)
        except ValueError:
            raise InputError(f"--at {at}: write a time like 2027-01-31T09:00+01:00.") from None
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        with _model() as model:
            live = views.live_at(model, moment)
        text = f"At {moment.isoformat()}, {f'version {live}' if live else 'nothing'} was live."
        return Reply({"at": moment.isoformat(), "live": live}, text)
    with _model() as model:
        events = views.history(model)
    facts = ("action", "version", "by", "detail", "reason")
    rows = ([_clock(event["at"]), *map(event.get, facts)] for event in events)
    return Reply({"events": events}, table(["time (UTC)", *facts], rows))
