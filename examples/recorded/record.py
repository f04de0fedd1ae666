"""Writes this folder's files again. Run it when examples/policies/pong.onnx changes.

The observations come from ale-py's own vector env and the actions from plain onnxruntime, so they owe nothing to Play.
"""

from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from ale_py.vector_env import AtariVectorEnv

HERE, STEPS, SKIPPED = Path(__file__).parent, 6, 24

policy = onnxruntime.InferenceSession(HERE.parent / "policies" / "pong.onnx")
seen = AtariVectorEnv("pong", 1, noop_max=0)
# One frame a step at the screen's own size, which is the raw screen.
raw = AtariVectorEnv("pong", 1, noop_max=0, frameskip=1, maxpool=False, grayscale=False, img_height=210, img_width=160)
names = [action.name for action in seen.ale.get_action_set()]
seen.reset(seed=0)
raw.reset(seed=0)

# The recording starts once the ball is in play, as if that were a new game: one screen, and a stack of zeros.
action = np.zeros(1, np.int64)
for _ in range(SKIPPED):
    seen.step(action)
    screens = [raw.step(action)[0][0, -1] for _ in range(4)][-1:]
first = cv2.resize(cv2.cvtColor(screens[0], cv2.COLOR_RGB2GRAY), (84, 84), interpolation=cv2.INTER_AREA)
frames, chosen = [*np.zeros((3, 84, 84), np.uint8), first], []
for step in range(STEPS):
    for name, screen in zip(("screen", "previous"), screens, strict=False):
        cv2.imwrite(HERE / f"{step}-{name}.png", screen[..., ::-1])
    observation = np.array(frames[-4:])
    (HERE / f"{step}-observation.bin").write_bytes(observation.tobytes())
    action = policy.run(["logits"], {"observations": observation[None]})[0].argmax(1)
    chosen.append(names[action[0]])
    frames.append(seen.step(action)[0][0, -1])
    screens = [raw.step(action)[0][0, -1] for _ in range(4)][:-3:-1]
(HERE / "actions.txt").write_text("\n".join(chosen) + "\n")
