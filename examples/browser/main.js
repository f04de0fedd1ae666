// Sixteen games of Catch train a policy as fast as they can, and one more shows it at a pace for people.

import { Session } from "/playfield.js";
import { BALLS, Catch } from "./catch.js";

const PLAYERS = 16, SEEN_PIXELS = 40, SHOWN_STEP_MS = 140, GAMES_A_POINT = 32, MOST_POINTS = 2000;

const $ = (id) => document.getElementById(id);
const smallCanvas = () => Object.assign(document.createElement("canvas"), { width: SEEN_PIXELS, height: SEEN_PIXELS });
let finished = false;

async function train(canvas) {
  const session = new Session({ game: "catch", timeout: Infinity, onStatus: showConnection });
  while (!session.trainingFinished) {
    const game = new Catch();
    let reward = 0;
    while (!game.over) {
      game.draw(canvas);
      // Sending `reward` is all that makes this a training game.
      const action = await session.step(canvas, { reward });
      reward = game.step(action.name);
      finished ||= session.trainingFinished;
    }
    await session.endGame(canvas, { reward });
    addScore(game.score);
  }
  session.close();
}

async function show(stage) {
  const session = new Session({ game: "catch", timeout: Infinity, onStatus: showConnection }), seen = smallCanvas();
  for (;;) {
    const game = new Catch();
    while (!game.over) {
      game.draw(stage);
      game.draw(seen);
      const action = await session.step(seen);
      await new Promise((resolve) => setTimeout(resolve, SHOWN_STEP_MS));
      game.step(action.name);
      $("caught").textContent = `Caught ${game.score} of ${game.balls}`;
    }
    await session.endGame();
  }
}

function showConnection(connected) {
  if (finished) $("status").textContent = "The run is finished.";
  else $("status").textContent = connected ? "Learning. Keep this page open." : "Waiting for the server…";
}

const recent = [], means = [];

function addScore(score) {
  if (recent.push(score) < GAMES_A_POINT) return;
  means.push(recent.splice(0).reduce((sum, each) => sum + each) / GAMES_A_POINT);
  if (means.length > MOST_POINTS) means.shift();
  $("score").textContent = means.at(-1).toFixed(1);
  const across = (index) => (100 * index) / Math.max(means.length - 1, 20);
  $("curve").setAttribute("points", means.map((mean, index) => `${across(index)},${BALLS - mean}`).join(" "));
}

const players = Array.from({ length: PLAYERS }, smallCanvas);
$("players").append(...players);
const training = Promise.all(players.map(train)).then(() => showConnection(true));
Promise.all([training, show($("stage"))]).catch((error) => ($("status").textContent = error.message));
