"""A plain FastAPI route around the baseline's scorer.

python benchmarks/plain_server.py PAIRS.csv PORT
"""

import sys

import pandas as pd
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from baseline import Baseline, four_roles

app = FastAPI()
scorer = Baseline(*four_roles(sys.argv[1])[:3])


class Pairs(BaseModel):
    question1: list[str]
    question2: list[str]


@app.post("/predict")
def predict(pairs: Pairs) -> dict[str, list[float] | list[bool]]:
    probabilities = scorer.predict(pd.DataFrame(pairs.model_dump()))
    return {
        "probs": probabilities.tolist(),
        "is_duplicate": (probabilities >= scorer.threshold).tolist(),
    }


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning", access_log=False)
