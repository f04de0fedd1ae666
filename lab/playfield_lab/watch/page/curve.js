// The learning curve: score against steps, with random and human play, and the policies that were kept.

import { $, count, score } from "./text.js";

const MARGIN = { top: 12, right: 12, bottom: 20 };
// Until the curve has come this share of the way, drawing the human's line to scale would flatten it.
const SHARE_TO_SHOW_HUMAN = 0.15;

function shape(tag, className, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries({ class: className, ...attributes })) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function ticks(low, high, wanted) {
  const rough = (high - low) / Math.max(wanted, 2), unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough * 0.8);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function scoreRange(scores, { random, human }) {
  const known = [...scores, ...(random === null ? [] : [random])];
  let low = Math.min(...known), high = Math.max(...known);
  if (human !== null && (!scores.length || high - random >= SHARE_TO_SHOW_HUMAN * (human - random))) high = Math.max(high, human);
  if (!known.length) [low, high] = [0, 1];
  const room = (high - low || Math.abs(high) || 1) * 0.08;
  return [low - room, high + room];
}

const nearest = (points, step) => points.reduce((best, point) => (Math.abs(point[0] - step) < Math.abs(best[0] - step) ? point : best));

export class Curve {
  #svg = $("curve");
  #pointerX = null;
  #state = null;
  #stepAt = () => 0;

  /** `pick` is given the step that was clicked. */
  constructor(pick) {
    const across = (event) => event.clientX - this.#svg.getBoundingClientRect().left;
    const point = (x) => {
      this.#pointerX = x;
      this.#draw();
    };
    new ResizeObserver(() => this.#draw()).observe(this.#svg.parentElement);
    this.#svg.onpointermove = (event) => point(across(event));
    this.#svg.onpointerleave = () => point(null);
    this.#svg.onpointerup = (event) => pick(this.#stepAt(across(event)));
  }

  show(run, game, policies) {
    this.#state = { run, policies, marks: game ?? { random: null, human: null } };
    this.#draw();
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.#svg.parentElement;
    if (!this.#state || !width || !height) return;
    const { run, marks } = this.#state, points = run.curve;
    const [low, high] = scoreRange(points.map((point) => point[1]), marks);
    const levels = ticks(low, high, height / 48);
    const label = new Set(levels.map(count)).size === levels.length ? count : (level) => `${Number(level.toPrecision(8))}`;
    const left = 12 + 7 * Math.max(2, ...levels.map((level) => label(level).length));
    const right = width - MARGIN.right, bottom = height - MARGIN.bottom;
    const reached = Math.max(run.steps ?? 0, points.at(-1)?.[0] ?? 0, 100);
    const end = reached / Math.min(Math.max(run.state === "finished" ? 1 : run.share_done ?? 0, 0.85), 1);
    const x = (step) => left + (step / end) * (right - left);
    const y = (value) => bottom - ((value - low) / (high - low)) * (bottom - MARGIN.top);
    this.#stepAt = (across) => ((across - left) / (right - left)) * end;

    const plot = { x, y, left, right, bottom, high };
    const steps = ticks(0, end, width / 90).filter((step) => x(step) < width - 16);
    this.#svg.replaceChildren(
      ...levels.map((level) => shape("line", "grid", { x1: left, x2: right, y1: y(level), y2: y(level) })),
      ...levels.map((level) => shape("text", "", { x: left - 8, y: y(level) + 4, "text-anchor": "end" }, label(level))),
      ...steps.map((step) => shape("text", "", { x: x(step), y: height - 3, "text-anchor": "middle" }, step ? count(step) : "0 steps")),
      ...(points.length ? this.#line(plot, points) : [this.#emptyNote(plot)]),
      ...this.#mark(plot, "human", "Human", marks.human),
      ...this.#mark(plot, "random", "Random", marks.random),
      ...(points.length ? [...this.#policies(plot, points), ...this.#reading(plot, points)] : []),
    );
    const latest = points.length ? `score ${score(points.at(-1)[1])} after ${count(points.at(-1)[0])} steps` : "no score yet";
    this.#svg.setAttribute("aria-label", `The learning curve: ${latest}`);
  }

  #emptyNote({ left, right, bottom }) {
    return shape("text", "reading", { x: (left + right) / 2, y: bottom / 2, "text-anchor": "middle" }, "No game has finished yet");
  }

  #line({ x, y, bottom }, points) {
    const path = points.map(([step, value]) => `${x(step).toFixed(1)},${y(value).toFixed(1)}`).join(" ");
    return [
      shape("polygon", "area", { points: `${x(points[0][0])},${bottom} ${path} ${x(points.at(-1)[0])},${bottom}` }),
      shape("polyline", "line", { points: path }),
    ];
  }

  #mark({ y, left, right, high }, kind, name, value) {
    if (value === null) return [];
    // A curve starts low on the left and ends high on the right, so the other two corners are free.
    const place = kind === "human" ? { x: left + 4 } : { x: right - 4, "text-anchor": "end" };
    if (value > high) return [shape("text", kind, { ...place, y: MARGIN.top }, `↑ ${name} ${score(value)}`)];
    return [
      shape("line", kind, { x1: left, x2: right, y1: y(value), y2: y(value) }),
      shape("text", kind, { ...place, y: y(value) - 5 }, `${name} ${score(value)}`),
    ];
  }

  #policies({ x, y, right, bottom }, points) {
    const { policies } = this.#state;
    if (!policies) return [];
    const at = (steps) => ({ cx: Math.min(x(steps), right), cy: y(nearest(points, steps)[1]) });
    const roomy = policies.earlier.length <= right / 20;
    const kept = roomy ? policies.earlier.map(({ steps }) => shape("circle", "kept", { ...at(steps), r: 3 })) : [];
    const { cx, cy } = at(policies.playing.steps);
    return [...kept, shape("line", "playing", { x1: cx, x2: cx, y1: cy, y2: bottom }), shape("circle", "playing", { cx, cy, r: 6 })];
  }

  #reading({ x, left, right, bottom }, points) {
    if (this.#pointerX === null) return [];
    const [step, value] = nearest(points, this.#stepAt(this.#pointerX)), isLeft = x(step) < (left + right) / 2;
    const place = { x: x(step) + (isLeft ? 8 : -8), y: bottom / 2, "text-anchor": isLeft ? "start" : "end" };
    return [
      shape("line", "pointer", { x1: x(step), x2: x(step), y1: MARGIN.top, y2: bottom }),
      shape("text", "reading", place, `${score(value)} at ${count(step)} steps`),
    ];
  }
}
