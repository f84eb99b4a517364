// The timeline's panel: its controls, the chart and its close-up, the overview, and the legend.

function mountTimeline() {
  // PyTorch pins a few bytes in every job.
  const cards = data.cards.filter(
    (card) => card.id !== NO_CARD || card.peak >= 2 ** 20 || data.failures.some((f) => f.card === NO_CARD),
  );
  fill(
    byId("cards"),
    cards.length > 1 &&
      choice(
        "Card",
        "card",
        cards.map((card) => [card, cardButton(card)]),
      ),
  );
  /** @type {[State["by"], string][]} */
  const divisions = [
    ["site", "Site"],
    ["role", "Role"],
    ["stream", "Stream"],
    ["process", "Process"],
  ];
  const reset = h("button", { id: "whole-run", onclick: () => update({ zoom: null }) }, "Whole run");
  watch(["zoom"], () => reset.setAttribute("aria-disabled", String(!state.zoom)));
  fill(
    byId("controls"),
    h("span.quiet", {}, "Stack by"),
    choice("Stack by", "by", divisions.slice(0, data.processes.length > 1 ? 4 : 3)),
    h("span.quiet", {}, "Along"),
    choice(
      "Along",
      "axis",
      [
        ["index", "Events"],
        ["time", "Time"],
      ],
      changeAxis,
    ),
    h(
      "div.choice",
      { role: "group", "aria-label": "Zoom" },
      h("button", { "aria-label": "Zoom out", onclick: () => zoomBy(2) }, "−"),
      h("button", { "aria-label": "Zoom in", onclick: () => zoomBy(0.5) }, "+"),
      reset,
    ),
  );

  const { closeUp } = data;
  if (closeUp) {
    byId("close-up-box").hidden = false;
    byId("close-up-title").textContent = closeUp.title;
    new Chart(byId("close-up"), () => ({ span: [closeUp.from, closeUp.to], axis: "index" }), false);
  }
  const chart = new Chart(byId("chart"), () => ({ span: inView(), axis: state.axis }), true);
  watch(["card", "zoom", "axis"], () => describeView(chart.picture));
  byId("chart").addEventListener("keydown", timelineKeys().onkeydown);
  mountOverview();
  watch(["card", "by", "moment", "zoom", "axis"], () => drawLegend(chart.picture));
}

/** A card's name, and how full it is at the chosen moment. @param {Card} card */
function cardButton(card) {
  const level = h("span");
  const words = h("span.quiet");
  watch(["moment"], () => {
    const live = liveSet(state.moment, card);
    const held = live.driver + (live.overhead ?? 0) + (live.others ?? 0);
    level.style.width = percent(held, card.total ?? held);
    level.className = requestOn(card) ? "paint-failure" : "paint-accent";
    words.textContent = card.total === null ? formatSize(held) : formatShare(held, card.total);
  });
  return [card.name, card.total !== null && h("span.meter", {}, level), words];
}

function timelineKeys() {
  const named = (/** @type {number} */ direction) => () => {
    const ahead = data.moments.filter((moment) => moment.name && direction * (moment.index - state.moment.index) > 0);
    pick(ahead.at(direction > 0 ? 0 : -1));
  };
  return keysOf({
    ArrowLeft: () => pickAhead(-1),
    ArrowRight: () => pickAhead(1),
    "Shift+ArrowLeft": () => panBy(-0.25),
    "Shift+ArrowRight": () => panBy(0.25),
    Home: () => pickAhead(-Infinity),
    End: () => pickAhead(Infinity),
    "[": named(-1),
    "]": named(1),
    "+": () => zoomBy(0.5),
    "=": () => zoomBy(0.5),
    "-": () => zoomBy(2),
    0: () => update({ zoom: null }),
  });
}

/** Says in words what the chart shows. @param {Picture} picture */
function describeView({ span, axis, samples }) {
  const ends = span.map((x) =>
    h("data", { value: Math.round(x) }, axis === "time" ? formatTime(x, (span[1] - span[0]) / 100) : formatCount(x)),
  );
  const highest = largest(samples.map(({ at }) => state.card.inUse[at]));
  fill(
    byId("in-view"),
    h("strong", {}, state.zoom ? [axis === "index" && "Events ", ends[0], " to ", ends[1]] : "The whole run"),
    " · at most ",
    h("span", { id: "highest" }, sizeOf(highest)),
    " in use",
  );
}

/** The whole run in a strip, with the part that is in view. Dragging moves that part. */
function mountOverview() {
  const strip = byId("overview");
  const frame = h("span.frame");
  watch(["card", "axis", "width"], () => {
    const { card } = state;
    fill(
      strip,
      sparkline(card.inUse, resample(card, wholeRun(), strip.clientWidth), wholeRun(), card.peak, "rest"),
      frame,
    );
  });
  watch(["zoom", "axis"], () => {
    const [[from, to], [, end]] = [inView(), wholeRun()];
    Object.assign(frame.style, { left: percent(from, end), width: percent(to - from, end) });
    strip.classList.toggle("zoomed", Boolean(state.zoom));
  });
  const centre = (/** @type {PointerEvent} */ event) => {
    if (!event.buttons) return;
    strip.setPointerCapture(event.pointerId);
    const [from, to] = inView();
    const x = ((event.clientX - strip.getBoundingClientRect().left) / strip.clientWidth) * wholeRun()[1];
    zoomTo(x - (to - from) / 2, x + (to - from) / 2);
  };
  strip.addEventListener("pointerdown", centre);
  strip.addEventListener("pointermove", centre);
}

/** Lists the layers that are thick enough to see, with their sizes at the chosen moment. @param {Picture} picture */
function drawLegend({ bands, floors, ceiling }) {
  const drawn = (/** @type {number} */ place) =>
    bands[place].tops.some((top, i) => top - (bands[place - 1]?.tops[i] ?? 0) >= ceiling / 500);
  fill(
    byId("legend"),
    sharesNow().map(
      ([layer, bytes], place) =>
        drawn(place) &&
        h(
          "li",
          { ...highlights(layer.id), "data-layer": layer.label },
          swatch(layer.paint),
          h("span", {}, layer.label),
          sizeOf(bytes),
        ),
    ),
    floors.some((bytes) => bytes !== null) && h("li", {}, h("span.swatch.floor"), "Lowest in use"),
  );
}
