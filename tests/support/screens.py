"""Raw screens from a bare emulator, in step with the env client's."""

import numpy as np
from ale_py import Action, ALEInterface, roms


def bare_emulator(name):
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0)
    ale.loadROM(str(roms.get_rom_path(name)))
    return ale


def restart(ale):
    """As ale-py's vector env begins a game when it plays no no-ops."""
    ale.reset_game()
    if Action.FIRE in ale.getMinimalActionSet():
        ale.act(Action.FIRE)


def hold(ale, ale_code, frames=4):
    """Returns the reward and the last two screens, newest first."""
    reward, screens = 0, []
    for _ in range(frames):
        reward += ale.act(Action(ale_code))
        screens.append(ale.getScreenRGB())
    return reward, screens[:-3:-1]


def asymmetric_screen(seed, height=97, width=131):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)
