"""Synthetic requests to a shop, for the docs and tests. No person wrote or judged them."""

import random

import polars as pl

# Some phrases stand under two labels, so that a classifier has reason to be unsure.
_INTENTS = {
    "reset_password": "reset my password; get a new password; change my passcode; fix my account",
    "close_account": "close my account; delete my profile; end my membership; fix my account",
    "cancel_order": "cancel my order; call off the purchase; stop the order; undo what I bought",
    "get_refund": "get a refund; have my money back; be reimbursed; undo what I bought",
    "track_parcel": "track my parcel; see where the package is; follow the shipment; sort delivery",
    "change_address": "change my address; update where I live; ship to my new home; sort delivery",
    "get_invoice": "get an invoice; download the receipt; see my bill",
    "talk_to_agent": "talk to an agent; speak with a human; reach a real person",
}
_OUT_OF_SCOPE = (
    "bake; paint; translate; photograph; water; tune; climb; knit; juggle; memorise",
    "a sonnet; the ferns; some scones; a violin; the lighthouse; a scarf; three lemons; a glacier",
)
_VOICES = {
    "chat": ("can i {}", "i need to {}", "how do i {}", "pls help me {}", "want to {}"),
    "email": (
        "Dear support team, I am writing because I would like to {}. Kind regards",
        "Good morning. Would you be so kind as to let me {}? Yours sincerely",
    ),
}


def generate_intents(
    rows: int, seed: int = 0, voice: str = "chat", other_share: float = 0.1
) -> pl.DataFrame:
    """A `text` and its `label`, which is "other" for a share of them."""
    rng, made = random.Random(f"{voice} {seed}"), []
    for _ in range(rows):
        if rng.random() < other_share:
            label, wish = "other", " ".join(rng.choice(part.split("; ")) for part in _OUT_OF_SCOPE)
        else:
            label = rng.choice(list(_INTENTS))
            wish = rng.choice(_INTENTS[label].split("; "))
        made.append((f"{rng.choice(_VOICES[voice]).format(wish)} #{rng.randrange(10**8)}", label))
    return pl.DataFrame(made, ["text", "label"], orient="row")
