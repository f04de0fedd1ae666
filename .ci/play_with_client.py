"""Plays the first points of Pong through a client that another Python has installed, which has no emulator."""

import re
import subprocess
import sys
from pathlib import Path

import ale_py

PONG = Path(__file__).parent.parent / "examples" / "policies" / "pong.onnx"
POINTS = 7

CLIENT = """
import sys
import numpy as np
from playfield import PolicyClient

with PolicyClient(sys.argv[1]) as client, client.play("pong", greedy=True) as session:
    assert client.act(np.zeros((3, *client.spec().game.observation_shape), np.uint8)).actions.shape == (3,)
    new_game = True
    while data := sys.stdin.buffer.read(2 * 210 * 160 * 3):
        previous, screen = np.frombuffer(data, np.uint8).reshape(2, 210, 160, 3)
        action = session.step(screen, previous, new_game=new_game)
        print(action.ale_code, action.repeat, flush=True)
        new_game = False
"""


def play(client: subprocess.Popen) -> list[int]:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator = ale_py.ALEInterface()
    emulator.setFloat("repeat_action_probability", 0)
    emulator.loadROM(ale_py.roms.get_rom_path("pong"))
    screens, points = [emulator.getScreenRGB()] * 2, []
    while len(points) < POINTS:
        client.stdin.write(screens[0].tobytes() + screens[1].tobytes())
        client.stdin.flush()
        code, repeat = map(int, client.stdout.readline().split())
        for _ in range(repeat):
            if reward := emulator.act(code):
                points.append(reward)
            screens = [screens[1], emulator.getScreenRGB()]
    return points


serve = [sys.executable, "-m", "playfield_cli", "serve", PONG, "--listen=127.0.0.1:0", "--drain-seconds=0"]
with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
    try:
        address = next(found[1] for line in server.stderr if (found := re.search(r"listening on (\S+)", line)))
        command = [sys.argv[1], "-I", "-c", CLIENT, address]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
            points = play(client)
    finally:
        server.terminate()
print(f"won {points.count(1)} of {POINTS} points")
sys.exit(client.returncode or sum(points) <= 0)
