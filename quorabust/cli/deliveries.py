"""Commands about the batches of labels that a model has been given."""

from typing import Annotated

from typer import Argument

from quorabust.cli.app import By, Reason, Reply
from quorabust.core.settings import load_settings
from quorabust.presentation import next_step, paragraphs, table
from quorabust.registry import schema as t
from quorabust.registry import views
from quorabust.registry.deliveries import Use, decide
from quorabust.registry.workspace import Workspace

_MEANINGS = {"current": "is today's truth", "train": "may only train", "none": "is left out"}


def list_deliveries() -> Reply:
    """Every batch of labels that a check or a refit was given, or that a run held."""
    with Workspace(load_settings()).reading() as model:
        found = [views.delivery_view(delivery) for delivery in model.every(t.Delivery)]
    facts = ("id", "use", "rows", "flow", "sources", "label_policy")
    rows = ([*map(each.get, facts), each["at"][:10]] for each in found)
    held = (f"Delivery {each['id']}: {each['held_for']}" for each in found if each["use"] == "held")
    text = paragraphs(table([*facts, "date"], rows), *held) if found else "There are no deliveries."
    return Reply({"deliveries": found}, text)


def use(
    delivery: Annotated[int, Argument(metavar="ID", help="From `delivery list`.")],
    use: Annotated[Use, Argument(help="Today's truth; only to train on; or left out.")],
    by: By = None,
    reason: Reason = None,
) -> Reply:
    """Say what a delivery is. Disowning one also withdraws any evidence that it showed."""
    workspace = Workspace(load_settings())
    workspace.require_registry()
    with workspace.writing() as model:
        view = views.delivery_view(decide(model, delivery, use, by, reason))
        status = views.status(model)
        step = status["next"] if status["held"] else model.command("run SOURCE")
    data = {**view, "stale": status["stale"], "next": step}
    said = f"Delivery {delivery} {_MEANINGS[use]}. {status['why_stale']}".strip()
    return Reply(data, paragraphs(said, next_step(step)))
