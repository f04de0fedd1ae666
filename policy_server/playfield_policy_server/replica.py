"""What every interface of the server shares: the policies, the batcher, the limits and the count of calls."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import TypeVar

from playfield.cores import usable_cores
from playfield.data.images import decode_images
from playfield.errors import InvalidArgument, PlayfieldError
from playfield.v1.spec_pb2 import Images
from playfield_policy_server.api.streams import Streams
from playfield_policy_server.inference.batcher import Batcher, Choices
from playfield_policy_server.inference.model import Model
from playfield_policy_server.inference.sampling import make_draws
from playfield_policy_server.metrics import Metrics
from playfield_policy_server.settings import ServeSettings
from playfield_policy_server.sources.store import Store

T = TypeVar("T")


class Replica:
    def __init__(self, name: str, settings: ServeSettings) -> None:
        self.name, self.max_observations = name, settings.max_observations
        self.metrics = Metrics()
        self.store = Store(self.metrics)
        self.batcher = Batcher(settings.threads or usable_cores(), settings.max_queue, self.metrics)
        self.streams = Streams(settings.max_age_seconds)
        self.metrics.streams.set_function(lambda: len(self.streams.open))
        self.draining = False
        self.in_flight = 0

    @property
    def ready(self) -> bool:
        return bool(self.store.policies) and not self.draining

    async def counted(self, method: str, work: Awaitable[T]) -> T:
        outcome = "INTERNAL"
        self.in_flight += 1
        try:
            result = await work
            outcome = "OK"
            return result
        except PlayfieldError as error:
            outcome = error.status
            raise
        except asyncio.CancelledError:
            outcome = "CANCELLED"
            raise
        finally:
            self.in_flight -= 1
            self.metrics.calls(method, outcome).inc()

    async def act(self, model: Model, images: Images, greedy: bool, seeds: Sequence[int] = ()) -> Choices:
        count = images.count
        if not 1 <= count <= self.max_observations:
            raise InvalidArgument(f"observations: expected 1 to {self.max_observations} in one call, got {count}")
        if len(seeds) not in (0, count):
            raise InvalidArgument(f"seeds: expected none or {count}, one for each observation, got {len(seeds)}")
        self.batcher.admit(count)
        observations = decode_images(images, model.spec.game.observation_shape, "observations")
        return await self.batcher.act(model, observations, make_draws(count, greedy, seeds))
