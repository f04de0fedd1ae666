// The watch page: shows what the server tells, and turns keys and clicks into orders.

import { Curve } from "./curve.js";
import { Driving } from "./driving.js";
import { showFigures } from "./figures.js";
import { Link } from "./link.js";
import { ValuePlot, listActions, paint, showChances, showFeatures, showTiles } from "./mind.js";
import { $, count, gameTitle, score, write } from "./text.js";

const RUN_STATES = {
  starting: ["Starting", ""],
  training: ["Training", "good"],
  finished: ["Finished", "good"],
  quiet: ["No progress", "warning", "The run has reported no progress for a while. Its terminal may say why."],
  stopped: ["Stopped", "warning", "The run stopped before its end. The same train command resumes it, and this page will follow."],
};
const SLIDER_SETTLES_MS = 1500;
const PANELS_MS = 50, SPARING_PANELS_MS = 300, LAST_FRAME_MS = 80, FEW_CORES = 4;
const SMOOTH_FROM_WIDTH = 320;

/** The newest of each kind of news, under the server's names. */
let known = {};
let isConnected = false, wasLost = false, driving = null, sliderMovedAt = -Infinity;
let newestFrame = null, panelsShownAt = -Infinity, panelsTimer = 0;

const values = new ValuePlot();
const curve = new Curve(pickNearest);
const link = new Link({
  connected() {
    [isConnected, wasLost] = [true, false];
    known = { ...known, error: null, over: false, run: null };
  },
  lost() {
    [isConnected, wasLost] = [false, true];
    showStatus();
    showControls();
  },
  needsToken(wasWrong) {
    isConnected = false;
    if (wasWrong) write("login-text", "That token was refused. Enter the policy token that the command was started with.");
    $("login").showModal();
  },
  news: hear,
  frame: showFrame,
});
const order = (what) => link.order(what);
const isDriver = () => isConnected && known.controls?.driver === known.you;
const canPlay = () => isConnected && Boolean(known.controls && known.pace) && !known.over;

function hear(news) {
  if ("pulse" in news) return;
  Object.assign(known, news);
  if (news.source) $("speed").replaceChildren(...news.source.speeds.map((speed) => new Option(`${speed}×`, speed)));
  if (news.game) {
    listActions(news.game);
    driving = new Driving(news.game, order);
  }
  if (news.pace) {
    values.remembered = news.pace.remembered;
    write("values-span", `${Math.round(news.pace.remembered / news.pace.steps_per_second)} s ago`);
  }
  showStatus();
  showControls();
  showLearning();
}

function showFrame(frame) {
  paint($("screen"), frame.pictures[0]);
  $("screen").dataset.step = frame.all_steps;
  newestFrame = frame;
  clearTimeout(panelsTimer);
  // On a small machine, the browser takes its time from the run.
  const isSparing = known.run?.state === "training" && navigator.hardwareConcurrency <= FEW_CORES;
  const wait = panelsShownAt + (isSparing ? SPARING_PANELS_MS : PANELS_MS) - performance.now();
  if (wait <= 0) showPanels();
  else panelsTimer = setTimeout(showPanels, wait + LAST_FRAME_MS);
}

function showPanels() {
  const frame = newestFrame, [screen, ...tiles] = frame.pictures;
  panelsShownAt = performance.now();
  $("screen").classList.toggle("smooth", screen.width > SMOOTH_FROM_WIDTH);
  $("viewport").style.setProperty("--shape", `${screen.width} / ${screen.height}`);
  write("score", score(frame.score));
  write("game-count", `Game ${frame.game}${frame.last_score === null ? "" : ` · last scored ${score(frame.last_score)}`}`);
  if (known.game) showChances(frame, known.game, known.controls?.driver != null);
  showTiles(tiles);
  showFeatures(frame.features);
  values.show(frame);
}

/** The pill's word, its tone, and what the banner has to add. */
function status() {
  const { run, notice, source } = known;
  if (known.over) {
    if (run?.state === "finished") return ["Finished", "good", "The run is finished, and this page's command has ended. To see more, start playfield watch on the run."];
    return ["Stopped", "warning", "The command has ended. This page reconnects if it is started again at this address."];
  }
  if (wasLost) return ["Disconnected", "bad", `${known.error ? `Refused: ${known.error}` : "The connection was lost"}. Trying to reconnect.`];
  if (run) {
    const [word, tone, banner] = RUN_STATES[run.state];
    return [word, tone, [banner, notice?.kind === "elsewhere" && notice.text].filter(Boolean).join(" ")];
  }
  if (!source || source.kind === "run") return ["Connecting", ""];
  if (notice === undefined) return ["Starting", ""];
  if (notice) return [notice.kind === "waiting" ? "No server" : "Failed", "bad"];
  return [source.kind === "server" ? "Live" : "Playing", "good"];
}

function showStatus() {
  const { game, source, notice } = known, [word, tone, banner = ""] = status();
  write("state", word);
  write("banner", banner);
  $("state").dataset.tone = $("banner").dataset.tone = tone;
  $("banner").hidden = !banner;
  document.body.classList.toggle("stale", wasLost && !known.over);
  if (game) write("title", gameTitle(game));
  if (source) write("subtitle", [game?.algorithm.toUpperCase(), source.name].filter(Boolean).join(" · "));
  $("subtitle").title = source?.name ?? "";
  document.title = [game && gameTitle(game), word, "Playfield"].filter(Boolean).join(" · ");

  const main = document.querySelector("main").classList;
  main.toggle("no-run", Boolean(source) && source.kind !== "run");
  main.toggle("no-game", notice?.kind === "elsewhere" && source?.kind === "run");
  $("notice").hidden = notice === null;
  if (notice) write("notice-text", notice.text);
  write("notice-detail", notice?.detail ?? "");
}

