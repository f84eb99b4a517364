// A stacked chart of part of the chosen card's history, drawn by uPlot.

/**
 * @typedef {object} Picture All that a chart shows.
 * @property {Span} span
 * @property {State["axis"]} axis
 * @property {Sample[]} samples
 * @property {{layer: Layer, tops: number[]}[]} bands lowest first, each with its upper edge in every column
 * @property {(?number)[]} floors the least in use, in columns that hold whole steps
 * @property {(?number)[]} quotas
 * @property {{failure: Failure, base: number}[]} failures with what was held, which the request stands on
 * @property {number} ceiling the bytes at the top of the chart
 */

/** @type {any} */
const Plot = Reflect.get(globalThis, "uPlot");
const SIZE_AXIS_WIDTH = 62;
/** Room for half of the last tick's label. */
const RIGHT_MARGIN = 28;

/** @param {Span} span @param {State["axis"]} axis @param {number} pixels @returns {Picture} */
function compose(span, axis, pixels) {
  const { card } = state;
  const samples = resample(card, span, pixels, axis);
  // Other jobs and the quota are known only at the kept moments.
  const indexes = data.moments.map((moment) => moment.index);
  const liveAt = (/** @type {number} */ index) => liveSet(data.moments[Math.max(lastUpTo(indexes, index), 0)]);
  const nearby = samples.map(({ at }) => liveAt(card.index[at]));

  /** @type {Picture["bands"]} */
  const bands = [];
  const add = (/** @type {Layer} */ layer, /** @type {(i: number, below: number) => number} */ top) => {
    const below = bands.at(-1)?.tops;
    bands.push({ layer, tops: samples.map((_, i) => Math.max(top(i, below?.[i] ?? 0), below?.[i] ?? 0)) });
  };
  for (const layer of layersOf()) add(layer, (i, below) => below + (layer.history?.[samples[i].at] ?? 0));
  const [driver, usage] = [extremes(card.driver, samples), extremes(card.usage, samples)];
  add(IDLE, (i) => driver[i]);
  add(OVERHEAD, (i) => usage[i]);
  add(OTHERS, (i, below) => Math.min(below + (nearby[i].others ?? 0), card.total ?? Infinity));

  const step = stepLength(span, axis);
  const floors = extremes(card.floor, samples, Math.min).map((bytes, i) => {
    const { first, last } = samples[i];
    const covered = Math.max(
      (samples[i + 1]?.x ?? 0) - samples[i].x,
      (card[axis][last + 1] ?? 0) - (card[axis][first - 1] ?? Infinity),
    );
    return step > 0 && covered >= step && bytes < card.inUse[samples[i].at] ? bytes : null;
  });

  const failures = data.failures
    .filter((failure) => failure.card === card.id && span[0] <= failure[axis] && failure[axis] <= span[1])
    .map((failure) => {
      const held = card.usage[lastUpTo(card.index, failure.index)] ?? 0;
      const byQuota = failure.crossing || failure.refused;
      return { failure, base: held + (byQuota ? 0 : (liveAt(failure.index).others ?? 0)) };
    });

  const quotas = nearby.map((live) => live.quota);
  const highest = largest(bands[bands.length - 1].tops);
  // A limit far above the job would leave it a flat line, and so would a request far above the limit.
  const limits = [largest(quotas), card.total ?? 0].filter((bytes) => bytes > 0);
  const frame = largest([highest, failures.length ? limits[0] : 0, ...limits.filter((bytes) => bytes < 2 * highest)]);
  const asked = largest(failures.map(({ failure, base }) => base + (failure.bytes ?? 0)));
  const ceiling = 1.07 * Math.max(frame, Math.min(asked, 1.3 * frame), 1024);
  return { span, axis, samples, bands, floors, quotas, failures, ceiling };
}

/** The rows of the tooltip for one column. @param {Picture} picture @param {number} column */
function describeColumn({ samples, bands, floors, axis }, column) {
  const { card } = state;
  const { at } = samples[column];
  const row = (/** @type {Child[]} */ label, /** @type {number} */ bytes, kind = "div.row") =>
    h(kind, {}, h("span", {}, label), sizeOf(bytes));
  const rows = bands.map(({ layer, tops }, place) => {
    const bytes = tops[column] - (bands[place - 1]?.tops[column] ?? 0);
    return bytes > 0 && row([swatch(layer.paint), layer.label], bytes);
  });
  const floor = floors[column];
  const when = [stepWords(card[axis][at], axis), formatTime(card.time[at], 1), `event ${formatCount(card.index[at])}`];
  return [
    h("div.quiet", {}, when.filter(Boolean).join(" · ")),
    ...rows.reverse(),
    row(["In use"], card.inUse[at], "div.row.total"),
    floor !== null && row(["Lowest nearby"], floor),
  ];
}

class Chart {
  /**
   * @param {HTMLElement} element
   * @param {() => {span: Span, axis: State["axis"]}} view what to show
   * @param {boolean} zooms whether the pointer moves the view
   */
  constructor(element, view, zooms) {
    this.element = element;
    this.view = view;
    this.zooms = zooms;
    /** @type {any} */
    this.plot = null;
    this.picture = /** @type {Picture} */ ({});
    watch(["card", "by", "theme", "width", "highlight"], () => this.rebuild());
    watch(["zoom", "axis"], () => this.plot.setData(this.columns()));
    watch(["moment"], () => this.plot.redraw(false));
  }

