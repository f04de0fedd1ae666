// Catch: a game that exists only in this file, and is learned through Play. Random play scores about 1 of 5.
//
//   playfield trainer --config catch.toml
//   playfield serve --trainer 127.0.0.1:50050
//   npm install && node catch.js 127.0.0.1:50051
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
    return { x: Math.floor(Math.random() * CELLS), y: -1 };
  }

  step(move) {
    this.paddle = Math.min(CELLS - 1, Math.max(0, this.paddle + move));
    if (++this.ball.y < CELLS - 1) return 0;
    const caught = this.ball.x === this.paddle;
    this.balls++;
    this.ball = Catch.drop();
    return caught ? 1 : 0;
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
const client = new playfield.v1.PolicyService(process.argv[2] ?? "127.0.0.1:50051", grpc.credentials.createInsecure());
const metadata = new grpc.Metadata();
const { PLAYFIELD_POLICY_TOKEN, PLAYFIELD_TRAINER_TOKEN } = process.env;
if (PLAYFIELD_POLICY_TOKEN) metadata.set("authorization", `Bearer ${PLAYFIELD_POLICY_TOKEN}`);
if (PLAYFIELD_TRAINER_TOKEN) metadata.set("playfield-trainer-token", PLAYFIELD_TRAINER_TOKEN);

// One stream for each game. Sending `reward` is all that makes it a training game.
async function playGame() {
  const game = new Catch(), stream = client.play(metadata);
  let score = 0, finished = false;
  stream.write({ game: "catch", newGame: true, screen: game.screen() });
  for await (const reply of stream) {
    finished = reply.trainingFinished;
    if (!reply.repeat) {
      stream.end();
      continue;
    }
    const reward = game.step(MOVES[reply.name]);
    score += reward;
    stream.write({ screen: game.screen(), reward, terminated: game.balls === BALLS });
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
