"""What to do next, in a form that a program can follow and a person can type."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_COMMANDS = {
    "versions": "list",
    "deliveries": "delivery list",
    "use_delivery": "delivery use",
    "set_label_policy": "label-policy set",
    "set_approval_rule": "approval-rule set",
}
_POSITIONAL = ("sources", "traffic", "version", "delivery", "use", "policy")
_BLANKS = {
    "sources": "SOURCE",
    "use": "CHOICE",
    "out": "FILE",
    "labels": "FILE",
    "reason": "WHY",
    "positive_at": "GRADE",
}


@dataclass(frozen=True)
class Step:
    """`action` is a method of `Model`. `needs` names the arguments that only a person can give."""

    action: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    needs: tuple[str, ...] = ()
    model: str = "default"

    @property
    def command(self) -> str:
        blanks = {name: _BLANKS.get(name, name.upper()) for name in self.needs}
        words, flags = _COMMANDS.get(self.action, self.action.replace("_", "-")).split(), []
        for name, value in {**self.arguments, **blanks}.items():
            if name in _POSITIONAL and self.action != "recalibrate":
                words.append(value)
            else:
                for each in value if isinstance(value, list) else [value]:
                    flags += [f"--{name.replace('_', '-')}", each]
        flags += [] if self.model == "default" else ["--name", self.model]
        return shlex.join(map(str, ["quorabust", *words, *flags]))

    @property
    def call(self) -> str:
        named = [(name, repr(value)) for name, value in self.arguments.items()]
        named += [(name, "...") for name in self.needs]
        named.sort(key=lambda pair: pair[0] not in _POSITIONAL)
        return f"model.{self.action}({', '.join(map('='.join, named))})"

    def __str__(self) -> str:
        return self.command