  /** Composes the picture, and gives it as uPlot's data. The highest band comes first, and the others cover it. */
  columns() {
    const { span, axis } = this.view();
    this.picture = compose(span, axis, this.element.clientWidth - SIZE_AXIS_WIDTH - RIGHT_MARGIN);
    const { samples, bands, floors } = this.picture;
    return [samples.map((sample) => sample.x), ...bands.map((band) => band.tops).reverse(), floors];
  }

  rebuild() {
    this.plot?.destroy();
    const columns = this.columns();
    const stepped = { paths: Plot.paths.stepped({ align: 1 }), points: { show: false } };
    const dims = this.picture.bands.some(({ layer }) => layer.id === state.highlight);
    const paintOf = (/** @type {Layer} */ layer) => {
      if (dims) return colour(layer.id === state.highlight ? (layer.history ? layer.paint : "quiet") : "dimmed");
      return layer === IDLE ? hatching("idle-stripe", "idle") : colour(layer.paint);
    };
    this.plot = new Plot(
      {
        width: this.element.clientWidth,
        height: this.element.clientHeight,
        padding: [20, RIGHT_MARGIN, 0, 0],
        legend: { show: false },
        cursor: {
          y: false,
          points: { show: false },
          drag: { x: this.zooms, setScale: false, dist: 5 },
          bind: { dblclick: () => null },
        },
        scales: { x: { time: false, range: () => this.paddedSpan() }, y: { range: () => [0, this.picture.ceiling] } },
        series: [
          {},
          ...this.picture.bands.map(({ layer }) => ({ ...stepped, width: 0, fill: paintOf(layer) })).reverse(),
          { ...stepped, width: 1, stroke: colour("floor") },
        ],
        axes: this.axes(),
        hooks: { draw: [(/** @type {any} */ plot) => this.drawMarks(plot)], setSelect: [() => this.zoomToSelection()] },
      },
      columns,
      this.element,
    );
    this.listen(this.plot.over);
  }

  /** Leaves room on the right for a failure at the very end. */
  paddedSpan() {
    const [from, to] = this.picture.span;
    return [from, to + ((to - from) * 10) / this.element.clientWidth];
  }

  axes() {
    const common = {
      stroke: colour("quiet"),
      font: `11px ${getComputedStyle(document.body).fontFamily}`,
      ticks: { show: false },
    };
    const ticks = () => ticksIn(this.picture.span, this.picture.axis, Math.max(this.element.clientWidth / 95, 2));
    const sizes = () => multiplesIn([0, this.picture.ceiling], 2 ** Math.ceil(Math.log2(this.picture.ceiling / 7)));
    return [
      {
        ...common,
        size: 44,
        gap: 12,
        lineGap: 1.25,
        grid: { show: false },
        splits: () => ticks().map((t) => t.x),
        values: () => ticks().map((t) => t.label),
      },
      {
        ...common,
        size: SIZE_AXIS_WIDTH,
        grid: { stroke: colour("line"), width: 1 },
        splits: sizes,
        values: () => sizes().map((bytes) => (bytes ? formatSize(bytes).replace(".0", "") : "0")),
      },
    ];
  }

  /** @param {any} plot */
  drawMarks(plot) {
    const { ctx: context, bbox } = plot;
    const ratio = Plot.pxRatio;
    /** @type {Pen} */
    const pen = {
      context,
      width: bbox.width / ratio,
      height: bbox.height / ratio,
      left: (x) => plot.valToPos(x, "x"),
      top: (bytes) => plot.valToPos(bytes, "y"),
    };
    context.save();
    context.setTransform(ratio, 0, 0, ratio, bbox.left, bbox.top);
    Object.assign(context, {
      font: `600 11.5px ${getComputedStyle(document.body).fontFamily}`,
      textAlign: "left",
      textBaseline: "middle",
    });
    for (const draw of [drawSteps, drawNames, drawLimits, drawMoments, drawFailures]) draw(pen, this.picture);
    context.restore();
  }

  zoomToSelection() {
    const { left, width } = this.plot.select;
    this.plot.setSelect({ width: 0, height: 0 }, false);
    if (width > 0) zoomTo(this.plot.posToVal(left, "x"), this.plot.posToVal(left + width, "x"));
  }

  /** @param {HTMLElement} over the plot's area */
  listen(over) {
    const xAt = (/** @type {MouseEvent} */ event, shift = 0) =>
      this.plot.posToVal(event.clientX + shift - over.getBoundingClientRect().left, "x");
    over.addEventListener("click", (event) =>
      pick(momentNear(xAt(event), xAt(event, 6) - xAt(event), this.picture.axis)),
    );
    over.addEventListener("mouseleave", hideTip);
    over.addEventListener("mousemove", (event) => {
      const column = lastUpTo(
        this.picture.samples.map((sample) => sample.x),
        xAt(event),
      );
      if (column < 0 || event.buttons) hideTip();
      else showTip(event, describeColumn(this.picture, Math.min(column, this.picture.samples.length - 2)));
    });
    if (!this.zooms) return;
    over.addEventListener("dblclick", () => update({ zoom: null }));
    over.addEventListener(
      "wheel",
      (event) => {
        const sideways = event.shiftKey
          ? event.deltaX + event.deltaY
          : Math.abs(event.deltaX) > Math.abs(event.deltaY)
            ? event.deltaX
            : 0;
        if (event.ctrlKey || event.metaKey) zoomBy(Math.exp(clamp(event.deltaY / 100, -0.4, 0.4)), xAt(event));
        else if (sideways) panBy(sideways / over.clientWidth);
        else return; // the page scrolls
        event.preventDefault();
      },
      { passive: false },
    );
  }
}
