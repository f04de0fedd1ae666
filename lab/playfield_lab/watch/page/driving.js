// Playing by hand: from held keys and buttons to one of the game's actions.

import { $, actionTitle } from "./text.js";

const KEYS = {
  ArrowUp: "UP", ArrowDown: "DOWN", ArrowLeft: "LEFT", ArrowRight: "RIGHT", Space: "FIRE",
  KeyW: "UP", KeyS: "DOWN", KeyA: "LEFT", KeyD: "RIGHT",
};
const LABELS = { LEFT: "←", UP: "↑", DOWN: "↓", RIGHT: "→", FIRE: "Fire" };
const MOST_BUTTONS = 100, REPEAT_AFTER_MS = 250;
// Pong's paddle goes up and down, though its actions say right and left.
const PONG = { UP: "RIGHT", DOWN: "LEFT" };

/** The joystick's parts that an action's name stands for, or null if it is no joystick's. */
function partsOf(name) {
  const plain = name.toUpperCase().replace(/[\s_+-]/g, "").replace(/^(MOVE|GO)/, "").replace(/JUMP|SHOOT|FLAP/, "FIRE");
  if (/^(NOOP|NONE|NOTHING|STAY|IDLE|WAIT)$/.test(plain)) return [];
  const match = plain.match(/^(UP|DOWN)?(LEFT|RIGHT)?(FIRE)?$/);
  return plain && match ? match.slice(1).filter(Boolean) : null;
}

export class Driving {
  /** By key or pointer, oldest first: a part of the joystick, or an action's index. */
  #held = new Map();
  #buttons = new Map();
  #repeat = 0;

  constructor(game, order) {
    this.order = order;
    this.parts = game.actions.map(partsOf);
    this.turned = game.name === "pong" ? PONG : {};
    const used = new Set(this.parts.flat());
    const joystick = game.name === "pong" ? ["UP", "DOWN", "FIRE"] : Object.keys(LABELS).filter((part) => used.has(part));
    const labelled = this.parts.includes(null)
      ? game.actions.slice(0, MOST_BUTTONS).map((name, index) => [index, actionTitle(name, game), null])
      : joystick.map((part) => [part, LABELS[part], part.toLowerCase()]);
    $("pad").replaceChildren(...labelled.map((entry) => this.#button(...entry)));
  }

  /** Without an action for doing nothing, the game waits for a key. */
  get waitsForKeys() {
    return !this.parts.some((parts) => parts?.length === 0);
  }

  #button(control, label, spoken) {
    const button = document.createElement("button");
    button.textContent = label;
    if (spoken) button.ariaLabel = spoken;
    button.onpointerdown = (event) => {
      button.setPointerCapture(event.pointerId);
      this.#hold(event.pointerId, control);
    };
    button.onlostpointercapture = (event) => this.release(event.pointerId);
    button.oncontextmenu = (event) => event.preventDefault();
    button.onclick = (event) => {
      const byKeyboard = event.detail === 0;
      if (!byKeyboard) return;
      this.#hold("click", control);
      this.release("click");
    };
    this.#buttons.set(control, button);
    return button;
  }

  /** Returns whether the key is one of the game's. */
  press(code) {
    const place = Number(code.match(/^(?:Digit|Numpad)([1-9])$/)?.[1]);
    const control = place <= this.parts.length ? place - 1 : KEYS[code];
    if (control === undefined) return false;
    if (!this.#held.has(code)) this.#hold(code, control);
    return true;
  }

  #hold(source, control) {
    this.#held.set(source, control);
    this.#send("hold");
    if (!this.waitsForKeys) return;
    // As in typing, a press is one move, and a key repeats only once it has been held for a moment.
    this.order({ rest: null });
    clearTimeout(this.#repeat);
    this.#repeat = setTimeout(() => this.#send("rest"), REPEAT_AFTER_MS);
  }

  release(source) {
    if (this.#held.delete(source)) this.#send("rest");
  }

  releaseAll() {
    this.#held.clear();
    this.#send("rest");
  }

  #send(order) {
    const controls = [...this.#held.values()];
    for (const [control, button] of this.#buttons) button.classList.toggle("held", controls.includes(control));
    this.order({ [order]: this.#action(controls) });
  }

  /** The action that uses most of what is held. Between equals, the newest key wins. */
  #action(controls) {
    const direct = controls.findLast((control) => typeof control === "number");
    if (direct !== undefined) return direct;
    const held = controls.map((part) => this.turned[part] ?? part);
    let best = null, bestFit = -1;
    this.parts.forEach((parts, index) => {
      if (!parts?.every((part) => held.includes(part))) return;
      const fit = parts.length + (parts.includes(held.at(-1)) ? 0.5 : 0);
      if (fit > bestFit) [best, bestFit] = [index, fit];
    });
    return best;
  }
}
