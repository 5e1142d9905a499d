"""Find the version to score with: in a registry, or in a bundle."""

import re
from dataclasses import replace
from pathlib import Path

from quorabust.core.errors import InputError, Refused
from quorabust.core.settings import MODEL_NAME, Settings, load_settings
from quorabust.versions.bundle import Bundle
from quorabust.versions.predictor import Predictor


def open_predictor(name_or_bundle: str | Path, version: int | None) -> Predictor:
    path = Path(name_or_bundle)
    is_name = isinstance(name_or_bundle, str) and re.match(MODEL_NAME, name_or_bundle)
    if is_name and not path.is_file() and path.suffix != ".zip":
        return from_registry(load_settings(name=name_or_bundle), version)
    return from_bundle(path, version)


def from_bundle(path: Path, version: int | None = None) -> Predictor:
    if not path.is_file():
        raise InputError(f"{path}: no such bundle.")
    bundle = Bundle(path)
    if version not in (None, bundle.description.version):
        raise InputError(f"{path} holds version {bundle.description.version}, not {version}.")
    return Predictor.load(bundle, bundle.description.hash, bundle.description.version)


def from_registry(
    settings: Settings, version: int | None = None, held: Predictor | None = None
) -> Predictor:
    """One that is `held` already is not loaded again."""
    from quorabust.registry.workspace import Workspace  # a bundle needs no database library

    workspace = Workspace(settings)
    with workspace.reading() as model:
        found = model.version(version)
        if version is None and model.live is None:
            raise Refused(
                f'No version of "{model.name}" is live. Promote one, or name one with --version.',
                model.next_step(found),
            )
        digest, number, stale = found.digest, found.number, bool(model.stale(found))
    if held and held.digest == digest:
        return replace(held, version=number, stale=stale)
    return Predictor.load(workspace.store, digest, number, stale)
