// Catch: move the basket under each falling ball. It knows nothing of Playfield.

export const BALLS = 10;

const CELLS = 5, CELL = 16, SIZE = CELLS * CELL;
const MOVES = { left: -1, stay: 0, right: 1 };

const drop = () => ({ x: Math.floor(Math.random() * CELLS), y: 0 });

export class Catch {
  basket = Math.floor(CELLS / 2);
  ball = drop();
  balls = 0;
  score = 0;

  get over() {
    return this.balls === BALLS;
  }

  /** Returns the reward. */
  step(move) {
    this.basket = Math.min(CELLS - 1, Math.max(0, this.basket + MOVES[move]));
    if (++this.ball.y < CELLS - 1) return 0;
    const reward = this.ball.x === this.basket ? 1 : 0;
    this.score += reward;
    this.balls++;
    this.ball = drop();
    return reward;
  }

  /** At whatever size the canvas has. */
  draw(canvas) {
    const pen = canvas.getContext("2d", { willReadFrequently: true }), scale = canvas.width / SIZE;
    pen.setTransform(scale, 0, 0, scale, 0, 0);
    pen.fillStyle = "#14171c";
    pen.fillRect(0, 0, SIZE, SIZE);
    pen.fillStyle = "#ffd166";
    pen.beginPath();
    pen.arc((this.ball.x + 0.5) * CELL, (this.ball.y + 0.5) * CELL, CELL * 0.4, 0, 2 * Math.PI);
    pen.fill();
    pen.fillStyle = "#3ddcb8";
    pen.beginPath();
    pen.roundRect(this.basket * CELL, SIZE - CELL * 0.8, CELL, CELL * 0.6, [1, 1, 6, 6]);
    pen.fill();
  }
}
