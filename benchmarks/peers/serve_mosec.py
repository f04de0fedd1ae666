"""Mosec serving a policy file:  serve_mosec.py POLICY WORKERS BATCH --address 127.0.0.1 --port N"""

import sys

import mosec
import numpy as np
import onnxruntime

POLICY, WORKERS, BATCH = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


class Policy(mosec.Worker):
    def __init__(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(POLICY, options)

    def deserialize(self, data):
        return np.frombuffer(data, np.uint8).reshape(-1, 4, 84, 84)

    def serialize(self, data):
        return data.tobytes()

    def forward(self, data):
        calls = data if BATCH > 1 else [data]
        actions = self.session.run(["logits"], {"observations": np.concatenate(calls)})[0].argmax(1)
        return np.split(actions, np.cumsum([len(call) for call in calls[:-1]], dtype=int)) if BATCH > 1 else actions


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(Policy, num=WORKERS, max_batch_size=BATCH, max_wait_time=1)
    server.run()
