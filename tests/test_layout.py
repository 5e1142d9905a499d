"""Imports point one way: cli -> flows -> tasks -> library."""

import ast

import pytest

from helpers import ROOT

ABOVE_LIBRARY = ("quorabust.cli", "quorabust.flows", "quorabust.tasks", "prefect")
STORAGE = ("sqlalchemy", "boto3", "quorabust.registry", "quorabust.registry.workspace")
LIBRARY = [
    p for p in (ROOT / "quorabust").iterdir() if p.stem not in ("cli", "flows", "tasks", "__main__")
]


def imports(paths):
    files = [file for path in paths for file in ([path] if path.is_file() else path.rglob("*"))]
    for file in (file for file in files if file.suffix == ".py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file.name, prefix + alias.name) for alias in node.names)


@pytest.mark.parametrize(
    ("paths", "forbidden"),
    [
        (LIBRARY, (*ABOVE_LIBRARY, "pickle", "joblib")),
        ([ROOT / "tasks"], ("quorabust.cli", "quorabust.flows")),
        ([ROOT / "flows"], ("quorabust.cli",)),
        (
            [ROOT / "quorabust" / name for name in ("calibration", "decision", "metrics", "mix")],
            STORAGE,
        ),
    ],
)
def test_no_layer_imports_one_above_it(paths, forbidden):
    found = list(imports(paths))
    assert found and not [(file, name) for file, name in found if name.startswith(forbidden)]
