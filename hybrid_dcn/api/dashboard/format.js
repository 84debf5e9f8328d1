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

export function some(names, most = 6) {
  const more = names.length > most ? ` and ${names.length - most} more` : "";
  return names.slice(0, most).join(", ") + more;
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
