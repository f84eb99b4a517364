// The timeline's horizontal axis, which counts events or time: what is in view, and its ticks.

/** @param {Position} position */
function xOf(position) {
  return position[state.axis];
}

/** @returns {Span} */
function wholeRun() {
  return [0, Math.max(xOf(data.end), xOf(data.moments[data.moments.length - 1]), 1)];
}

/** @returns {Span} */
function inView() {
  return state.zoom ?? wholeRun();
}

/** Shows a span, moved or cut to lie within the run. @param {number} from @param {number} to */
function zoomTo(from, to) {
  const end = wholeRun()[1];
  const length = Math.max(to - from, state.axis === "index" ? 10 : 4);
  const start = clamp((from + to - length) / 2, 0, end - length);
  update({ zoom: length >= end ? null : [start, start + length] });
}

/**
 * Zooms in (factor < 1) or out around a place; by default the chosen moment, if it is in view.
 * @param {number} factor
 * @param {number} [around]
 */
function zoomBy(factor, around) {
  const [from, to] = inView();
  const picked = xOf(state.moment);
  around ??= from <= picked && picked <= to ? picked : (from + to) / 2;
  zoomTo(around - (around - from) * factor, around + (to - around) * factor);
}

/** @param {number} share of the view's length */
function panBy(share) {
  const [from, to] = inView();
  zoomTo(from + share * (to - from), to + share * (to - from));
}

/**
 * The nearest place on one axis to a place on the other.
 * @param {number} x
 * @param {State["axis"]} from
 * @param {State["axis"]} to
 */
function convert(x, from, to) {
  return from === to ? x : (state.card[to][lastUpTo(state.card[from], x)] ?? 0);
}

/** @param {State["axis"]} axis */
function changeAxis(axis) {
  const zoom = state.zoom?.map((x) => convert(x, state.axis, axis));
  update({ axis, zoom: null });
  if (zoom) zoomTo(zoom[0], zoom[1]);
}

/** Chooses a moment, and brings it into view. @param {Moment | undefined} moment */
function pick(moment) {
  if (!moment) return;
  const card = data.cards.find((c) => c.id === moment.request?.card) ?? state.card;
  update({ moment, card });
  const [from, to] = inView();
  const x = xOf(moment);
  if (x < from || x > to) zoomTo(x - (to - from) / 2, x + (to - from) / 2);
}

/** @param {number} count */
function pickAhead(count) {
  pick(data.moments[clamp(data.moments.indexOf(state.moment) + count, 0, data.moments.length - 1)]);
}

/**
 * The moment that a click means. Within reach a named one wins, and then the highest, so that a spike one
 * pixel wide is easy to hit.
 * @param {number} x
 * @param {number} reach
 */
function momentNear(x, reach, axis = state.axis) {
  const distance = (/** @type {Moment} */ m) => Math.max(Math.abs(m[axis] - x), reach);
  const rank = (/** @type {Moment} */ m) => (m.request ? 2 : m.name && m.at !== "end" ? 1 : 0);
  return data.moments.reduce((a, b) =>
    (distance(a) - distance(b) || rank(b) - rank(a) || liveSet(b).inUse - liveSet(a).inUse) > 0 ? b : a,
  );
}

/** The usual length of a step within a span, or 0 if it has too few. @param {Span} span */
function stepLength([from, to], axis = state.axis) {
  const lengths = [];
  for (let i = 1; i < data.steps.length; i++) {
    const [a, b] = [data.steps[i - 1], data.steps[i]];
    if (b[axis] >= from && a[axis] <= to && b.number > a.number)
      lengths.push((b[axis] - a[axis]) / (b.number - a.number));
  }
  return lengths.sort((a, b) => a - b)[lengths.length >> 1] ?? 0;
}

/** Names the step at a place. Of a long run only some steps are listed. @param {number} x */
function stepWords(x, axis = state.axis) {
  const at = lastUpTo(
    data.steps.map((step) => step[axis]),
    x,
  );
  if (at < 0) return "";
  const [step, next] = [data.steps[at], data.steps[at + 1]];
  if (!next || next.number <= step.number + 1) return `step ${formatCount(step.number)}`;
  return `step ≈${formatCount(step.number + ((next.number - step.number) * (x - step[axis])) / (next[axis] - step[axis]))}`;
}

const TIME_STRIDES = [
  10 * SECOND,
  15 * SECOND,
  30 * SECOND,
  MINUTE,
  2 * MINUTE,
  5 * MINUTE,
  10 * MINUTE,
  30 * MINUTE,
  HOUR,
  2 * HOUR,
  6 * HOUR,
  12 * HOUR,
];

/** The first of 1, 2, 5, 10, 20… that is at least so much. @param {number} least */
function roundStride(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** @param {Span} span @param {number} stride */
function multiplesIn([from, to], stride) {
  const first = Math.ceil(from / stride);
  return Array.from({ length: Math.floor(to / stride) - first + 1 }, (_, i) => (first + i) * stride);
}

/**
 * Ticks with labels of two lines: at steps where there are some, else at round times or counts of events.
 * @param {Span} span
 * @param {State["axis"]} axis
 * @param {number} most how many have room
 * @returns {{x: number, label: string}[]}
 */
function ticksIn(span, axis, most) {
  const room = (span[1] - span[0]) / most;
  if (axis === "time") {
    const stride =
      room <= 5 * SECOND ? roundStride(room) : (TIME_STRIDES.find((s) => s >= room) ?? DAY * roundStride(room / DAY));
    return multiplesIn(span, stride).map((x) => ({ x, label: `${formatTime(x, stride)}\n${stepWords(x, axis)}` }));
  }
  const timeAt = (/** @type {number} */ share) => convert(span[0] + share * (span[1] - span[0]), axis, "time");
  const grain = Math.max((timeAt(0.75) - timeAt(0.25)) / most, 1);
  const steps = data.steps.filter((step) => span[0] <= step.index && step.index <= span[1]);
  const stride = roundStride(room / (stepLength(span, axis) || room));
  const ticks = [];
  for (const step of steps) {
    if (step.number % stride === 0 && step.index - (ticks.at(-1)?.x ?? -Infinity) >= 0.8 * room) {
      ticks.push({ x: step.index, label: `step ${formatCount(step.number)}\n${formatTime(step.time, grain)}` });
    }
  }
  if (ticks.length > 1 || ticks.length >= most / 4) return ticks;
  return multiplesIn(span, roundStride(1.3 * room)).map((x) => ({
    x,
    label: `event ${formatCount(x)}\n${stepWords(x, axis) || formatTime(convert(x, axis, "time"), grain)}`,
  }));
}
