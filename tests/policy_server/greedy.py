"""Callers that ask too much of a server, each in its own way."""

import asyncio
import contextlib
import functools
import socket
import struct
import zlib
from collections import Counter

import cv2
import grpc
import lz4.block
import numpy as np

from playfield.v1 import policy_pb2 as pb
from playfield.v1.spec_pb2 import COMPRESSION_LZ4, Images

MIB = 1 << 20
POLICY = "/playfield.v1.PolicyService/"
INFER = "/inference.GRPCInferenceService/ModelInfer"
CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def zeros(size):
    return lz4.block.compress(bytes(size), store_size=False)


def act(count, compressed=True):
    size = count * 4 * 84 * 84
    images = Images(count=count, data=zeros(size) if compressed else bytes(size), compression=int(compressed))
    return pb.ActRequest(observations=images, policy="pong").SerializeToString()


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width=1, height=1, extra=b"", spare_rows=0):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(bytes((width + 1) * height + spare_rows)))
    return b"\x89PNG\r\n\x1a\n" + header + extra + rows + chunk(b"IEND", b"")


def play(screen, history=0, **fields):
    pair = {"screen": screen, "previous_screen": screen}
    request = pb.PlayRequest(policy="pong", history=[pb.EarlierScreens(**pair)] * history, **pair, **fields)
    return request.SerializeToString()


def as_png(data):
    return pb.Screen(data=data, format=pb.PIXEL_FORMAT_PNG)


def padded_pixel(stride):
    return pb.Screen(data=zeros(stride), compression=COMPRESSION_LZ4, format=5, width=1, height=1, stride=stride)


def typed_contents(size):
    tensor = field(1, b"observations") + field(2, b"UINT8") + field(3, bytes([1, 4, 84, 84]))
    return field(1, b"pong") + field(5, tensor + field(5, field(4, bytes(size))))


@functools.cache
def floods():
    """By name: the method, its message, how many at once, and gRPC's compression."""
    huge_png = as_png(cv2.imencode(".png", np.zeros((4096, 4096, 3), np.uint8))[1].tobytes())
    texts = chunk(b"zTXt", b"k\0\0" + zlib.compress(bytes(7 * MIB))) * 200
    return {
        "small": (POLICY + "Act", act(16), 100, None),
        "lz4": (POLICY + "Act", act(4096), 20, None),
        "raw": (POLICY + "Act", act(1180, compressed=False), 3, None),
        "oversized": (POLICY + "Act", bytes(40 * MIB), 1, None),
        "gzip": (POLICY + "Act", field(1, field(2, bytes(30 * MIB))), 2, grpc.Compression.Gzip),
        "fields": (POLICY + "PlayOnce", b"\x22\x00" * (4 * MIB), 4, None),
        "typed": (INFER, typed_contents(10 * MIB), 4, None),
        "png": (POLICY + "PlayOnce", play(huge_png), 20, None),
        "png text": (POLICY + "PlayOnce", play(as_png(png(extra=texts))), 4, None),
        "history": (POLICY + "PlayOnce", play(padded_pixel(24 * MIB), history=4), 8, None),
        "health": (WATCH, field(1, b"a" * (16 * MIB)), 4, None),
    }


async def flood(address, name, outcomes, metadata=()):
    """Until it is cancelled."""
    method, message, at_once, compression = floods()[name]

    async def repeat(channel):
        while True:
            try:
                await channel.unary_unary(method)(message, compression=compression, metadata=metadata, timeout=20)
                outcomes[name, "OK"] += 1
            except grpc.aio.AioRpcError as error:
                outcomes[name, error.code().name] += 1
                await asyncio.sleep(0.3)

    async with grpc.aio.insecure_channel(address, OWN_CONNECTION) as channel:
        await asyncio.gather(*(repeat(channel) for _ in range(at_once)))


class RawConnection:
    """Just enough HTTP/2 to begin calls and never finish them, or to make calls and never take their replies."""

    _DATA, _HEADERS, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 4, 6, 8

    def __init__(self, address):
        host, port = address.split(":")
        self._socket = socket.create_connection((host, int(port)), timeout=10)
        self._stream, self._received, self._windows = -1, b"", Counter({0: 65535})
        self._first_window = 65535
        no_room_for_replies = struct.pack(">HI", 4, 0)
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._send(self._SETTINGS, 0, 0, no_room_for_replies)
        self._listen()

    def _send(self, kind, flags, stream, data):
        self._socket.sendall(len(data).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + data)

    def _listen(self):
        if not (more := self._socket.recv(MIB)):
            raise ConnectionResetError
        self._received += more
        while len(self._received) >= (end := 9 + int.from_bytes(self._received[:3])):
            kind, flags, stream = struct.unpack_from(">BBI", self._received, 3)
            data, self._received = self._received[9:end], self._received[end:]
            if kind == self._WINDOW_UPDATE:
                self._windows[stream] += int.from_bytes(data)
            elif kind in (self._SETTINGS, self._PING) and not flags:
                if kind == self._SETTINGS:
                    self._first_window = dict(struct.iter_unpack(">HI", data)).get(4, self._first_window)
                self._send(kind, 1, 0, data if kind == self._PING else b"")

    def call(self, method, message, missing=0):
        """Sends all but the last `missing` bytes of a message."""
        self._stream += 2
        self._windows[self._stream] = self._first_window
        headers = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "x", "te": "trailers"}
        headers["content-type"] = "application/grpc"
        block = b"".join(b"\0" + varint(len(k)) + k.encode() + varint(len(v)) + v.encode() for k, v in headers.items())
        self._send(self._HEADERS, 4, self._stream, block)
        data = memoryview(struct.pack(">BI", 0, len(message) + missing) + message)
        while data:
            while not (size := min(len(data), 16384, self._windows[0], self._windows[self._stream])):
                self._listen()
            self._send(self._DATA, 0, self._stream, data[:size].tobytes())
            self._windows.subtract({0: size, self._stream: size})
            data = data[size:]

    def close(self):
        self._socket.close()


def calls_until_hung_up(address, method, message, missing=0, most=100_000):
    """How many calls one connection got through."""
    with contextlib.closing(RawConnection(address)) as connection:
        for count in range(most):
            try:
                connection.call(method, message, missing)
            except ConnectionError:
                return count
    return most
