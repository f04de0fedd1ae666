"""Triton, with its Python backend, serving a policy file:  serve_triton.py POLICY WORKERS PORT"""

import signal
import sys

import numpy as np
import onnxruntime
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

# A background job inherits an ignored SIGINT, which is the only way to stop Triton with its children.
signal.signal(signal.SIGINT, signal.default_int_handler)
policy, workers, port = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(policy, options)


@batch
def infer(observations):
    return {"actions": session.run(["logits"], {"observations": observations})[0].argmax(1)[:, None]}


config = TritonConfig(grpc_address="127.0.0.1", grpc_port=port, allow_http=False, allow_metrics=False)
with Triton(config=config) as triton:
    triton.bind(
        model_name="pong",
        infer_func=[infer] * workers,
        inputs=[Tensor(name="observations", dtype=np.uint8, shape=(4, 84, 84))],
        outputs=[Tensor(name="actions", dtype=np.int64, shape=(1,))],
        config=ModelConfig(max_batch_size=64),
    )
    triton.serve()
