"""`quorabust`: every command, in the order of a model's life."""

import os
import sys
import threading
from typing import Annotated

import typer

from quorabust.cli import demo, judging, reading, running, scoring, upkeep
from quorabust.cli.app import new_app, register
from quorabust.core import __version__

_EXIT_SECONDS = 10


def build_app() -> typer.Typer:
    app = new_app("Batch retraining that never promotes a stale calibration.")
    for command in (
        *(demo.demo, upkeep.init, running.audit, running.run),
        *(reading.status, reading.show, reading.diff),
        *(judging.approve, judging.reject, judging.promote, judging.rollback, judging.withdraw),
        *(scoring.predict, scoring.serve, reading.explain),
        *(running.check, reading.to_label, running.recalibrate, running.evaluate),
        *(reading.history, reading.export, reading.report),
        *(upkeep.watch, upkeep.verify, upkeep.gc, upkeep.migrate),
        *(scoring.calibrate, scoring.threshold),
    ):
        register(app, command)
    register(app, reading.versions, "list")
    policy = new_app("Say what a positive label means.")
    register(policy, judging.set_label_policy, "set")
    app.add_typer(policy, name="label-policy")
    rule = new_app("Say how many approvals a model needs.")
    register(rule, judging.set_approval_rule, "set")
    app.add_typer(rule, name="approval-rule")
    delivery = new_app("See the batches of labels, and decide on one that is held.")
    register(delivery, reading.deliveries, "list")
    register(delivery, judging.use_delivery, "use")
    app.add_typer(delivery, name="delivery")
    app.callback(invoke_without_command=True)(_options)
    return app


def _options(version: Annotated[bool, typer.Option("--version")] = False) -> None:
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    # The terminal gets our progress and one clear error; Prefect's own lines go to its run log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    try:
        build_app()(prog_name="quorabust")
    except SystemExit as end:
        # All is recorded and printed. Prefect's last logs must not keep a command from ending.
        sys.stdout.flush()
        deadline = threading.Timer(_EXIT_SECONDS, os._exit, [end.code or 0])
        deadline.daemon = True
        deadline.start()
        raise
