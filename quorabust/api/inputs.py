"""What a caller may give as a source: names, paths and frames, alone or in a list."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from typing import TypeAlias

import polars as pl

from quorabust.core.errors import InputError
from quorabust.core.settings import Settings
from quorabust.data.columns import Columns
from quorabust.data.frames import FRAME, Frame, columns_of, is_frame
from quorabust.data.reader import read_batches
from quorabust.data.sources import Source, check_names, frame_source, is_plain_file, open_sources
from quorabust.kinds.kind import Kind
from quorabust.registry.frozen import kind_of, kind_to_train
from quorabust.registry.workspace import Workspace

OneSource: TypeAlias = "str | os.PathLike[str] | Frame"
Sources: TypeAlias = "OneSource | Iterable[OneSource]"


@dataclass
class Inputs:
    """`frames` has those of the `names` that stand for rows in memory; `pins`, the pinned ones."""

    names: list[str] = field(default_factory=list)
    frames: dict[str, Source] = field(default_factory=dict)
    pins: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, sources: Sources, pins: "Mapping[str, Sources] | None" = None) -> "Inputs":
        inputs = cls()
        inputs.names += inputs._named(sources)
        for role, pinned in (pins or {}).items():
            for name in inputs._named(pinned):
                if inputs.pins.setdefault(name, role) != role:
                    raise InputError(f"{name} is pinned to two roles; it can have one.")
        inputs.names = list(dict.fromkeys([*inputs.names, *inputs.pins]))
        if not inputs.names:
            raise InputError("Name at least one source.")
        return inputs

    def _named(self, sources: object) -> Iterator[str]:
        for source in sources if isinstance(sources, list | tuple | Iterator) else [sources]:
            if isinstance(source, str | os.PathLike):
                yield os.fspath(source)
            elif is_frame(source):
                name = f"{FRAME} {len(self.frames) + 1}>" if self.frames else f"{FRAME}>"
                frame = source.collect() if isinstance(source, pl.LazyFrame) else source
                self.frames[name] = frame_source(name, columns_of(frame))
                yield name
            else:
                kind = type(source).__name__
                raise InputError(f"A source is a name, a path or a DataFrame, and not a {kind}.")

    def open(self, settings: Settings) -> AbstractContextManager[list[Source]]:
        return open_sources(self.names, settings, self.frames)

    def look_at(self, columns: Columns, settings: Settings) -> None:
        """A mistyped name or a wrong header shouldn't have to wait for Prefect to start."""
        check_names(self.names)
        for name in filter(is_plain_file, self.names):
            with open_sources([name], settings, self.frames) as sources:
                if sources[0].format in ("delimited", "parquet", "frame"):
                    with closing(read_batches(sources[0], columns, settings.input, 10)) as batches:
                        next(batches)


def look_up_kind(settings: Settings, retraining: bool) -> Kind:
    workspace, head = Workspace(settings), None
    if workspace.registry.exists:
        with workspace.reading() as model:
            head = model.head
    return kind_of(head) if head and not retraining else kind_to_train(settings, head)
