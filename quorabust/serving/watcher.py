"""Keep the live version in memory, and follow promotions without a restart."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from quorabust.core.errors import QuorabustError
from quorabust.registry import views
from quorabust.registry.basis import Basis, basis_of
from quorabust.registry.workspace import Workspace
from quorabust.results.status import Status
from quorabust.versions.predictor import Predictor

POLL_SECONDS = 1.0
# After so long without an answer, the server can't vouch for what is live.
_SILENT_SECONDS = 5.0
_STATUS_SECONDS = 5.0


@dataclass(frozen=True)
class InService:
    """Replaced whole, never changed, so a reader sees one version or the other."""

    predictor: Predictor | None = None
    problem: str | None = None
    basis: Basis | None = None


class Watcher:
    """With no workspace, it holds a bundle's version and has nothing to follow."""

    def __init__(self, workspace: Workspace | None, predictor: Predictor | None = None) -> None:
        self.workspace = workspace
        self.current = InService(predictor)
        self.status: Status | None = None
        self._asked: tuple[str, float] | None = None
        self._status_at = -math.inf

    @property
    def problem(self) -> str | None:
        """Also while a call hangs, long before that call gives up."""
        if (asked := self._asked) and (seconds := time.monotonic() - asked[1]) > _SILENT_SECONDS:
            return f"{asked[0]} has not answered for {seconds:.0f} seconds."
        return self.current.problem

    def refresh(self) -> None:
        before = self.current
        try:
            self.current = self._look(before.predictor)
        except Exception as error:  # whatever went wrong, what is loaded still works
            known = isinstance(error, QuorabustError)
            cause = str(error).partition("\n")[0] if known else type(error).__name__
            self.current = replace(before, problem=f"The registry can't be read. {cause}")
        if _describe(self.current) != _describe(before):
            logging.getLogger("quorabust").info(_describe(self.current))

    def _look(self, held: Predictor | None) -> InService:
        if self.workspace is None:
            return self.current
        with self._asking("The registry"), self.workspace.reading() as model:
            if time.monotonic() - self._status_at > _STATUS_SECONDS:
                self.status = Status(**views.status(model, self.workspace.settings.monitoring))
                self._status_at = time.monotonic()
            if (live := model.live) is None:
                return InService()
            digest, number, stale = live.digest, live.number, bool(model.stale(live))
            basis, held_basis = basis_of(model, live), None
            if held:
                serving = model.version(held.version)
                held = replace(held, stale=bool(model.stale(serving)))
                held_basis = basis if serving is live else basis_of(model, serving)
        if held and held.digest == digest:
            return InService(held, basis=basis)
        try:
            with self._asking(f"The store, which has live version {number},"):
                loaded = Predictor.load(self.workspace.store, digest, number, stale)
        except QuorabustError as error:
            problem = f"Live version {number} can't be loaded. {error.message}"
            return InService(held, problem, held_basis)
        loaded.warm_up()
        return InService(loaded, basis=basis)

    @contextmanager
    def _asking(self, whom: str) -> Iterator[None]:
        self._asked = (whom, time.monotonic())
        try:
            yield
        finally:
            self._asked = None

    @contextmanager
    def following(self) -> Iterator[None]:
        stop = threading.Event()

        def poll() -> None:
            while not stop.wait(POLL_SECONDS):
                self.refresh()

        self.refresh()
        threading.Thread(target=poll, daemon=True).start()
        try:
            yield
        finally:
            stop.set()


def _describe(state: InService) -> str:
    held = state.predictor
    serving = "Nothing is being served."
    if held:
        serving = f"Serving version {held.version}{', which is stale' if held.stale else ''}."
    return f"{serving} {state.problem or ''}".strip()
