"""`quorabust-freeze-protocol`: the freeze stage alone, from one file to four, with no registry."""

from pathlib import Path
from typing import Annotated

from typer import Option

from quorabust.api.model import Model
from quorabust.cli.app import ColumnFlags, column_mapping, new_app, register
from quorabust.core.results import Result


def freeze_protocol(
    csv: Annotated[str, Option(metavar="FILE", help="Labelled pairs.")],
    out_dir: Annotated[Path, Option(help="Where <role>.csv are written.")],
    audit_out: Annotated[Path | None, Option(help="By default, OUT_DIR/audit.json.")] = None,
    split_out: Annotated[Path | None, Option(help="By default, OUT_DIR/split.json.")] = None,
    seed: int = 42,
    tuning_fraction: float = 0.1,
    calibration_fraction: float = 0.1,
    final_holdout_fraction: float = 0.1,
    positive_at: Annotated[float | None, Option(help="The lowest positive grade.")] = None,
    column: ColumnFlags = None,
) -> Result:
    """Split labelled pairs into four roles that share no question. Overwrites nothing."""
    fractions = {
        "tuning": tuning_fraction,
        "calibration": calibration_fraction,
        "final_holdout": final_holdout_fraction,
    }
    return Model(seed=seed, roles=fractions).freeze_protocol(
        csv,
        out_dir,
        audit_out=audit_out,
        split_out=split_out,
        positive_at=positive_at,
        columns=column_mapping(column),
    )


def main() -> None:
    app = new_app("")
    register(app, freeze_protocol)
    app()
