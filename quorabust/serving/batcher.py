"""Score together the requests that arrive together, with no waiting for more."""

import asyncio
from collections import defaultdict

from quorabust.errors import InputError
from quorabust.serving.predictor import Prediction, Predictor, Query

# Up to this much text, scoring takes a few milliseconds, and is quicker on the event loop
# than on a thread that would have to compete with it for the interpreter.
_INLINE_CHARACTERS = 60_000
_Waiting = tuple[Query, "asyncio.Future[Prediction]"]


class Batcher:
    def __init__(self) -> None:
        self._waiting: dict[int, list[_Waiting]] = defaultdict(list)

    async def predict(self, predictor: Predictor, query: Query) -> Prediction:
        if query.explain or sum(len(t) for side in query.texts for t in side) > _INLINE_CHARACTERS:
            (answer,) = await asyncio.to_thread(predictor.answer, [query])
            if isinstance(answer, InputError):
                raise answer
            return answer
        loop = asyncio.get_running_loop()
        # By predictor, so that a promotion never changes the version of a request under way.
        batch = self._waiting[id(predictor)]
        if not batch:
            loop.call_soon(self._score, predictor)
        batch.append((query, future := loop.create_future()))
        result: Prediction = await future
        return result

    def _score(self, predictor: Predictor) -> None:
        batch = self._waiting.pop(id(predictor))
        try:
            answers: list[Prediction | Exception] = [*predictor.answer([q for q, _ in batch])]
        except Exception as error:  # or its callers would wait for ever
            answers = [error] * len(batch)
        for (_, future), answer in zip(batch, answers, strict=True):
            if future.cancelled():
                continue
            if isinstance(answer, Exception):
                future.set_exception(answer)
            else:
                future.set_result(answer)
