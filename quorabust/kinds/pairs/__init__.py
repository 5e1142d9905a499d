"""Duplicate questions: do two texts ask the same thing?"""

from quorabust.kinds.kind import Kind
from quorabust.kinds.pairs.profile import profile

KIND = Kind(
    name="pairs",
    inputs=("question1", "question2"),
    ids=("qid1", "qid2"),
    label="is_duplicate",
    candidates={
        "control": "quorabust.kinds.pairs.control:Control",
        "lexical": "quorabust.kinds.pairs.lexical:Lexical",
    },
    default_candidates=("control", "lexical"),
    control="control",
    profile=profile,
)
