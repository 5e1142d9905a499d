"""Score together the requests that arrive together, with no waiting for more."""

import asyncio
from collections import defaultdict

from quorabust.core.errors import InputError
from quorabust.kinds.outcomes import Answer
from quorabust.kinds.query import Query
from quorabust.versions.predictor import Predictor

# Up to this much text, scoring takes a few milliseconds, and is quicker on the event loop
# than on a thread that would have to compete with it for the interpreter.
_INLINE_CHARACTERS, _INLINE_NEURAL_CHARACTERS = 60_000, 600
# Whatever its text, a row costs about as much as this many characters.
_ROW_CHARACTERS = 30

_Waiting = tuple[Query, "asyncio.Future[Answer]"]


class Batcher:
    def __init__(self) -> None:
        self._waiting: dict[int, list[_Waiting]] = defaultdict(list)

    async def predict(self, predictor: Predictor, query: Query) -> Answer:
        size = sum(max(len(str(text)), _ROW_CHARACTERS) for side in query.texts for text in side)
        limit = _INLINE_NEURAL_CHARACTERS if predictor.is_neural else _INLINE_CHARACTERS
        if query.explain or size > limit:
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
        result: Answer = await future
        return result

    def _score(self, predictor: Predictor) -> None:
        batch = self._waiting.pop(id(predictor))
        try:
            answers: list[Answer | Exception] = [*predictor.answer([q for q, _ in batch])]
        except Exception as error:  # or its callers would wait for ever
            answers = [error] * len(batch)
        for (_, future), answer in zip(batch, answers, strict=True):
            if future.cancelled():
                continue
            if isinstance(answer, Exception):
                future.set_exception(answer)
            else:
                future.set_result(answer)
