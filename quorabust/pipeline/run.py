"""What every stage is handed."""

from quorabust.core.settings import Settings
from quorabust.kinds.kind import Kind
from quorabust.registry.workspace import Workspace


class Run:
    """A run's row in the registry, and its settings. Tasks get this and references, never rows."""

    def __init__(self, id: int, settings: Settings, kind: Kind) -> None:
        self.id = id
        self.settings = settings
        self.kind = kind

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.settings)
