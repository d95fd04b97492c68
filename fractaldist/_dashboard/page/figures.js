// The Bokeh figures. They are built in the browser, since importing Bokeh in the server would delay
// the first view by a second. Each builder takes its panel's data sources (see panel.py), the
// container element and the panel's options.

const style = getComputedStyle(document.documentElement);
const [BLUE, VERMILION, GREY] = ["--blue", "--vermilion", "--grey"].map((name) => style.getPropertyValue(name));
const field = (name) => ({ field: name });
const LABEL_PIXELS = { digit: 8, number: 70, longest: 110, side: 80 };
const MAX_FORCED_TICKS = 6;
const XY = { x: field("x"), y: field("y") };

export const figureBuilders = {
  scaling: (sources, container) => createMeanFigure(sources, container, "hidden units n", "dashed"),
  sample_size: (sources, container) => createMeanFigure(sources, container, "samples N", "solid"),

  distribution({ bars }, container) {
    const y_range = new Bokeh.DataRange1d({ start: 0 });
    const plot = createFigure("error E", "sessions", { x_axis_type: "log", y_range });
    limitTickCount(plot, container);
    useLogTicks(plot.below[0], plot.x_range);
    plot.left[0].formatter = new Bokeh.NumeralTickFormatter({ format: "0,0" });
    plot.left[0].ticker.min_interval = 1;
    const edges = { left: field("left"), right: field("right"), top: field("count"), bottom: 0 };
    const renderer = plot.quad({ ...edges, color: BLUE, line_color: "white", source: bars });
    return addSelectionTools(plot, renderer, { E: "@left to @right", sessions: "@count{0,0}" });
  },

  minima({ minima }, container, { lossLabel }) {
    const y_range = new Bokeh.DataRange1d({ bounds: [null, 1.3] }); // a fraction is at most 1
    const plot = createFigure(lossLabel, "share of sessions", { x_axis_type: "log", y_axis_type: "log", y_range });
    limitTickCount(plot, container);
    useLogTicks(plot.below[0], plot.x_range);
    const position = { x: field("loss"), y: field("fraction") };
    const renderer = plot.scatter({ ...position, color: BLUE, fill_alpha: 0.6, size: 9, source: minima });
    return addSelectionTools(plot, renderer, { [lossLabel]: "@loss", sessions: "@count{0,0}" });
  },

  landscape({ branches, disconnected, tips, selected }, container, { lossLabel }) {
    const plot = createFigure("", lossLabel, { y_axis_type: "log" });
    plot.below[0].visible = plot.xgrid.visible = false; // x only separates the branches
    const lines = { xs: field("xs"), ys: field("ys"), color: "#222" };
    plot.multi_line({ ...lines, line_width: field("width"), source: branches });
    plot.multi_line({ ...lines, line_dash: "dotted", source: disconnected });
    const renderer = plot.scatter({ ...XY, color: BLUE, size: field("size"), source: tips });
    plot.scatter({ ...XY, size: 13, fill_color: null, line_color: VERMILION, line_width: 2, source: selected });
    return addSelectionTools(plot, renderer, { minimum: "@session", [lossLabel]: "@y" });
  },

  fit: (sources, container, options) => fitBuilders[options.kind](sources, container, options),
  target: createSurfaceFigure,
  residuals: createSurfaceFigure,
  predictions: createPredictionFigure,
};

// No figure has the user's text as an axis label, since Bokeh reads dollar signs in it as TeX.
const fitBuilders = {
  curve({ target, held_out, network }, container, { hasDates }) {
    const plot = createFigure("", "", { x_axis_type: hasDates ? "datetime" : "linear" });
    limitTickCount(plot, container);
    plot.line({ ...XY, color: GREY, source: target });
    plot.scatter({ ...XY, marker: "x", size: 7, color: VERMILION, source: held_out });
    plot.line({ ...XY, color: BLUE, line_width: 2.5, source: network });
    return plot;
  },

  overlaps({ overlaps }, container, { palette, students, teacherCount }) {
    const ranges = { x_range: [0.5, teacherCount + 0.5], y_range: [students.length + 0.5, 0.5] };
    const plot = createFigure("teacher unit", "student unit", ranges);
    for (const axis of [plot.below[0], plot.left[0]]) axis.ticker.min_interval = 1;
    plot.left[0].major_label_overrides = new Map(students.map((student, row) => [row + 1, `${student}`]));
    const color = addColourBar(plot, palette, [-1, 1]);
    const renderer = plot.rect({ ...XY, width: 1, height: 1, color, source: overlaps });
    return addHoverTool(plot, renderer, { student: "@student", teacher: "@x", cosine: "@value" });
  },

  surface: createSurfaceFigure,
  predictions: createPredictionFigure,
};

function createSurfaceFigure({ pixels, points, lines }, container, { hasDates, ranges, limits, palette }) {
  const [x_axis_type, y_axis_type] = hasDates.map((isDate) => (isDate ? "datetime" : "linear"));
  const plot = createFigure("", "", { x_axis_type, y_axis_type, x_range: ranges[0], y_range: ranges[1] });
  limitTickCount(plot, container);
  plot.xgrid.visible = plot.ygrid.visible = false;
  plot.background_fill_color = "#ccc"; // distinguishes no sample from a zero residual
  const color = addColourBar(plot, palette, limits);
  const edges = Object.fromEntries(["left", "right", "bottom", "top"].map((name) => [name, field(name)]));
  const renderer = pixels
    ? plot.quad({ ...edges, color, source: pixels })
    : plot.scatter({ ...XY, color, size: 6, source: points });
  if (lines) plot.multi_line({ xs: field("xs"), ys: field("ys"), line_width: field("width"), color: "white", source: lines });
  return addHoverTool(plot, renderer, { value: "@value" });
}

