"""`quorabust`: every command, in the order of a model's life."""

import gc
from typing import Annotated

import typer

import quorabust
from quorabust.cli.startup import importing


def build_app() -> typer.Typer:
    from quorabust.cli import (
        deliveries,
        demo,
        exporting,
        judging,
        reading,
        reporting,
        running,
        scoring,
        serving,
        starting,
        statistics,
        upkeep,
    )
    from quorabust.cli.app import new_app, register

    app = new_app("Batch retraining that never promotes a stale calibration.")
    register(app, demo.demo, model=False)
    register(app, starting.init, model=False)
    for command in (
        *(scoring.audit, running.run, reading.status, reading.show, reading.diff),
        *(judging.approve, judging.reject, judging.promote, judging.rollback, judging.withdraw),
        *(
            scoring.predict,
            serving.serve,
            serving.explain,
            running.check,
            exporting.to_label,
            running.recalibrate,
        ),
        *(
            running.evaluate,
            reading.history,
            exporting.export,
            upkeep.verify,
            upkeep.gc,
            upkeep.migrate,
        ),
    ):
        register(app, command)
    register(app, reading.list_versions, "list")
    register(app, reporting.report)
    register(app, statistics.calibrate, model=False)
    register(app, statistics.threshold, model=False)
    policy = new_app("Say what a positive label means.")
    register(policy, judging.set_policy, "set")
    app.add_typer(policy, name="label-policy")
    delivery = new_app("See the batches of labels, and decide on one that is held.")
    register(delivery, deliveries.list_deliveries, "list")
    register(delivery, deliveries.use)
    app.add_typer(delivery, name="delivery")
    app.callback(invoke_without_command=True)(_options)
    return app


def _options(version: Annotated[bool, typer.Option("--version")] = False) -> None:
    if version:
        print(quorabust.__version__)
        raise typer.Exit


def main() -> None:
    with importing():
        app = build_app()
    try:
        app(prog_name="quorabust")
    finally:
        gc.freeze()  # a last collection at exit would only delay it
