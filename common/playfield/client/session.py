"""The client's side of Play. It keeps the last few screens, so the session survives the loss of its replica."""

from dataclasses import dataclass
from typing import Any, Self

import lz4.block
import numpy as np
from numpy.typing import ArrayLike, NDArray

from playfield.client.endpoints import Endpoint, Replicas, Stream
from playfield.data.images import Pixels, as_pixels, decode_images
from playfield.errors import InvalidArgument
from playfield.rpc.security import TRAINER_TOKEN_KEY, Security
from playfield.spec import Version
from playfield.v1 import policy_pb2 as pb
from playfield.v1.spec_pb2 import COMPRESSION_LZ4

_FORMATS: dict[tuple[int, ...], tuple[str, ...]] = {
    (): ("grey",),
    (1,): ("grey",),
    (3,): ("rgb", "bgr"),
    (4,): ("rgba", "bgra"),
}


@dataclass(frozen=True, slots=True)
class PlayedAction:
    """Hold it for `repeat` frames."""

    index: int
    name: str
    ale_code: int
    repeat: int
    value: float
    probabilities: NDArray[np.float32] | None
    observation: Pixels | None
    version: Version
    replica: str
    policy: str = ""
    revision: str = ""
    indices: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    """These two have the action of each branch, in a game that has those."""


def _flat(values: ArrayLike | None, dtype: type, what: str) -> list[Any] | None:
    try:
        return None if values is None else np.asarray(values, dtype).ravel().tolist()
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(f"{what}: expected numbers ({error})") from None


