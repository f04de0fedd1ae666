// A run's figures, above its curve.

import { $, duration, score, whole, write } from "./text.js";

const STAGES = {
  emulators: ["Emulators", "playing the games"],
  policy_server: ["Inference", "in the policy server"],
  harness: ["Harness", "or its server"],
  learner: ["Learner", "updating the weights"],
};

function figure(id, value, note = "") {
  write(id, value);
  write(`${id}-note`, note);
}

function scoreNote(run, game) {
  if (run.score === null) return "no game finished yet";
  if (game?.human == null) return `mean of ${Math.min(run.games, 20) === 1 ? "1 game" : `last ${Math.min(run.games, 20)} games`}`;
  return `${whole((100 * (run.score - game.random)) / (game.human - game.random)).replace("-", "−")}% of human`;
}

export function showFigures(run, game, isTraining) {
  const isHarness = game && !game.is_atari && !game.name.includes(":");
  const share = run.state === "finished" ? 1 : run.share_done ?? 0;
  $("progress").value = share;
  write("progress-text", run.steps === null ? "" : `${whole(run.steps)} steps · ${Math.floor(share * 100)}%`);
  figure("run-score", score(run.score), scoreNote(run, game));

  const speed = isTraining ? run.recent_steps_per_second : run.steps_per_second;
  figure("run-speed", speed ? whole(speed) : "–", isTraining ? "steps a second" : "steps a second overall");

  const spent = run.wall_seconds === null ? "–" : duration(run.wall_seconds);
  write("run-time-name", isTraining ? "Time left" : "Trained for");
  if (isTraining) figure("run-time", run.seconds_left === null ? "–" : duration(run.seconds_left), `${spent} so far`);
  else figure("run-time", spent, run.games === null ? "" : `${whole(run.games)} games`);

  // Only env clients say where their time goes.
  const stage = run.slowest_stage || (run.recent_steps_per_second && isHarness ? "harness" : "–");
  figure("run-stage", ...(Object.hasOwn(STAGES, stage) ? STAGES[stage] : [stage.replaceAll("_", " ")]));
}
