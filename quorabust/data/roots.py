"""Where a worker may read and write, whatever a run's parameters name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from quorabust.core.errors import InputError
from quorabust.core.settings import Settings
from quorabust.store.base import PARTS


@dataclass(frozen=True)
class Roots:
    """Folders and S3 prefixes. `own` are Quorabust's, which hold no source and take no output."""

    setting: str
    allowed: tuple[str, ...]
    own: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, purpose: Literal["source", "output"]) -> "Roots":
        """By default, the working folder and the store's bucket."""
        store = settings.store_url or str(settings.home / "store")
        bucket = ["/".join(store.split("/")[:3])] if store.startswith("s3://") else []
        named = getattr(settings.worker, f"{purpose}_roots")
        own = (f"{store.rstrip('/')}/{part}" for part in PARTS)
        return cls(f"worker.{purpose}_roots", named or (str(Path.cwd()), *bucket), tuple(own))

    def require(self, name: str) -> None:
        if any(_is_within(name, root) for root in self.own):
            raise InputError(f"{name} is in the artifact store.")
        if not any(_is_within(name, root) for root in self.allowed):
            raise InputError(
                f"{name} is outside of what this worker may use: {', '.join(self.allowed)}. "
                f"To allow it, add its folder to {self.setting}."
            )


def _is_within(name: str, root: str) -> bool:
    if name.startswith("s3://") or root.startswith("s3://"):
        climbs = {".", ".."} & set(name.split("/"))
        return not climbs and f"{name}/".startswith(f"{root.rstrip('/')}/")
    return Path(name).expanduser().resolve().is_relative_to(Path(root).expanduser().resolve())
