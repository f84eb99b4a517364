// The ways to divide a card's memory, and the colour of each part. A part has one colour in every view.

/**
 * @typedef {object} Layer
 * @property {string} id
 * @property {string} label
 * @property {string} paint a colour of theme.css
 * @property {number} [key] its site, role, stream or process
 * @property {number[]} [history] bytes at each point of the card
 */

const COLOURS = 8;
/** Orange, the first colour, is for the likeliest culprit. Roles are in the order of roleOrder in ../moments.go. */
const ROLE_PAINTS = ["c1", "c3", "c7", "c6", "c5", "c0", "c2", "c4", "c1"];

const IDLE = { id: "idle", label: "Cached, idle", paint: "idle" };
const OVERHEAD = { id: "overhead", label: "Context and overhead", paint: "overhead" };
const OTHERS = { id: "others", label: "Other jobs", paint: "others" };

/** @param {number} site */
function sitePaint(site) {
  const place = data.coloured.indexOf(site);
  return place < 0 ? "rest" : data.blamed.length ? `c${place}` : calmPaint(place);
}

/** The colours in turn, with orange last. @param {number} place */
function calmPaint(place) {
  return `c${(place + 1) % COLOURS}`;
}

/** @param {number} process */
function processPaint(process) {
  return calmPaint(process - 1);
}

/** The streams of a card, those that ever held the most first. @param {Card} card */
function rankedStreams(card) {
  return Object.entries(card.streams)
    .map(([stream, history]) => ({ stream: Number(stream), peak: largest(history) }))
    .sort((a, b) => b.peak - a.peak)
    .map(({ stream }) => stream);
}

/**
 * @type {Record<State["by"], {rest: string, keyOf: (group: Group) => number, parts: (card: Card) => Omit<Layer, "id">[]}>}
 */
const DIVISIONS = {
  site: {
    rest: "Other sites",
    keyOf: (group) => siteOf(group),
    parts: (card) =>
      data.coloured
        .filter((key) => card.sites[key])
        .map((key) => ({ key, label: data.sites[key].label, paint: sitePaint(key), history: card.sites[key] }))
        .map((part) => ({ part, churn: churn(part.history) }))
        .sort((a, b) => a.churn - b.churn)
        .map(({ part }) => part),
  },
  role: {
    rest: "Role not known",
    keyOf: (group) => group.role,
    parts: (card) =>
      data.roles
        .map((label, key) => ({ key, label, paint: ROLE_PAINTS[key], history: card.roles[key] }))
        .filter((part) => part.history),
  },
  stream: {
    rest: "Other streams",
    keyOf: (group) => group.stream,
    parts: (card) =>
      rankedStreams(card)
        .slice(0, COLOURS)
        .map((key, place) => ({
          key,
          label: data.streams[key].label,
          paint: calmPaint(place),
          history: card.streams[key],
        }))
        .sort((a, b) => a.key - b.key),
  },
  process: {
    rest: "Other processes",
    keyOf: (group) => data.streams[group.stream].process,
    parts: (card) =>
      [...groupBy(rankedStreams(card), (stream) => data.streams[stream].process)]
        .slice(0, COLOURS)
        .map(([key, streams]) => ({
          key,
          label: processName(key),
          paint: processPaint(key),
          history: card.index.map((_, at) => sum(streams, (stream) => card.streams[stream][at])),
        }))
        .sort((a, b) => a.key - b.key),
  },
};

/**
 * How much a layer moves for what it holds. The steadiest lie lowest, so that a leak is one smooth wedge.
 * @param {number[]} history
 */
function churn(history) {
  return (
    history.reduce((total, bytes, at) => total + Math.abs(bytes - (history[at - 1] ?? 0)), 0) /
    sum(history, (bytes) => bytes)
  );
}

/** @type {Map<string, Layer[]>} */
const layersMade = new Map();

/**
 * The layers that add up to what is in use on a card, lowest first. The last is whatever the others leave.
 * @returns {Layer[]}
 */
function layersOf(card = state.card, by = state.by) {
  const name = `${card.id} ${by}`;
  let layers = layersMade.get(name);
  if (!layers) {
    const parts = DIVISIONS[by].parts(card).map((part) => ({ ...part, id: `${by} ${part.key}` }));
    const history = card.inUse.map((bytes, at) => Math.max(bytes - sum(parts, (part) => part.history?.[at] ?? 0), 0));
    layers = [...parts, { id: "rest", label: DIVISIONS[by].rest, paint: "rest", history }];
    layersMade.set(name, layers);
  }
  return layers;
}

/** Every layer's exact share of the chosen card at the chosen moment. @returns {[Layer, number][]} */
function sharesNow() {
  const live = liveSet();
  const layers = layersOf();
  const groups = groupBy(live.groups, (group) => {
    const key = DIVISIONS[state.by].keyOf(group);
    return layers.find((layer) => layer.key === key) ?? layers.at(-1);
  });
  /** @type {[Layer, number][]} */
  const inUse = layers.map((layer) => [layer, sum(groups.get(layer) ?? [], (group) => group.bytes)]);
  return [...inUse, [IDLE, idleBytes(live)], [OVERHEAD, live.overhead ?? 0], [OTHERS, live.others ?? 0]];
}

/**
 * Attributes that pick a layer out in the timeline while an element has the pointer or the focus.
 * @param {string} id
 */
function highlights(id) {
  const on = () => update({ highlight: id });
  const off = () => update({ highlight: null });
  return { onmouseenter: on, onfocusin: on, onmouseleave: off, onfocusout: off };
}

/** The value of a colour of theme.css, for a canvas. @param {string} name */
function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}