function createPredictionFigure({ training, held_out, diagonal }, container) {
  const plot = createFigure("target", "prediction", {});
  limitTickCount(plot, container, LABEL_PIXELS.number);
  plot.scatter({ ...XY, size: 4, color: BLUE, alpha: 0.6, source: training });
  plot.scatter({ ...XY, marker: "x", size: 7, color: VERMILION, source: held_out });
  plot.line({ ...XY, color: GREY, source: diagonal });
  return plot;
}

// Return the colour specification that maps a source's column "value" to the bar's colours.
function addColourBar(plot, stops, [low, high]) {
  const palette = Bokeh.Palettes.interp_palette(stops, 255);
  const transform = new Bokeh.LinearColorMapper({ palette, low, high });
  plot.add_layout(new Bokeh.ColorBar({ color_mapper: transform, width: 12, padding: 6 }), "right");
  return { field: "value", transform };
}

function createMeanFigure({ points, lines }, container, label, line_dash) {
  const plot = createFigure(label, "mean E", { x_axis_type: "log", y_axis_type: "log", toolbar_location: "above" });
  plot.add_tools(new Bokeh.BoxZoomTool(), new Bokeh.ResetTool());
  plot.toolbar.setv({ logo: null, active_drag: null }); // so that a touch still scrolls the page
  const ticker = (plot.below[0].ticker = new Bokeh.FixedTicker());
  const updateTicks = () => (ticker.ticks = selectTicks(points.data.x, getAxisWidth(container)));
  points.change.connect(updateTicks);
  observeResize(container, updateTicks);
  const [color, alpha] = [field("colour"), field("alpha")];
  plot.multi_line({ xs: field("xs"), ys: field("ys"), color, alpha, line_dash, source: lines });
  const interval = { x0: field("x"), x1: field("x"), y0: field("low"), y1: field("high") };
  plot.segment({ ...interval, color, alpha, line_width: 1.5, source: points });
  const renderer = plot.scatter({ ...XY, color, alpha, marker: field("marker"), size: 8, source: points });
  return addSelectionTools(plot, renderer, { cell: "@name", "mean E": "@y" });
}

function observeResize(container, callback) {
  new ResizeObserver(callback).observe(container);
  callback();
}

// Request as many x ticks as have room for their labels, but enough that two give the scale.
function limitTickCount({ below: [{ ticker }], x_range }, container, labelPixels = LABEL_PIXELS.longest) {
  const updateCount = () => {
    const { start, end } = x_range;
    const countVisible = (count) =>
      ticker.get_ticks_no_defaults(start, end, 0, count).major.filter((x) => start <= x && x <= end).length;
    let count = Math.max(2, Math.floor(getAxisWidth(container) / labelPixels));
    while (start < end && count < MAX_FORCED_TICKS && countVisible(count) < 2) count++;
    ticker.desired_num_ticks = count;
  };
  x_range.change.connect(updateCount);
  observeResize(container, updateCount);
}

function getAxisWidth(container) {
  return container.clientWidth - LABEL_PIXELS.side;
}

// Select the values whose labels do not overlap on a logarithmic axis, largest first.
function selectTicks(values, pixels) {
  const sorted = [...new Set(values)].sort((a, b) => b - a);
  const pixelsPerLog = (0.9 * pixels) / Math.log(sorted[0] / sorted.at(-1));
  const ticks = [];
  for (const value of sorted) {
    const last = ticks.at(-1);
    if (!last || pixelsPerLog * Math.log(last / value) >= LABEL_PIXELS.digit * (`${last}`.length + 1)) ticks.push(value);
  }
  return ticks;
}

function createFigure(x_axis_label, y_axis_label, options) {
  const plot = Bokeh.Plotting.figure({
    x_axis_label,
    y_axis_label,
    sizing_mode: "stretch_both",
    tools: [],
    toolbar_location: null,
    outline_line_color: null,
    ...options,
  });
  for (const axis of [...plot.below, ...plot.left]) {
    axis.axis_line_color = axis.major_tick_line_color = GREY;
    axis.minor_tick_line_color = null;
    axis.axis_label_text_font_style = "normal";
    if (axis instanceof Bokeh.LogAxis) {
      axis.formatter = new Bokeh.PrintfTickFormatter({ format: "%.6g" });
    }
  }
  for (const grid of plot.center) {
    grid.setv({ axis: [plot.below, plot.left][grid.dimension][0], ticker: null });
  }
  if (options.y_axis_type === "log") useLogTicks(plot.left[0], plot.y_range);
  return plot;
}

// Use 1-2-5 ticks over one to three decades, where Bokeh's are linear and overlap at the top.
function useLogTicks(axis, range) {
  const ticks = Array.from({ length: 20 }, (_, k) => [1, 2, 5].map((m) => m * 10 ** -k)).flat();
  const [defaultTicker, logTicker] = [axis.ticker, new Bokeh.FixedTicker({ ticks })];
  range.change.connect(() => {
    const decades = Math.log10(range.end / range.start);
    axis.ticker = decades > 0.7 && decades < 3 && range.end < 10 ? logTicker : defaultTicker;
  });
}

function addHoverTool(plot, renderer, tooltips) {
  plot.add_tools(new Bokeh.HoverTool({ renderers: [renderer], tooltips: Object.entries(tooltips), visible: false }));
  return plot;
}

function addSelectionTools(plot, renderer, tooltips) {
  plot.add_tools(new Bokeh.TapTool({ renderers: [renderer], visible: false }));
  return addHoverTool(plot, renderer, tooltips);
}
