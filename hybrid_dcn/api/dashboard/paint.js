// Canvases and colours. The colours are the style sheet's, so they follow the light or dark theme.

export const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/** A function from 0..1 to [red, green, blue], along one of the theme's scales. */
export function scale(name) {
  const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  const stops = themed(name).split(/\s+/).map(channels);
  return (share) => {
    const at = Math.min(Math.max(share, 0), 0.9999) * (stops.length - 1);
    const [low, high] = stops.slice(Math.floor(at));
    return low.map((value, nth) => Math.round(value + (high[nth] - value) * (at % 1)));
  };
}

export const rgb = (colour) => `rgb(${colour})`;
export const gradient = (name) => `linear-gradient(to right, ${themed(name).split(/\s+/)})`;

/** Whether the canvas was last painted from other `inputs`, or at another size or theme. */
export function isOutdated(canvas, ...inputs) {
  const [before, now] = [canvas.inputs, [...inputs, canvas.clientWidth, devicePixelRatio, themed("page")]];
  canvas.inputs = now;
  return !before || now.some((input, nth) => input !== before[nth]);
}

/** A cleared canvas that is sharp on any screen, measured in CSS pixels. */
export function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  return { pen, width, height };
}

export function write(pen, text, x, y, align = "center", colour = "dim") {
  Object.assign(pen, { textAlign: align, fillStyle: themed(colour) });
  pen.fillText(text, x, y);
}

export const widest = (pen, names) => Math.max(...names.map((name) => pen.measureText(name).width));

/** Label every so-manyth item: a power of two, so that the labels fall on round places. */
export const everyNth = (needs, has) => 2 ** Math.max(Math.ceil(Math.log2(needs / has)), 0);
