"""Synthetic question pairs for the demo, tests and benchmarks. No person wrote or judged them."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

# Within each group, the phrases mean the same.
_TOPICS = {
    "software": (
        "install/set up; remove/uninstall; update/upgrade; back up/save a copy of; reset/restore; "
        "speed up/optimise; secure/protect; share/publish; rename/retitle; monitor/keep track of",
        "database/data store; plugin/extension; account/profile; server/host; app/application; "
        "project/workspace; dashboard/report page; driver/device software; mailbox/inbox",
        "on Linux; on a Mac; on Windows; on my phone; without admin rights; from a script; offline",
    ),
    "cooking": (
        "bake; freeze; slice/cut; season; reheat; pickle; grill/barbecue; thicken; peel; serve",
        "aubergine/eggplant; prawns; courgette; biscuits; broth; chickpeas; dumplings; pancakes",
        "for a crowd; without butter; overnight; for a toddler; with leftovers; when camping",
    ),
}
_FRAMES = (
    *("How do I {}?", "How can I {}?", "What is the best way to {}?", "Is there a way to {}?"),
    *("Can someone tell me how to {}?", "What should I do to {}?", "Any tips on how to {}?"),
)
_SYLLABLES = [c + v for c in "bdfgklmnprstvz" for v in "aeiou"]
# How a second question relates to the first: its share of pairs, and its typical grade.
_RELATIONS = {
    "same": (0.30, 4.3),
    "detail": (0.25, 2.9),
    "action": (0.17, 1.5),
    "thing": (0.16, 1.3),
    "name": (0.12, 1.9),
}
# Whether a changed detail matters depends on who asks, which the text doesn't show.
_DETAIL_LENIENCE = {"forum": -0.5, "support": 1.0, "cooking": 1.2}
POSITIVE_AT = 3.0


@dataclass(frozen=True)
class _Meaning:
    name: str
    action: list[str]
    thing: list[str]
    detail: list[str]

    def ask(self, rng: random.Random) -> str:
        action, thing, detail = map(rng.choice, (self.action, self.thing, self.detail))
        return rng.choice(_FRAMES).format(f"{action} the {self.name} {thing} {detail}")


def generate_pairs(
    rows: int, seed: int = 0, topic: str = "software", segments: Mapping[str, float] | None = None
) -> pl.DataFrame:
    """Pairs with a `grade` from 0 to 5 and `is_duplicate`, and a `segment` if shares are given.

    The segments "forum" and "support" read alike but are judged differently.
    """
    rng = random.Random(f"{topic} {seed}")
    actions, things, details = (
        [g.strip().split("/") for g in p.split(";")] for p in _TOPICS[topic]
    )
    choices = {"action": actions, "thing": things, "detail": details}

    def made_up_name() -> str:
        return "".join(rng.choices(_SYLLABLES, k=3)).title()

    relations = rng.choices(list(_RELATIONS), [s for s, _ in _RELATIONS.values()], k=rows)
    declared = rng.choices(list(segments), list(segments.values()), k=rows) if segments else None
    made = []
    for number, relation in enumerate(relations):
        # One question in five is asked about again, so that rows form components as real ones do.
        if not number or rng.random() > 0.2:
            meaning = _Meaning(made_up_name(), *map(rng.choice, choices.values()))
            first = meaning.ask(rng)
            asked = {first}
        other = meaning
        if relation == "name":
            other = replace(meaning, name=made_up_name())
        elif relation != "same":
            others = [group for group in choices[relation] if group != getattr(meaning, relation)]
            other = replace(meaning, **{relation: rng.choice(others)})  # type: ignore[arg-type]
        second = other.ask(rng)
        while second in asked:
            second = f"{second[:-1]} today?"
        asked.add(second)
        who = declared[number] if declared else topic
        lenience = _DETAIL_LENIENCE.get(who, 0) if relation == "detail" else 0
        grade = min(5.0, max(0.0, round(rng.gauss(_RELATIONS[relation][1] + lenience, 0.8), 1)))
        made.append((first, second, grade, int(grade >= POSITIVE_AT)))
    table = pl.DataFrame(made, ["question1", "question2", "grade", "is_duplicate"], orient="row")
    return table.with_columns(segment=pl.Series(declared)) if declared else table
