"""The path of a prediction, in any protocol. It is the hot one, so it has the fewest layers."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import Message

from betahat.api.calls import BYTES_A_CALL, Door, RpcContext
from betahat.api.moulds import Asked, ReplyMoulds, RequestMoulds
from betahat.design.frame import Frame
from betahat.errors import Refusal
from betahat.modeling.prediction import Answers, Options
from betahat.service.service import Service
from betahat.service.serving import Served

DEFAULTS = Options()
# A message under this size, or an answer of fewer rows, is quicker to translate than to hand to a thread.
SMALL_BYTES, FEW_ROWS = 16 << 10, 500


@dataclass(slots=True)
class Position:
    """Where a stream has got to, for a message that continues the one before."""

    served: Served | None = None
    options: Options = DEFAULTS
    next_row: int = 1


class Answerer:
    def __init__(self, service: Service, door: Door) -> None:
        self.door, self._serving, self._batcher = door, service.serving, service.batcher

    async def answer(
        self, asked: Asked, frame: Frame, position: Position | None = None
    ) -> tuple[Served, Answers, int | None]:
        """For one cheap row, the answers may be a batch's, and then come with that row's place in them."""
        model, digest, options, _ = asked
        first_row = 1
        if position and position.served and not model:
            if digest or options is not DEFAULTS:
                raise Refusal("INVALID_OPTION", "a request with no `model` continues the last: send only `rows`")
            served, options, first_row = position.served, position.options, position.next_row
        else:
            served = self._serving.at_hand(model, digest) or await self._serving.resolve(model, digest)
        if position:
            position.served, position.options, position.next_row = served, options, first_row + len(frame.numbers)

        if options.contributions or not served.is_one_cheap_row(frame):
            return served, await served.predict(frame, options, first_row), None
        batch = self._batcher.join(served, frame, options)
        answers, row = (await batch if batch else None) or (served.predict_here(frame, options, first_row), 0)
        return served, answers, row

    async def answer_alone(self, asked: Asked, frame: Frame) -> tuple[Served, Answers]:
        """The answers hold no other caller's rows."""
        served, answers, row = await self.answer(asked, frame)
        return served, answers if row is None or answers.rows == 1 else answers.row(row)


class Dialect(NamedTuple):
    """How one gRPC method asks for predictions, and how it is answered."""

    operation: str
    read: Callable[[bytes], Awaitable[tuple[Message | None, Asked, Frame]]]
    mark: Callable[[Any], np.dtype[Any] | None]  # see RequestMoulds
    serialize: Callable[[Served, Answers, Any], bytes]
    refuse: Callable[[RpcContext, Refusal], Awaitable[bytes]]


def message_handler(answerer: Answerer, dialect: Dialect) -> Callable[..., Awaitable[bytes]]:
    """Answers one request's bytes with its reply's, and accounts for it."""
    operation, read, mark, serialize, refuse = dialect
    door, meter, answer = answerer.door, answerer.door.meter(operation), answerer.answer
    requests, replies = RequestMoulds(mark), ReplyMoulds(serialize)

    async def read_anew(content: bytes, context: RpcContext) -> tuple[Message | None, Asked, Frame]:
        door.identify(operation, context)
        if len(content) >= SMALL_BYTES:
            await door.backlog.wait()
        return await read(content)

    async def handle(content: bytes, context: RpcContext, position: Position | None = None) -> bytes:
        began, weight = time.perf_counter(), 1 + len(content) // BYTES_A_CALL
        door.calls_in_progress += weight
        try:
            request, asked, frame = requests.read(content) or await read_anew(content, context)
            ref = asked.model or (position.served.model if position and position.served else "")
            door.admit(operation, ref.partition("@")[0], context)
            served, answers, row = await answer(asked, frame, position)
            if row is None:
                reply = serialize(served, answers, asked.form)
            else:
                reply = replies.write(served, answers, row, asked.form)
                if request:
                    requests.learn(content, request, asked, frame, served)
        except (Exception, asyncio.CancelledError) as error:
            refusal = meter.failed(began, error, context)
        else:
            meter.succeeded(began)
            return reply
        finally:
            door.calls_in_progress -= weight
        # No longer counted, so as not to crowd out others. This frame may live until a garbage collection.
        del content
        return await refuse(context, refusal)

    return handle
