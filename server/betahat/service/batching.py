"""Answers together the one-row calls that are already waiting.

NumPy takes about as long for 32 rows as for one, and gRPC sends replies more cheaply in a burst. A call waits only
while the event loop is busy taking in others, and gets the same bits as it would alone.
"""

import asyncio
from collections.abc import Sequence

from betahat.design.frame import Frame
from betahat.design.verdicts import REFUSED
from betahat.modeling.prediction import Answers, Options
from betahat.numerics.blocks import EXACT_BATCH_ROWS
from betahat.service.serving import Served

# gRPC takes several turns of the loop to hand over one call. After this many with none, nobody else is waiting.
_QUIET_TURNS = 12
# While calls come alone, they are answered at once. One in this many looks whether others have come since.
_LOOK_EVERY = 200

# The batch's answers and the call's row in them, or None if the call has to be answered alone.
Share = tuple[Answers, int] | None
_Waiting = list[tuple[Frame, asyncio.Future[Share]]]


class Batcher:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._groups: dict[tuple[Served, Options, tuple[str, ...], tuple[int, ...]], _Waiting] = {}
        self._waiting = 0
        self._crowds = 0
        self._until_next_look = 0

    def join(self, served: Served, frame: Frame, options: Options) -> asyncio.Future[Share] | None:
        """Takes one cheap row. None if the call is better answered at once."""
        if self._until_next_look:
            self._until_next_look -= 1
            return None
        if options.costs or not served.batches_exactly:
            return None
        if not self._waiting:
            self._loop.call_soon(self._turn, 0, 0)
        self._waiting += 1
        share = self._loop.create_future()
        self._groups.setdefault((served, options, frame.names, frame.widths), []).append((frame, share))
        return share

    def _turn(self, seen: int, quiet: int) -> None:
        quiet = quiet + 1 if self._waiting == seen else 0
        if quiet < _QUIET_TURNS and self._waiting < EXACT_BATCH_ROWS:
            self._loop.call_soon(self._turn, self._waiting, quiet)
            return
        # A lone call just after a crowd is more likely a straggler than the end of the crowd.
        self._crowds = min(self._crowds + 1, 4) if self._waiting > 1 else max(self._crowds - 1, 0)
        self._until_next_look = 0 if self._crowds else _LOOK_EVERY
        groups, self._groups, self._waiting = self._groups, {}, 0
        for (served, options, *_), waiting in groups.items():
            for start in range(0, len(waiting), EXACT_BATCH_ROWS):
                calls = [call for call in waiting[start : start + EXACT_BATCH_ROWS] if not call[1].done()]
                shares = _answer(served, [frame for frame, _ in calls], options)
                for (_, future), share in zip(calls, shares, strict=True):
                    future.set_result(share)


def _answer(served: Served, frames: Sequence[Frame], options: Options) -> Sequence[Share]:
    """A call that fails is left to fail alone, with its own message and nobody else's values."""
    if len(frames) < 2:
        return [None] * len(frames)
    try:
        answers = served.predictor.predict(Frame.stack(frames), options._replace(skip_invalid=True))
    except Exception:
        return [None] * len(frames)
    if answers.status is None:
        served.count(answers.rows, None)
        return [(answers, row) for row in range(answers.rows)]
    kept = answers.status != REFUSED
    served.count(answers.rows, answers.status[kept])
    return [(answers, row) if is_kept else None for row, is_kept in enumerate(kept.tolist())]
