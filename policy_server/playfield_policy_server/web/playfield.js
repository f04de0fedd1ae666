// Plays a game that lives in a page with a Playfield policy, and trains the policy if it is sent rewards.
//
//   import { Session } from "/playfield.js";
//   const session = new Session();
//   const action = await session.step(canvas, { reward });   // action.name, action.index, action.repeat
//   await session.endGame(canvas, { reward });

const WORTH_RETRYING = ["UNAVAILABLE", "INTERNAL", "CANCELLED"];
const FIRST_WAIT_MS = 50, LONGEST_WAIT_MS = 2000;
// A reply may wait 10 s for the trainer. Much longer than that, and the connection has died without a word.
const SILENCE_MS = 20000;

export class PlayfieldError extends Error {
  name = "PlayfieldError";

  /** `status` is gRPC's name for it, such as "INVALID_ARGUMENT". */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class Session {
  /** True once the training run is over. Play goes on. */
  trainingFinished = false;

  #url; #protocols; #timeout; #onStatus; #background; #fields;
  #socket = null; #pending = null; #scratch = null;
  #history = []; #revision = ""; #inGame = false; #closed = false; #connected = null;

  /**
   * url: the server's; by default the one that this file came from.
   * token, trainerToken: if the server has them.
   * timeout: seconds that one step may take, reconnecting included.
   * onStatus: called with true or false as the connection comes and goes.
   * background: the CSS colour behind transparent pixels; by default the page's.
   * Anything else is a field of every PlayRequest, such as game, policy, greedy or returnProbabilities.
   */
  constructor({ url, token, trainerToken, timeout = 60, onStatus, background, ...fields } = {}) {
    const base = url ? String(url).replace(/\/*$/, "/") : import.meta.url;
    this.#url = new URL("v1/play", new URL(base, globalThis.location?.href)).href.replace(/^http/, "ws");
    // A page can give a WebSocket no other header, and a URL would end up in logs.
    this.#protocols = ["playfield", ...asProtocol("token", token), ...asProtocol("trainer-token", trainerToken)];
    [this.#timeout, this.#onStatus, this.#background, this.#fields] = [timeout, onStatus, background, fields];
  }

  /**
   * One decision. `screen` is a canvas, an image, a video, an ImageData or a PNG file's bytes, and is read at once.
   * The options are fields of the PlayRequest, such as reward, lifeLost, previousScreen and newGame.
   * The first step, and the first after a game's end, begin a game.
   */
  async step(screen, { previousScreen, ...fields } = {}) {
    if (this.#pending) throw new PlayfieldError("FAILED_PRECONDITION", "await each step before the next; two games need two sessions");
    // JSON would turn it into null, and the step would quietly have no reward.
    if (fields.reward != null && !Number.isFinite(fields.reward)) {
      throw new PlayfieldError("INVALID_ARGUMENT", `reward: expected a finite number, got ${fields.reward}`);
    }
    const ends = Boolean(fields.terminated || fields.truncated);
    const newGame = Boolean(fields.newGame) || !(this.#inGame || ends);
    const screens = { screen: this.#encode(screen), previousScreen: this.#encode(previousScreen) };
    this.#pending = {};
    try {
      const reply = await this.#deliver({ ...this.#fields, ...fields, ...screens, newGame });
      const earlier = newGame ? [] : this.#history;
      this.#history = ends ? [] : [...earlier, screens].slice(-Math.max(reply.history, 1));
      [this.#inGame, this.#revision] = [!ends, reply.revision];
      this.trainingFinished ||= reply.trainingFinished;
      return reply;
    } finally {
      this.#pending = null;
    }
  }

  /** Reports a game's last step. `truncated` means that it was cut off rather than over. */
  async endGame(screen, { truncated = false, ...fields } = {}) {
    await this.step(screen, { ...fields, truncated, terminated: !truncated });
  }

  close() {
    this.#closed = true;
    this.#fail("CANCELLED", "the session is closed");
  }

  async #deliver(request) {
    const deadline = performance.now() + this.#timeout * 1000;
    for (let wait = FIRST_WAIT_MS; !this.#closed; wait = Math.min(2 * wait, LONGEST_WAIT_MS)) {
      try {
        const reply = await this.#exchange(request, Math.min(deadline - performance.now(), SILENCE_MS));
        this.#report(true);
        return reply;
      } catch (error) {
        if (this.#closed || !WORTH_RETRYING.includes(error.status)) throw error;
        // The server ends old and idle streams as a matter of routine, so one failure is no outage.
        if (wait > FIRST_WAIT_MS) this.#report(false);
        if (performance.now() + wait > deadline) throw error;
        await new Promise((resolve) => setTimeout(resolve, wait * (0.5 + Math.random() / 2)));
      }
    }
    throw new PlayfieldError("CANCELLED", "the session is closed");
  }

  #exchange(request, patience) {
    const isNew = !this.#socket;
    // With the last few screens, any replica rebuilds this game's frame stack.
    const resumed = isNew && !request.newGame ? { history: this.#history, gameRevision: this.#revision } : {};
    const text = JSON.stringify({ ...request, ...resumed });
    const timer = setTimeout(() => this.#fail("UNAVAILABLE", `${this.#url} does not answer`), patience);
    return new Promise((resolve, reject) => {
      this.#pending = { resolve, reject };
      if (isNew) this.#open(text);
      else this.#socket.send(text);
    }).finally(() => clearTimeout(timer));
  }

  #open(firstText) {
    const socket = (this.#socket = new WebSocket(this.#url, this.#protocols));
    socket.onopen = () => socket.send(firstText);
    socket.onmessage = ({ data }) => {
      const reply = JSON.parse(data);
      if (reply.error) this.#fail(reply.status, reply.error);
      else this.#pending?.resolve(reply);
    };
    // A browser tells a script no more than this.
    socket.onclose = () => this.#fail("UNAVAILABLE", `no connection to ${this.#url}; is it running, and is this page in its --allow-origins?`);
  }

  #fail(status, message) {
    if (this.#socket) {
      this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
      this.#socket = null;
    }
    this.#pending?.reject?.(new PlayfieldError(status, message));
  }

  #report(connected) {
    if (connected === this.#connected) return;
    this.#connected = connected;
    this.#onStatus?.(connected);
  }

  #encode(screen) {
    if (screen == null) return undefined;
    if (screen instanceof ArrayBuffer || screen instanceof Uint8Array) {
      return { format: "PIXEL_FORMAT_PNG", data: base64(new Uint8Array(screen)) };
    }
    const { data, width, height } = screen.data ? screen : this.#pixels(screen.canvas ?? screen);
    return { format: "PIXEL_FORMAT_RGBA", width, height, data: base64(new Uint8Array(data.buffer, data.byteOffset, data.byteLength)) };
  }

  /** The server ignores alpha, so black shapes on a clear canvas would vanish without a background. */
  #pixels(source) {
    const width = source.videoWidth ?? source.naturalWidth ?? source.width;
    const height = source.videoHeight ?? source.naturalHeight ?? source.height;
    if (!(width > 0 && height > 0)) throw new PlayfieldError("INVALID_ARGUMENT", "screen: expected a canvas or an image with a size");
    if (this.#scratch?.canvas.width !== width || this.#scratch.canvas.height !== height) {
      this.#scratch = new OffscreenCanvas(width, height).getContext("2d", { alpha: false, willReadFrequently: true });
      this.#scratch.fillStyle = this.#background ??= colourBehind(source);
    }
    this.#scratch.fillRect(0, 0, width, height);
    this.#scratch.drawImage(source, 0, 0);
    return this.#scratch.getImageData(0, 0, width, height);
  }
}

function colourBehind(source) {
  for (let element = source; element?.isConnected; element = element.parentElement) {
    const colour = getComputedStyle(element).backgroundColor;
    if (!/^rgba|\//.test(colour)) return colour;
  }
  return "white";
}

function base64(bytes) {
  if (bytes.toBase64) return bytes.toBase64();
  let text = "";
  for (let at = 0; at < bytes.length; at += 8192) text += String.fromCharCode.apply(null, bytes.subarray(at, at + 8192));
  return btoa(text);
}

function asProtocol(kind, token) {
  if (!token) return [];
  return [`${kind}.${base64(new TextEncoder().encode(token)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`];
}
