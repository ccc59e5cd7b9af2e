// Draws the charts that clickcal/charts/__init__.py describes. Needs theme.css, and Plotly for all but the forest.
// Titles, legends and the forest are HTML, so that they wrap on a phone and a screen reader reaches them.
window.Charts = (() => {
  const SERIES_COLOURS = 7;
  const SHAPES = [["circle", "●"], ["square", "■"], ["diamond", "◆"], ["triangle-up", "▲"], ["triangle-down", "▼"]];
  const DASHES = [["solid", "━━"], ["dash", "╍╍"], ["dot", "┅┅"]];
  const VERDICTS = { fail: "fails", pass: "passes", inconclusive: "unsure" };

  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const seriesColour = (index) => colour(`series-${(index % SERIES_COLOURS) + 1}`);
  const nth = (list, index) => list[index % list.length];
  const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
  const digits = (value) => (value == null ? "–" : String(Number(value.toPrecision(3))));
  const percent = (value) => (value == null ? "–" : `${digits(100 * value)}%`);
  // Plotly reads a subset of HTML in every label.
  const escape = (text) => String(text).replace(/[&<>]/g, (char) => `&#${char.charCodeAt(0)};`);

  function axis(title, options = {}) {
    return {
      title: { text: escape(title ?? ""), standoff: 8, font: { size: 12 } }, ticklabelstandoff: 4,
      gridcolor: colour("line"), zeroline: false, automargin: true, fixedrange: true, ...options,
    };
  }

  // The more decades the axis spans, the fewer ticks each gets.
  function logAxis(title, low, high, label) {
    const steps = high / low > 1000 ? [1] : high / low > 60 ? [1, 3] : high / low > 8 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
    const ticks = [];
    for (let decade = Math.floor(Math.log10(low)); decade <= Math.log10(high); decade++) {
      ticks.push(...steps.map((step) => step * 10 ** decade));
    }
    const range = [Math.log10(low), Math.log10(high)];
    return axis(title, { type: "log", range, tickvals: ticks, ticktext: ticks.map(label), tickangle: 0 });
  }

  function errorBars(values, lows, highs, color) {
    return {
      type: "data", color, thickness: 1.5, width: 0,
      array: values.map((value, i) => (highs[i] ?? value) - value),
      arrayminus: values.map((value, i) => value - (lows[i] ?? value)),
    };
  }

  const stripe = (place, fillcolor) => ({ type: "rect", layer: "below", line: { width: 0 }, fillcolor, ...place });
  const rule = (place) => ({ type: "line", layer: "below", line: { color: colour("muted"), width: 1, dash: "dot" }, ...place });

  // Realised against predicted rates. Small rates get logarithmic axes, on whose lower edge a rate of 0 sits.
  function reliability(chart) {
    // A band with hardly any clicks, expected or seen, would stretch the axes and say nothing.
    const telling = (point) => !(Math.max(point.predicted, point.realised) * point.impressions < 2);
    const series = chart.series.map(({ name, points }) => ({ name, points: points.some(telling) ? points.filter(telling) : points }));
    const rates = series.flatMap((one) => one.points).flatMap((point) => [point.predicted, point.realised]).filter((rate) => rate > 0);
    const [least, most] = rates.length ? [Math.min(...rates), Math.max(...rates)] : [0.001, 0.1];
    const logarithmic = least < 0.05;
    const [low, high] = logarithmic ? [Math.max(least / 1.5, 1e-6), Math.max(most * 1.5, 1e-5)] : [0, Math.min(1, most * 1.15)];
    const place = (rate) => (rate == null ? null : clamp(rate, low, high));
    const rateAxis = (title) => (logarithmic ? logAxis(title, low, high, percent) : axis(title, { range: [low, high], tickformat: ".0%" }));
    const traces = series.map(({ name, points }, index) => {
      const [x, y, lows, highs] = ["predicted", "realised", "low", "high"].map((key) => points.map((point) => place(point[key])));
      return {
        x, y, mode: "markers", cliponaxis: false, error_y: errorBars(y, lows, highs, seriesColour(index)),
        marker: { size: 7, color: seriesColour(index), symbol: nth(SHAPES, index)[0] },
        hoverinfo: "text",
        hovertext: points.map((point) => escape(
          `${name}: predicted ${percent(point.predicted)}, realised ${percent(point.realised)} (${percent(point.low)} to ${percent(point.high)})`)),
      };
    });
    return {
      traces,
      legend: [
        ...series.map(({ name }, index) => [name, nth(SHAPES, index)[1], seriesColour(index)]),
        ["perfect calibration", "┅┅", colour("muted")],
      ],
      layout: {
        xaxis: rateAxis("predicted CTR"), yaxis: rateAxis("realised CTR"),
        shapes: [rule({ x0: low, y0: low, x1: high, y1: high })],
      },
    };
  }

  // One closed outline for each unbroken run of intervals, so that a gap in the data stays a gap.
  function ribbon(x, low, high, fillcolor) {
    const runs = [[]];
    x.forEach((_, i) => (low[i] == null || high[i] == null ? runs.push([]) : runs.at(-1).push(i)));
    const outline = (out, back) => runs.flatMap((run) => [...run.map((i) => out[i]), ...run.map((i) => back[i]).reverse(), null]);
    return { x: outline(x, x), y: outline(low, high), mode: "none", fill: "toself", fillcolor: `${fillcolor}2b`, hoverinfo: "skip" };
  }

  // A mark with an end shades its span, or only the span's top edge if it is mild. One without an end is a tick there.
  // Each names itself on hover, and the legend names what comes before the colon.
  function markings(marks, place) {
    const spans = marks.filter((mark) => mark.x_end != null);
    const look = (mark) => (mark.x_end == null ? ["triangle-down", "▼", colour("muted")]
      : mark.mild ? ["diamond", "◆", colour("warn")] : ["square", "■", colour("fail")]);
    const groups = [...Map.groupBy(marks, (mark) => mark.label.split(":")[0])];
    const extent = (mark) => ({ x0: place(mark.x), x1: place(mark.x_end), yref: "paper", y0: mark.mild ? 0.97 : 0, y1: 1 });
    return {
      traces: groups.reverse().map(([, own]) => ({
        x: own.map((mark) => place(mark.x)), y: own.map(() => 0.985), yaxis: "y2", mode: "markers", cliponaxis: false,
        marker: { symbol: look(own[0])[0], color: look(own[0])[2], size: own[0].x_end == null ? 6 : 9 },
        hoverinfo: "text", hovertext: own.map((mark) => escape(mark.label)),
      })),
      shapes: spans.map((mark) => stripe(extent(mark), `${look(mark)[2]}${mark.mild ? "55" : "1f"}`)),
      legend: groups.map(([name, [first]]) => [name, ...look(first).slice(1)]),
    };
  }

  function lines(chart) {
    const { series, band } = chart;
    // Plotly shows a time as it is written, so UTC is written without its zone.
    const place = (x) => (chart.x_time ? new Date(typeof x === "number" ? 1000 * x : x).toISOString().slice(0, -1) : x);
    const marks = markings(chart.marks ?? [], place);
    // An observed series is drawn as grey dots, so that it does not compete with the predictions.
    const tint = (index) => (series[index].observed ? colour("muted") : seriesColour(index));
    const traces = series.flatMap(({ name, x, y, low, high, observed }, index) => [
      ...(low && high ? [ribbon(x.map(place), low, high, tint(index))] : []),
      {
        name: escape(name), x: x.map(place), y, mode: observed ? "markers" : x.length > 12 ? "lines" : "lines+markers",
        marker: { size: 5, color: tint(index) }, line: { color: tint(index), width: 2, dash: nth(DASHES, index)[0] },
      },
    ]);
    const keys = series.map(({ name, observed }, index) => [name, observed ? "●" : nth(DASHES, index)[1], tint(index)]);
    const scale = (logarithmic, format) => ({ tickformat: format, hoverformat: format, ...(logarithmic && { type: "log" }) });
    // Over more than a decade, nine labels in each would overlap. "D2" keeps those at 1, 2 and 5.
    const spansDecades = chart.x_log && chart.series.some(({ x }) => x.at(-1) > 10 * x[0]);
    return {
      traces: [...traces, ...marks.traces],
      legend: keys.length + marks.legend.length > 1 ? [...keys, ...marks.legend] : [],
      layout: {
        hovermode: "x unified",
        xaxis: axis(chart.x_title, {
          showgrid: false, showline: true, linecolor: colour("line"), ...scale(chart.x_log, chart.x_format), ...(spansDecades && { dtick: "D2" }),
        }),
        yaxis: axis(chart.y_title, { range: chart.y_range, ...scale(chart.y_log, chart.y_format) }),
        yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
        shapes: [...(band ? [stripe({ xref: "paper", x0: 0, x1: 1, y0: band[0], y1: band[1] }, colour("band"))] : []), ...marks.shapes],
      },
    };
  }

  function bars({ series, x_title, y_title, y_format }) {
    return {
      traces: series.map(({ name, x, y, low, high }, index) => ({
        type: "bar", name: escape(name), x: x.map(escape), y, marker: { color: seriesColour(index) },
        ...(low && high && { error_y: errorBars(y, low, high, colour("text")) }),
      })),
      legend: series.length > 1 ? series.map(({ name }, index) => [name, "■", seriesColour(index)]) : [],
      layout: {
        barmode: "group", bargap: 0.35, hovermode: "x unified",
        xaxis: axis(x_title, { type: "category", showgrid: false }),
        yaxis: axis(y_title, { tickformat: y_format, hoverformat: y_format, zeroline: true, zerolinecolor: colour("muted") }),
      },
    };
  }

  // An element. Text among its children stays text.
  function h(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
    return element;
  }

  // A table of ratios, each with its interval drawn against the band, on an axis where half and double lie equally
  // far from 1. Shape and word tell the verdict as well as colour does.
  function forest({ series, tolerance = 0.05 }) {
    const lines = series.flatMap(({ name, points }) => points.map((point) => ({ name, tolerance, ...point })));
    // The wild ratio of a thin segment may not squeeze the band out of sight. It gets an arrow at the edge.
    const thin = (line) => line.verdict === "inconclusive";
    const thinReach = Math.log(lines.every(thin) ? 2 : 1.25);
    const distance = (line) => Math.min(Math.abs(Math.log(line.ratio || 1)), thin(line) ? thinReach : Infinity);
    const furthest = Math.max(0, ...lines.map(distance));
    const edge = [1.25, 1.5, 2].find((ratio) => Math.log(ratio) >= Math.max(furthest / 1.25, 1.5 * tolerance)) ?? 4;
    const place = (ratio) => clamp(50 + (35 * Math.log(ratio ?? Infinity)) / Math.log(edge), 0, 100);
    const fixed = (ratio) => (ratio == null ? "∞" : ratio.toFixed(ratio < 100 ? 2 : 0));
    function mark(className, from, to, text) {
      const span = h("span", { className }, text);
      Object.assign(span.style, { left: `${place(from)}%`, width: `${place(to) - place(from)}%` });
      return span;
    }

    function row(line, index, { length }) {
      const offScale = { 0: "below", 100: "above" }[place(line.ratio)] ?? "";
      return h("tr", { className: line.verdict ?? "" },
        index === 0 && h("th", { scope: "rowgroup", rowSpan: length },
          line.href ? h("a", { href: line.href }, line.label) : line.label, line.note && h("small", {}, line.note)),
        h("td", { className: "forest-name" }, series.length > 1 && line.name),
        h("td", { className: "forest-plot" }, h("div", { ariaHidden: "true" },
          mark("band", 1 - line.tolerance, 1 + line.tolerance), mark("one", 1, 1),
          mark("interval", line.low ?? 0, line.high), mark(`point ${offScale}`, line.ratio, line.ratio))),
        h("td", { className: "forest-ratio" }, fixed(line.ratio)),
        h("td", { className: "forest-interval" }, `${fixed(line.low ?? 0)}–${fixed(line.high)}`),
        h("td", { className: "forest-verdict" }, VERDICTS[line.verdict]));
    }

    const heading = (className, ...children) => h("th", { scope: "col", className }, children);
    return h("table", { className: `forest ${series.length > 1 ? "paired" : "single"}` },
      h("caption", {}, `Ratio = predicted ÷ realised clicks. The shaded band, ±${percent(tolerance)}, is allowed.`),
      h("thead", {}, h("tr", {},
        heading("forest-label", "Segment"), heading("forest-name"),
        heading("forest-plot", h("div", {}, [1 / edge, 1, edge].map((tick) => mark("tick", tick, tick, +fixed(tick))))),
        heading("forest-ratio", "Ratio"), heading("forest-interval", "95%"), heading("forest-verdict"))),
      [...Map.groupBy(lines, (line) => line.label).values()].map((group) => h("tbody", {}, group.map(row))));
  }

  const PLOTS = { reliability, lines, bars };
  const plotted = new WeakMap();

  function legendKey([name, glyph, color]) {
    const sample = h("span", { ariaHidden: "true" }, glyph);
    sample.style.color = color;
    return h("span", {}, sample, ` ${name}`);
  }

  // Draws a chart in an element, or updates the one that is there. Resolves when it is on the screen.
  async function draw(element, chart) {
    const part = (name) => element.querySelector(`.chart-${name}`) ?? element.appendChild(h("div", { className: `chart-${name}` }));
    element.classList.add("chart");
    part("title").textContent = chart.title ?? "";
    if (chart.kind === "forest") return part("table").replaceChildren(forest(chart));
    plotted.set(element, chart);
    const { traces, layout, legend } = PLOTS[chart.kind](chart);
    part("legend").replaceChildren(...legend.map(legendKey));
    await Plotly.react(Object.assign(part("plot"), { role: "img", ariaLabel: chart.title ?? chart.y_title }), traces, {
      width: element.clientWidth, height: 280, showlegend: false, margin: { t: 12, r: 12, b: 8, l: 8 }, dragmode: false,
      paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: "system-ui, sans-serif", size: 12, color: colour("muted") },
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") }, namelength: -1 },
      ...layout,
    }, { displayModeBar: false });
  }

  function redraw() {
    for (const element of document.querySelectorAll(".chart")) if (plotted.has(element)) draw(element, plotted.get(element));
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  addEventListener("resize", redraw);

  return { draw, h };
})();
