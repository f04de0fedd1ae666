// Numbers and names as people read them.

export const $ = (id) => document.getElementById(id);

/** Everything that the server sends reaches the page through here or through textContent, so it stays text. */
export function write(target, text) {
  const element = typeof target === "string" ? $(target) : target;
  if (element.textContent !== text) element.textContent = text;
}

const format = (options) => new Intl.NumberFormat("en", { signDisplay: "negative", ...options }).format;
const compact = format({ notation: "compact", maximumSignificantDigits: 3 });
const significant = format({ maximumSignificantDigits: 3 });
const oneDecimal = format({ maximumFractionDigits: 1 });
export const whole = format({ maximumFractionDigits: 0 });
export const count = (number) => compact(number).replace("K", "k").replace("-", "−");

export function score(number) {
  if (number === null || number === undefined) return "–";
  const size = Math.abs(number);
  if (size >= 1e7) return count(number);
  return (size < 10 ? significant : size < 1000 ? oneDecimal : whole)(number).replace("-", "−");
}

export function duration(seconds) {
  const all = Math.round(seconds), minutes = Math.floor(all / 60), hours = Math.floor(minutes / 60);
  if (all < 60) return `${all} s`;
  if (minutes < 60) return `${minutes} min ${all % 60} s`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${count(Math.round(hours / 24))} days`;
}

export function gameTitle(game) {
  if (!game.is_atari) return game.name.slice(game.name.indexOf(":") + 1);
  return game.name.replaceAll("_", " ").replace(/\b[a-z]/g, (letter) => letter.toUpperCase());
}

/** ALE's "UPLEFTFIRE" reads better as "Up left fire". */
export function actionTitle(name, game) {
  if (!game.is_atari) return /^\d+$/.test(name) ? `Action ${name}` : name;
  const words = name === "NOOP" ? "no-op" : name.toLowerCase().replace(/(.)(left|right)/, "$1 $2").replace(/(.)fire/, "$1 fire");
  return words.charAt(0).toUpperCase() + words.slice(1);
}
