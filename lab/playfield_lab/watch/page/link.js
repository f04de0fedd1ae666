// The WebSocket to `playfield watch`. It reconnects by itself, and rests while the page is hidden.

const RETRY_MS = 1000, SILENCE_MS = 8000, FRAMES_A_RECEIPT = 4;
const OPAQUE = 0xff000000;

const decoder = new TextDecoder();
/** Each frame is unpacked into the last one's memory. */
const pictures = [];

const asProtocol = (token) => "token." + btoa(String.fromCharCode(...new TextEncoder().encode(token)))
  .replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

async function inflate(deflated) {
  const { readable, writable } = new DecompressionStream("deflate"), writer = writable.getWriter(), reader = readable.getReader();
  writer.write(deflated);
  writer.close();
  const parts = [];
  for (let part; (part = (await reader.read()).value); ) parts.push(part);
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole.buffer;
}

function readFrame(buffer) {
  const end = 4 + new DataView(buffer).getUint32(0, true), runs = new Uint32Array(buffer.slice(end));
  const frame = JSON.parse(decoder.decode(new Uint8Array(buffer, 4, end - 4)));
  let next = 0;
  frame.pictures = frame.pictures.map(([width, height], index) => {
    if (pictures[index]?.width !== width || pictures[index].height !== height) pictures[index] = new ImageData(width, height);
    const pixels = new Uint32Array(pictures[index].data.buffer);
    // A run has its length where a pixel has its alpha.
    for (let at = 0; at < pixels.length && next < runs.length; next++) {
      pixels.fill(runs[next] | OPAQUE, at, (at += runs[next] >>> 24));
    }
    return pictures[index];
  });
  return frame;
}

export class Link {
  #socket = null;
  #timer = 0;
  #token = "";
  #heardAt = 0;
  #frames = 0;
  /** Frames are drawn in turn. */
  #drawing = Promise.resolve();

  /** `on` has news(object), frame(frame), connected(), lost() and needsToken(wasWrong). */
  constructor(on) {
    this.on = on;
    document.addEventListener("visibilitychange", () => (document.hidden ? this.#drop() : this.connect()));
    setInterval(() => this.#checkPulse(), RETRY_MS);
    if (!document.hidden) this.connect();
  }

  connect(token = this.#token) {
    this.#drop();
    [this.#token, this.#frames] = [token, 0];
    this.#heardAt = performance.now();
    const url = new URL("live", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(url, ["playfield", ...(token ? [asProtocol(token)] : [])]));
    socket.binaryType = "arraybuffer";
    socket.onmessage = ({ data }) => this.#hear(data);
    socket.onclose = () => this.#lose();
  }

  order(order) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(order));
  }

  #hear(data) {
    this.#heardAt = performance.now();
    if (typeof data !== "string") {
      const socket = this.#socket;
      this.#drawing = this.#drawing.then(() => this.#draw(data, socket)).catch(reportError);
      return;
    }
    const news = JSON.parse(data);
    if (news.status === "UNAUTHENTICATED") {
      this.#drop();
      this.on.needsToken(Boolean(this.#token));
      return;
    }
    if ("you" in news) this.on.connected();
    this.on.news(news);
  }

  async #draw(deflated, socket) {
    const inflated = await inflate(deflated);
    if (socket !== this.#socket) return;
    if (++this.#frames % FRAMES_A_RECEIPT === 0) socket.send("drawn");
    this.on.frame(readFrame(inflated));
  }

  /** A network that vanishes closes nothing. */
  #checkPulse() {
    if (this.#socket && performance.now() - this.#heardAt > SILENCE_MS) this.#lose();
  }

  #lose() {
    this.#drop();
    this.#timer = setTimeout(() => this.connect(), RETRY_MS);
    this.on.lost();
  }

  #drop() {
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
  }
}
