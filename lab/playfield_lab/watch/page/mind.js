// What the policy sees and thinks at each step: its observation, its chances and its value.

import { $, actionTitle, score, write } from "./text.js";

const ONE_COLUMN = 10;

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

export function listActions(game) {
  const titles = game.actions.map((name) => actionTitle(name, game));
  $("actions").replaceChildren(...titles.map((title) => {
    const name = Object.assign(element("span", "name", title), { title });
    return element("li", "", name, element("span", "track", element("i", "fill")), element("span", "share"));
  }));
  $("actions").classList.toggle("many", titles.length > ONE_COLUMN);
  $("actions").style.setProperty("--name-width", `${Math.max(...titles.map((title) => title.length)) + 0.5}ch`);
  const [stack, height, width, channels] = game.shape;
  const kind = game.planes ? `${game.planes} planes` : channels ? "colour" : "grey";
  write("sees-note", `${stack === 1 ? "1 frame" : `${stack} frames`}, ${width} × ${height}, ${kind}`);
}

export function showChances(frame, byHand) {
  [...$("actions").children].forEach((row, index) => {
    const chance = frame.probabilities[index] ?? 0;
    row.classList.toggle("chosen", index === frame.chosen);
    row.classList.toggle("yours", byHand && index === frame.played);
    row.children[1].firstChild.style.transform = `scaleX(${chance})`;
    write(row.children[2], `${Math.round(chance * 100)}%`);
  });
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
    write("value", Math.abs(values[last]) < 100 ? values[last].toFixed(2).replace("-", "−") : score(values[last]));

    // A value that hardly moves is drawn as flat, not as noise.
    const span = Math.max(most - least, Math.abs(most) / 10, 1e-9), middle = (most + least) / 2, left = 40, margin = 6;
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