function policyName({ revision, steps }) {
  if (steps === null) return `revision ${revision}`;
  if (steps) return `${count(steps)} steps`;
  // An imported policy does not know for how long it was trained.
  return known.source.kind === "run" ? "untrained" : known.game?.algorithm ?? "";
}

function showControls() {
  $("transport").disabled = !canPlay();
  const { controls, policies } = known, mine = isDriver();
  if (!controls) return;
  $("pause").querySelector("use").setAttribute("href", controls.paused ? "#i-play" : "#i-pause");
  $("pause").ariaLabel = controls.paused ? "Play" : "Pause";
  $("speed").value = controls.speed;
  write($("take-over").firstChild, mine ? "Hand back" : "Take over");
  $("console").classList.toggle("driving", mine);
  $("pad").hidden = !mine;
  write("actions-note", controls.driver === null ? "chance of each" : "what the policy would do");

  const policy = policies ? `Policy · ${policyName(policies.playing)}` : "";
  write("player", mine ? "You are playing" : controls.driver === null ? policy : "Another page is playing");
  const flag = controls.paused ? "Paused" : mine && driving?.waitsForKeys ? "The game waits for your move" : "";
  write("flag", flag);
  $("flag").hidden = !flag;
}

function showLearning() {
  const { run, game, source, policies } = known, isRun = source?.kind === "run";
  $("learning").hidden = !(isRun || policies?.earlier.length);
  $("run").hidden = !isRun;
  write("learning-heading", isRun ? "Learning" : "Revisions");
  if (run) {
    showFigures(run, game, !known.over && ["starting", "training", "quiet"].includes(run.state));
    curve.show(run, game, policies);
  }
  if (!policies) return;
  const slider = $("history"), { earlier, playing } = policies;
  slider.disabled = !earlier.length;
  slider.max = earlier.length;
  const place = earlier.findIndex(({ revision }) => revision === playing.revision);
  const wanted = place < 0 ? earlier.length : place;
  // News that was sent before the slider moved must not pull it back.
  if (performance.now() - sliderMovedAt > SLIDER_SETTLES_MS) slider.value = wanted;
  labelSlider();
}

function labelSlider() {
  const { earlier, newest_steps: steps } = known.policies, chosen = earlier[$("history").value];
  const text = chosen ? `Earlier · ${policyName(chosen)}` : `Newest · ${policyName({ steps })}`;
  write("history-text", text);
  $("history").ariaValueText = text;
}

function pick(place) {
  if (!known.policies) return;
  sliderMovedAt = performance.now();
  $("history").value = place;
  labelSlider();
  order({ revision: known.policies.earlier[$("history").value]?.revision ?? "" });
}

function pickNearest(step) {
  if (!known.policies) return;
  const { earlier, newest_steps: newest } = known.policies;
  const distances = [...earlier.map(({ steps }) => steps), newest].map((steps) => Math.abs(steps - step));
  pick(distances.indexOf(Math.min(...distances)));
}

function changeSpeed(by) {
  const { speeds } = known.source, speed = speeds[speeds.indexOf(known.controls.speed) + by];
  if (speed) order({ speed });
}

function takeOver(wanted) {
  order({ take_over: wanted });
  driving?.releaseAll();
}

const togglePause = () => order({ pause: !known.controls.paused });
const SHORTCUTS = {
  "p": togglePause,
  " ": togglePause,
  ".": () => order({ step: true }),
  "n": () => order({ new_game: true }),
  "t": () => takeOver(!isDriver()),
  "escape": () => takeOver(false),
  "-": () => changeSpeed(-1),
  "+": () => changeSpeed(1),
  "=": () => changeSpeed(1),
  "[": () => pick(Number($("history").value) - 1),
  "]": () => pick(Number($("history").value) + 1),
  "?": () => $("keys").showModal(),
};

addEventListener("keydown", (event) => {
  const isBrowsers = event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph"));
  if (isBrowsers || document.querySelector("dialog[open]") || !canPlay()) return;
  if (isDriver() && driving.press(event.code)) return event.preventDefault();
  const key = event.key.toLowerCase(), pressesAButton = key === " " && event.target.matches("button, select");
  if (!Object.hasOwn(SHORTCUTS, key) || pressesAButton) return;
  event.preventDefault();
  if (!event.repeat || key === ".") SHORTCUTS[key]();
});
addEventListener("keyup", (event) => {
  // Some browsers click the focused button when Space comes up.
  if (isDriver() && event.code === "Space") event.preventDefault();
  driving?.release(event.code);
});
addEventListener("blur", () => isDriver() && driving.releaseAll());

$("pause").onclick = togglePause;
$("step").onclick = SHORTCUTS["."];
$("new-game").onclick = SHORTCUTS.n;
$("take-over").onclick = SHORTCUTS.t;
$("show-keys").onclick = SHORTCUTS["?"];
$("speed").onchange = () => order({ speed: Number($("speed").value) });
$("history").oninput = () => pick($("history").value);
$("login").oncancel = (event) => event.preventDefault();
$("login").onclose = () => {
  link.connect($("token").value.trim());
  $("token").value = "";
};

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  values.restyle();
}

$("theme").onclick = () => {
  const now = document.documentElement.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  setTheme(now === "dark" ? "light" : "dark");
  sessionStorage.theme = document.documentElement.dataset.theme;
};
setTheme(sessionStorage.theme ?? "");
