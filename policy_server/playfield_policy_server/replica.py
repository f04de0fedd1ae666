"""What every interface of the server shares: the policies, the batchers, and the limits."""

from collections.abc import Awaitable, Sequence, Sized
from typing import TypeVar

import numpy as np

from playfield.cores import usable_cores
from playfield.data.images import AnyImages, decode_images
from playfield.data.state import checked_state
from playfield.errors import InvalidArgument
from playfield.rpc.budget import charge
from playfield.rpc.visits import current_visit
from playfield.spec import GameSpec
from playfield_policy_server.api.streams import Streams
from playfield_policy_server.inference.batcher import Batcher, Choices
from playfield_policy_server.inference.decoding import INLINE_BYTES, Decoder
from playfield_policy_server.inference.model import Model
from playfield_policy_server.inference.sampling import make_draws
from playfield_policy_server.metrics import Metrics
from playfield_policy_server.settings import ServeSettings
from playfield_policy_server.sources.store import Store

T = TypeVar("T")

# As arrays in parts and joined, and then as Python's numbers on their way into a reply.
_BYTES_AN_OUTPUT, _BYTES_A_RETURNED_OUTPUT = 8, 56
_OUTPUTS_BESIDE_LOGITS = 3


def _count_features(images: AnyImages, features: Sized, game: GameSpec) -> int:
    if images.count:
        raise InvalidArgument(f"observations: expected none, since this policy sees only {game.features} features")
    if not len(features) or len(features) % game.features:
        raise InvalidArgument(f"features: expected {game.features} for each observation, got {len(features)} in all")
    return len(features) // game.features


class Replica:
    def __init__(self, name: str, settings: ServeSettings) -> None:
        self.name, self.max_observations = name, settings.max_observations
        self.metrics = Metrics()
        self.store = Store(self.metrics)
        threads = settings.threads or usable_cores()
        self.decoder = Decoder(threads)
        # Apart, so that a policy which is slow, or might be, holds up no caller of the others.
        self._quick = Batcher(threads, settings.max_queue, self.metrics)
        self._slow = Batcher(threads, settings.max_queue, self.metrics, may_run_inline=False)
        self.streams = Streams(settings.max_age_seconds)
        self.metrics.queued.set_function(lambda: self._quick.waiting + self._slow.waiting)
        self.metrics.ready.set_function(lambda: self.ready)
        self.metrics.streams.set_function(lambda: len(self.streams.open))
        self.draining = False
        self.in_flight = 0

    @property
    def ready(self) -> bool:
        return bool(self.store.policies) and not self.draining

    def close(self) -> None:
        for part in (self._quick, self._slow, self.decoder):
            part.close()

    async def answering(self, work: Awaitable[T]) -> T:
        """A server that stops waits for such work."""
        self.in_flight += 1
        try:
            return await work
        finally:
            self.in_flight -= 1

    def note(self, model: Model, count: int) -> None:
        """The request in hand goes under this policy and revision, in the metrics and the access log."""
        if visit := current_visit.get():
            visit.served, visit.observations = (model.name, model.revision), count

    def admit(self, model: Model, count: int, with_logits: bool) -> Batcher:
        """Refuses the call, or charges it for its observations and its reply. Returns the batcher to give them to."""
        self.note(model, count)
        batcher = self._quick if model.quick else self._slow
        batcher.admit(count)
        logit_bytes = model.logit_count * (_BYTES_A_RETURNED_OUTPUT if with_logits else _BYTES_AN_OUTPUT)
        reply_bytes = logit_bytes + (_OUTPUTS_BESIDE_LOGITS + len(model.spec.game.branches)) * _BYTES_A_RETURNED_OUTPUT
        charge(count * (model.observation_bytes + reply_bytes))
        return batcher

    async def act(
        self,
        model: Model,
        images: AnyImages,
        greedy: bool,
        seeds: Sequence[int] = (),
        with_logits: bool = True,
        features: Sized = (),
        legal: Sized = (),
    ) -> Choices:
        """`features` and `legal` are flat."""
        game, shape = model.spec.game, model.observation_shape
        count = images.count if game.screen else _count_features(images, features, game)
        if not 1 <= count <= self.max_observations:
            raise InvalidArgument(f"observations: expected 1 to {self.max_observations} in one call, got {count}")
        if len(seeds) not in (0, count):
            raise InvalidArgument(f"seeds: expected none or {count}, one for each observation, got {len(seeds)}")
        batcher = self.admit(model, count, with_logits)
        # LZ4 is several times faster than the work on a screen.
        work = count * model.observation_bytes // 4
        if game.screen:
            observations = await self.decoder.run(work, lambda: decode_images(images, shape, "observations"))
        else:
            observations = np.zeros((count, *shape), np.uint8)
        state = checked_state(features, legal, count, game)
        if work > INLINE_BYTES:
            # The queue may have filled meanwhile.
            batcher.admit(count)
        return await batcher.act(model, observations, make_draws(count, greedy, seeds[:] if seeds else ()), state)
