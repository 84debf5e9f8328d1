// Numbers and names as people read them.

export const times = (gain) => (gain == null ? "–" : `${gain.toFixed(gain < 10 ? 2 : 1)}×`);
export const percent = (share) => `${Math.round(share * 100)}%`;
export const pair = ([a, b]) => `${a} – ${b}`;
export const pairKey = (racks) => JSON.stringify([...racks].sort());
export const switchOf = (port) => port.slice(0, port.lastIndexOf(":"));
export const figure = (value) => Number(value.toPrecision(3)).toLocaleString("en");
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

export function moment(time) {
  const day = new Date(time).toLocaleDateString();
  return day === new Date().toLocaleDateString() ? clock(time) : `${day} ${clock(time)}`;
}

export function rate(bytesPerSecond) {
  const bits = bytesPerSecond * 8;
  const step = Math.min(Math.floor(Math.log10(Math.max(bits, 1)) / 3), 5);
  return `${figure(bits / 1000 ** step)} ${["", "k", "M", "G", "T", "P"][step]}bit/s`;
}

export const amount = (bytes) => rate(bytes / 8).replace("bit/s", "B");
export const duration = (s) => (s < 100 ? `${figure(s)} s` : s < 6000 ? `${Math.round(s / 60)} min` : `${figure(s / 3600)} h`);

/** Labels that are short, and still differ: the words that all the names share go first. */
export function shortNames(names, most) {
  if (names.every((name) => name.length <= most)) return names;
  const words = names.map((name) => name.split(/(?<=[-_./ ])/));
  const isShared = (word, nth) => words.every((others) => others[nth] === word);
  const own = words.map((all) => all.filter((word, nth) => !isShared(word, nth) || nth === all.length - 1).join(""));
  const cuts = [most - 1, Math.floor(most / 2), 0].map((tail) => own.map((name) =>
    name.length > most ? `${name.slice(0, most - 1 - tail)}…${name.slice(name.length - tail)}` : name));
  const whole = own.every((name) => name.length <= most + 4) ? [own] : [];
  return [...whole, ...cuts, own].find((labels) => new Set(labels).size === names.length) ?? names;
}

/** The circuits of `after` that `before` lacks; a pair may be there several times. */
export function added(before, after) {
  const left = new Map();
  for (const key of before.map(pairKey)) left.set(key, (left.get(key) ?? 0) + 1);
  return after.filter((racks) => {
    const count = left.get(pairKey(racks)) ?? 0;
    left.set(pairKey(racks), count - 1);
    return count <= 0;
  });
}