class BaseSession:
    """Turns screens into requests, and replies into actions. A subclass says how the two are exchanged."""

    def __init__(self, options: pb.PlayRequest, pixel_format: str | None, bottom_up: bool) -> None:
        self.training_finished = False
        self._options = options
        self._format, self._bottom_up = pixel_format and pixel_format.lower().replace("gray", "grey"), bottom_up

    async def step(
        self,
        screen: ArrayLike | bytes | None = None,
        previous_screen: ArrayLike | bytes | None = None,
        *,
        new_game: bool = False,
        reward: float | None = None,
        life_lost: bool = False,
        seed: int | None = None,
        features: ArrayLike | None = None,
        legal: ArrayLike | None = None,
        played: ArrayLike | None = None,
    ) -> PlayedAction:
        """`previous_screen` is the one a frame before `screen`. A `reward`, even 0, has the session trained on.

        `legal` has a flag for each action. `played` is the index, or the indices, of what the game played since the
        last step, if that was not the policy's choice.
        """
        request = pb.PlayRequest(
            new_game=new_game,
            reward=reward,
            life_lost=life_lost,
            seed=seed,
            features=_flat(features, np.float32, "features"),
            legal=_flat(legal, np.bool_, "legal"),
            played=_flat(played, np.uint32, "played"),
        )
        reply = await self._send(request, screen, previous_screen)
        seen = reply.observation
        return PlayedAction(
            reply.index,
            reply.name,
            reply.ale_code,
            reply.repeat,
            reply.value,
            np.array(reply.probabilities[:], np.float32) if reply.probabilities else None,
            decode_images(seen, tuple(seen.shape), "observation")[0] if seen.count else None,
            Version.from_proto(reply.version),
            reply.replica,
            reply.policy,
            reply.revision,
            tuple(reply.indices),
            tuple(reply.names),
        )

    async def end_game(
        self,
        screen: ArrayLike | bytes | None = None,
        previous_screen: ArrayLike | bytes | None = None,
        *,
        reward: float | None = None,
        truncated: bool = False,
        features: ArrayLike | None = None,
        played: ArrayLike | None = None,
    ) -> None:
        """Reports a game's last step, which matters when training. `truncated` means that it was cut off."""
        request = pb.PlayRequest(
            reward=reward,
            terminated=not truncated,
            truncated=truncated,
            features=_flat(features, np.float32, "features"),
            played=_flat(played, np.uint32, "played"),
        )
        await self._send(request, screen, previous_screen)

    def _encode(self, screen: ArrayLike | bytes | None) -> pb.Screen | None:
        if screen is None:
            return None
        if isinstance(screen, bytes):
            return pb.Screen(data=screen, format=pb.PIXEL_FORMAT_PNG, bottom_up=self._bottom_up)
        pixels = as_pixels(screen, "screen")
        fitting = _FORMATS.get(pixels.shape[2:], ()) if pixels.ndim > 1 else ()
        if not fitting or self._format not in (None, *fitting):
            expected = f"{self._format} pixels" if fitting else "shape [height, width], or with 1, 3 or 4 channels last"
            raise InvalidArgument(f"screen: expected {expected}, got shape {list(pixels.shape)}")
        return pb.Screen(
            data=lz4.block.compress(np.ascontiguousarray(pixels), store_size=False),
            compression=COMPRESSION_LZ4,
            format=pb.PixelFormat.Value(f"PIXEL_FORMAT_{(self._format or fitting[0]).upper()}"),
            height=pixels.shape[0],
            width=pixels.shape[1],
            bottom_up=self._bottom_up,
        )

    async def _send(
        self, request: pb.PlayRequest, screen: ArrayLike | bytes | None, previous: ArrayLike | bytes | None
    ) -> pb.PlayResponse:
        screens = {"screen": self._encode(screen), "previous_screen": self._encode(previous)}
        request.MergeFrom(self._options)
        for name, message in screens.items():
            if message:
                getattr(request, name).CopyFrom(message)
        reply = await self._exchange(request, pb.EarlierScreens(**screens))
        self.training_finished = reply.training_finished
        return reply

    async def _exchange(self, request: pb.PlayRequest, screens: pb.EarlierScreens) -> pb.PlayResponse:
        raise NotImplementedError

    async def close(self) -> None:
        """Ends the session."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncSession(BaseSession):
    def __init__(
        self,
        replicas: Replicas,
        options: pb.PlayRequest,
        pixel_format: str | None,
        bottom_up: bool,
        trainer_token: str | None,
        timeout: float,
    ) -> None:
        super().__init__(options, pixel_format, bottom_up)
        self._replicas, self._timeout = replicas, timeout
        token = trainer_token or Security().token("trainer")
        self._metadata = ((TRAINER_TOKEN_KEY, token),) if token else ()
        self._history: list[pb.EarlierScreens] = []
        self._open: tuple[Endpoint, Stream] | None = None
        self._training = False
        self._revision = ""

    async def _exchange(self, request: pb.PlayRequest, screens: pb.EarlierScreens) -> pb.PlayResponse:
        history = [] if request.new_game else self._history
        self._training |= request.HasField("reward")

        async def send(endpoint: Endpoint, attempt: int) -> pb.PlayResponse:
            if not self._open:
                del request.history[:]
                request.history.extend(history)
                request.game_revision = self._revision if history else ""
                # As with Act, a proxy can time a unary call out. And HAProxy passes on its status, but not a stream's.
                if attempt and not self._training:
                    return await endpoint.stub.PlayOnce(request, metadata=endpoint.connection.metadata)
                self._open = (
                    endpoint,
                    Stream(endpoint.stub.Play(metadata=endpoint.connection.metadata + self._metadata)),
                )
            stream = self._open[1]
            try:
                # A game that changes streams is not trained on.
                reply: pb.PlayResponse = await stream.exchange(request, may_close=not self._training)
            except BaseException:
                await self.close()
                raise
            if stream.is_spent:
                await self.close()
            return reply

        # A session that trains is made to wait for the learner, which is no sign of a frozen replica.
        patience = self._timeout / 2 if self._training else 1.0
        reply = await self._replicas.call(send, self._timeout, patience, self._open[0] if self._open else None)
        # One at the least, by which a new replica knows that a game is under way.
        kept = max(reply.history, 1)
        self._revision = reply.revision
        self._history = [] if request.terminated or request.truncated else [*history, screens][-kept:]
        return reply

    async def close(self) -> None:
        if self._open:
            self._open[1].cancel()
            self._open = None
