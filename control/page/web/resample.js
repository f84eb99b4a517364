// Fits a card's points to the pixels there are. A column takes the highest of its points and is never
// narrower than two pixels, so no spike is hidden at any zoom.

/**
 * @typedef {object} Sample A column of a chart. It lasts until the next.
 * @property {number} x
 * @property {number} at the point with the most in use
 * @property {number} first the first of its points
 * @property {number} last
 */

/**
 * @param {Card} card
 * @param {Span} span
 * @param {number} pixels
 * @returns {Sample[]} of which the last only ends the one before it
 */
function resample(card, span, pixels, axis = state.axis) {
  const xs = card[axis];
  const pixel = (span[1] - span[0]) / Math.max(pixels, 1);
  // Steps too narrow to draw would beat against the columns, unless each column holds a whole one.
  const step = stepLength(span, axis);
  const width = Math.max(2 * pixel, step < 6 * pixel ? 1.1 * step : 0);

  /** @type {Sample[]} */
  const samples = [];
  const hold = (/** @type {number} */ x, /** @type {number} */ at) => samples.push({ x, at, first: at, last: at });
  let end = span[0];
  for (let first = Math.max(lastUpTo(xs, span[0] - width), 0); xs[first] <= span[1];) {
    const x = Math.floor(xs[first] / width) * width;
    if (samples.length && x > end + width / 2) hold(end, first - 1);
    let [at, last] = [first, first];
    while (Math.floor(xs[last + 1] / width) * width === x) {
      if (card.inUse[++last] > card.inUse[at]) at = last;
    }
    samples.push({ x, at, first, last });
    [end, first] = [x + width, last + 1];
  }
  if (samples.length) {
    const { last } = samples[samples.length - 1];
    if (end < span[1]) hold(end, last);
    hold(Math.max(end, span[1]), last);
  }
  return samples;
}

/**
 * The most, or with Math.min the least, of a history in each column.
 * @param {number[]} history
 * @param {Sample[]} samples
 */
function extremes(history, samples, extreme = Math.max) {
  return samples.map(({ first, last }) => history.slice(first, last + 1).reduce((a, b) => extreme(a, b)));
}

/**
 * A small picture of a history, which fills whatever box the style sheet gives it.
 * @param {number[]} history
 * @param {Sample[]} samples
 * @param {Span} span
 * @param {number} top the bytes at its upper edge
 * @param {string} paint
 */
function sparkline(history, samples, [from, to], top, paint) {
  const namespace = "http://www.w3.org/2000/svg";
  const along = (/** @type {Sample} */ sample) => clamp((1000 * (sample.x - from)) / (to - from), 0, 1000).toFixed(1);
  const steps = extremes(history, samples).map(
    (bytes, i) => `H${along(samples[i])}V${bytes ? (100 - Math.max((100 * bytes) / top, 3)).toFixed(1) : 100}`,
  );
  const path = document.createElementNS(namespace, "path");
  path.setAttribute("d", `M0 100${steps.join("")}V100`);
  const svg = document.createElementNS(namespace, "svg");
  const attributes = {
    viewBox: "0 0 1000 100",
    preserveAspectRatio: "none",
    class: `sparkline paint-${paint}`,
    "aria-hidden": "true",
  };
  for (const [name, value] of Object.entries(attributes)) svg.setAttribute(name, value);
  svg.append(path);
  return svg;
}

/** A line over a sparkline, at the chosen moment. @param {Span} span */
function needle([from, to]) {
  const x = xOf(state.moment);
  return from <= x && x <= to && h("span.needle", { style: { left: percent(x - from, to - from) } });
}
