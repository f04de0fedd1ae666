// What the policy sees and thinks at each step: its observation, its chances and its value.

import { $, actionTitle, score, write } from "./text.js";

const ONE_COLUMN = 10, MOST_ROWS = 24, LIKELIEST = 10, MOST_FEATURES = 16;

export function paint(canvas, picture) {
  if (canvas.width !== picture.width || canvas.height !== picture.height) {
    [canvas.width, canvas.height] = [picture.width, picture.height];
  }
  canvas.getContext("2d", { alpha: false }).putImageData(picture, 0, 0);
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** The index of each branch's first action. */
const firstActions = (game) => game.branches.map((_, branch) => game.branches.slice(0, branch).reduce((sum, size) => sum + size, 0));

function describeInput({ shape, planes, features }) {
  const numbers = features ? [`${features} numbers`] : [];
  if (!shape?.[1]) return numbers.join();
  const [stack, height, width, channels] = shape, kind = planes ? `${planes} planes` : channels ? "colour" : "grey";
  return [stack === 1 ? "1 frame" : `${stack} frames`, `${width} × ${height}`, kind, ...numbers].join(", ");
}

export function listActions(game) {
  const count = game.actions.length > MOST_ROWS ? LIKELIEST : game.actions.length;
  const row = () => element("li", "", element("span", "name"), element("span", "track", element("i", "fill")), element("span", "share"));
  const titles = game.actions.slice(-MOST_ROWS).map((name) => actionTitle(name, game));
  $("actions").replaceChildren(...Array.from({ length: count }, row));
  $("actions").classList.toggle("many", count > ONE_COLUMN);
  $("actions").style.setProperty("--name-width", `${Math.max(...titles.map((title) => title.length)) + 1}ch`);
  write("actions-heading", count < game.actions.length ? `Likeliest of ${game.actions.length} actions` : "Actions");
  write("sees-note", describeInput(game));
}

export function showChances({ probabilities, chosen, played }, game, byHand) {
  const rows = [...$("actions").children], firsts = firstActions(game), shown = [...game.actions.keys()];
  if (rows.length < shown.length) shown.sort((one, other) => probabilities[other] - probabilities[one]);
  const isAmong = (choices, action) => choices.some((choice, branch) => firsts[branch] + choice === action);
  rows.forEach((row, place) => {
    const action = shown[place], chance = probabilities[action] ?? 0, [name, track, share] = row.children;
    if (row.dataset.action !== String(action)) {
      row.dataset.action = action;
      name.textContent = name.title = actionTitle(game.actions[action], game);
    }
    row.classList.toggle("chosen", isAmong(chosen, action));
    row.classList.toggle("yours", byHand && isAmong(played, action));
    track.firstChild.style.transform = `scaleX(${chance})`;
    write(share, `${Math.round(chance * 100)}%`);
  });
}

export function showFeatures(features) {
  const list = $("features"), shown = features.slice(0, MOST_FEATURES);
  if (list.children.length !== shown.length) list.replaceChildren(...shown.map(() => element("li", "")));
  shown.forEach((number, index) => write(list.children[index], score(number)));
}

export function showTiles(pictures) {
  const tiles = $("tiles");
  if (tiles.children.length !== pictures.length) tiles.replaceChildren(...pictures.map(() => element("canvas", "")));
  pictures.forEach((picture, index) => paint(tiles.children[index], picture));
}

export class ValuePlot {
  #canvas = $("values");
  #frame = null;
  remembered = 150;

  constructor() {
    new ResizeObserver(() => this.restyle()).observe(this.#canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.restyle());
    this.restyle();
  }

  /** Sizes and colours are read here, so that drawing a frame never makes the browser lay the page out. */
  restyle() {
    const colour = (selector) => getComputedStyle(document.querySelector(selector)).color;
    this.colours = { line: colour("#value"), gain: colour(".gain"), loss: colour(".loss"), label: colour(".axis") };
    this.font = `10px ${getComputedStyle(document.body).fontFamily}`;
    ({ clientWidth: this.width, clientHeight: this.height } = this.#canvas);
    this.#canvas.width = this.width * devicePixelRatio;
    this.#canvas.height = this.height * devicePixelRatio;
    if (this.#frame) this.show(this.#frame);
  }

  show(frame) {
    this.#frame = frame;
    const { values, rewards } = frame, { width, height, colours } = this;
    const last = values.length - 1, least = Math.min(...values), most = Math.max(...values);
    const hasTwoDecimals = Math.max(most, -least) >= 0.1 && Math.abs(values[last]) < 100;
    write("value", hasTwoDecimals ? values[last].toFixed(2).replace("-", "−") : score(values[last]));

    // A value that hardly moves is drawn as flat, not as noise.
    const span = Math.max(most - least, Math.abs(most) / 10) || 2, middle = (most + least) / 2, left = 40, margin = 6;
    const x = (index) => width - margin - ((last - index) / (this.remembered - 1)) * (width - margin - left);
    const y = (value) => height / 2 - ((value - middle) / span) * (height - 2 * margin);
    const pen = this.#canvas.getContext("2d");
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, width, height);

    Object.assign(pen, { font: this.font, fillStyle: colours.label, textBaseline: "middle" });
    for (const edge of [middle - span / 2, middle + span / 2]) pen.fillText(score(Number(edge.toPrecision(2))), 0, y(edge), left - 4);

    Object.assign(pen, { strokeStyle: colours.line, fillStyle: colours.line, lineWidth: 1.8, lineJoin: "round" });
    pen.beginPath();
    values.forEach((value, index) => pen.lineTo(x(index), y(value)));
    pen.stroke();
    pen.lineTo(x(last), height);
    pen.lineTo(x(0), height);
    pen.globalAlpha = 0.1;
    pen.fill();
    pen.globalAlpha = 1;

    const dot = (index, colour) => {
      pen.beginPath();
      pen.arc(x(index), y(values[index]), 3.2, 0, 2 * Math.PI);
      pen.fillStyle = colour;
      pen.fill();
    };
    // In a game that pays at every step, dots would only hide the line.
    const paid = Object.entries(rewards);
    if (paid.length <= Math.max(values.length / 3, 5)) {
      for (const [index, reward] of paid) dot(Number(index), reward > 0 ? colours.gain : colours.loss);
    }
    dot(last, colours.line);
  }
}
