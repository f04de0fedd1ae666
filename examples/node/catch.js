// Catch: a game that exists only in this file, and is learned through Play. Random play scores about 0 of 5.
// A ball may be a bomb, which only the game's numbers tell, and which must meet a raised shield.
//
//   npm install
//   playfield train catch --actions "left,stay,right; open,shield" --features 2 --frame-height 4 --frame-width 4 --target-score 4.8 -- node catch.js
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const CELLS = 4, CELL_PIXELS = 20, SIZE = CELLS * CELL_PIXELS, BALLS = 5, PLAYERS = 16;
const MOVES = { left: -1, stay: 0, right: 1 };

class Catch {
  paddle = 2;
  balls = 0;
  ball = Catch.drop();

  static drop() {
    return { x: Math.floor(Math.random() * CELLS), y: -1, bomb: Math.random() < 0.3 };
  }

  step(move, shielded) {
    this.paddle += move;
    if (++this.ball.y < CELLS - 1) return 0;
    const reached = this.ball.x === this.paddle, right = shielded === this.ball.bomb;
    this.balls++;
    this.ball = Catch.drop();
    return reached ? (right ? 1 : -1) : 0;
  }

  /** What every request says of the game. The paddle may not move into a wall. */
  state() {
    const legal = [this.paddle > 0, true, this.paddle < CELLS - 1, true, true];
    return { screen: this.screen(), features: [Number(this.ball.bomb), BALLS - this.balls], legal };
  }

  screen() {
    const data = Buffer.alloc(SIZE * SIZE);
    for (const [x, y, shade] of [[this.paddle, CELLS - 1, 128], [this.ball.x, Math.max(this.ball.y, 0), 255]]) {
      for (let row = y * CELL_PIXELS; row < (y + 1) * CELL_PIXELS; row++) {
        data.fill(shade, row * SIZE + x * CELL_PIXELS, row * SIZE + (x + 1) * CELL_PIXELS);
      }
    }
    return { data, format: "PIXEL_FORMAT_GREY", width: SIZE, height: SIZE };
  }
}

const includeDirs = [fileURLToPath(new URL("../../protos", import.meta.url))];
const { playfield } = grpc.loadPackageDefinition(loader.loadSync("playfield/v1/policy.proto", { includeDirs }));
const address = process.argv[2] ?? process.env.PLAYFIELD_ADDRESS ?? "127.0.0.1:50051";
const client = new playfield.v1.PolicyService(address, grpc.credentials.createInsecure());
const metadata = new grpc.Metadata();
const { PLAYFIELD_POLICY_TOKEN, PLAYFIELD_TRAINER_TOKEN } = process.env;
if (PLAYFIELD_POLICY_TOKEN) metadata.set("authorization", `Bearer ${PLAYFIELD_POLICY_TOKEN}`);
if (PLAYFIELD_TRAINER_TOKEN) metadata.set("playfield-trainer-token", PLAYFIELD_TRAINER_TOKEN);

// One stream for each game. Sending `reward` is all that makes it a training game.
async function playGame() {
  const game = new Catch(), stream = client.play(metadata);
  let score = 0, finished = false;
  stream.write({ game: "catch", newGame: true, ...game.state() });
  for await (const reply of stream) {
    finished = reply.trainingFinished;
    if (!reply.repeat) {
      stream.end();
      continue;
    }
    const reward = game.step(MOVES[reply.names[0]], reply.names[1] === "shield");
    score += reward;
    stream.write({ ...game.state(), reward, terminated: game.balls === BALLS });
  }
  return { score, finished };
}

const scores = [];
await Promise.all(Array.from({ length: PLAYERS }, async () => {
  for (let finished = false, failures = 0; !finished; ) {
    try {
      const result = await playGame();
      [finished, failures] = [result.finished, 0];
      if (scores.push(result.score) === 50) {
        console.log(`mean of 50 games: ${scores.splice(0).reduce((a, b) => a + b) / 50}`);
      }
    } catch (error) {
      if (error.code !== grpc.status.UNAVAILABLE || ++failures > 60) throw error;
      await new Promise((resolve) => setTimeout(resolve, 500));
    }
  }
}));
client.close();
