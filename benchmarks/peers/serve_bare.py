"""A Python gRPC server with no checks, limits, metrics or batching:  serve_bare.py POLICY PORT"""

import asyncio
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import lz4.block
import numpy as np
import uvloop

from playfield.cores import usable_cores
from playfield_cli.process import keep_freed_memory
from playfield_policy_server.inference.model import MAX_BATCH, open_session

SESSION, THREADS = open_session(Path(sys.argv[1]).read_bytes()), ThreadPoolExecutor(usable_cores())


def actions(observations):
    return SESSION.run(["logits"], {"observations": observations})[0].argmax(1).tobytes()


async def act(requests, context):
    while data := await context.read():
        batch = np.frombuffer(lz4.block.decompress(data), np.uint8).reshape(-1, 4, 84, 84)
        if len(batch) == 1:
            await context.write(actions(batch))
            continue
        parts = np.array_split(batch, max(usable_cores(), len(batch) // MAX_BATCH))
        answers = [asyncio.wrap_future(THREADS.submit(actions, part)) for part in parts]
        await context.write(b"".join(await asyncio.gather(*answers)))


async def serve():
    handler = grpc.method_handlers_generic_handler("Bare", {"Act": grpc.stream_stream_rpc_method_handler(act)})
    server = grpc.aio.server(handlers=[handler])
    server.add_insecure_port(f"127.0.0.1:{sys.argv[2]}")
    await server.start()
    await server.wait_for_termination()


signal.signal(signal.SIGINT, signal.SIG_DFL)
keep_freed_memory(32)
uvloop.run(serve())
