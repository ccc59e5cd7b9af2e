// Draws the charts that clickcal/charts/__init__.py describes. Needs Plotly and theme.css.
// Titles and legends are HTML, so that they wrap on a phone and a screen reader reaches them.
window.Charts = (() => {
  const SERIES_COLOURS = 7;
  const SHAPES = [["circle", "●"], ["square", "■"], ["diamond", "◆"], ["triangle-up", "▲"], ["triangle-down", "▼"]];
  const DASHES = [["solid", "━━"], ["dash", "╍╍"], ["dot", "┅┅"]];
  const VERDICTS = {
    fail: { symbol: "x", glyph: "✖", colour: "fail", name: "outside the band" },
    pass: { symbol: "circle", glyph: "●", colour: "pass", name: "inside the band" },
    inconclusive: { symbol: "circle-open", glyph: "○", colour: "muted", name: "too little evidence" },
  };

  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const seriesColour = (index) => colour(`series-${(index % SERIES_COLOURS) + 1}`);
  const nth = (list, index) => list[index % list.length];
  const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
  const digits = (value) => (value == null ? "–" : String(Number(value.toPrecision(3))));
  const percent = (value) => (value == null ? "–" : `${digits(100 * value)}%`);
  const shorten = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
  // Plotly reads a subset of HTML in every label.
  const escape = (text) => String(text).replace(/[&<>]/g, (char) => `&#${char.charCodeAt(0)};`);

  function axis(title, options = {}) {
    return {
      title: { text: escape(title ?? ""), standoff: 8 },
      gridcolor: colour("line"), zeroline: false, automargin: true, fixedrange: true, ...options,
    };
  }

  // Ticks at 1, 2 and 5 of each decade, or fewer where the axis spans many.
  function logAxis(title, low, high, label) {
    const steps = high / low > 300 ? [1] : high / low > 8 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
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

  // Ratios with intervals against the band. The axis is logarithmic, so half and double lie equally far from 1.
  function forest({ series, tolerance = 0.05 }, width) {
    const points = series.flatMap((one) => one.points);
    const labels = [...new Set(points.map((point) => point.label))];
    const distances = points.filter((point) => point.ratio > 0).map((point) => Math.abs(Math.log(point.ratio)));
    const reach = Math.exp(clamp(1.3 * Math.max(0, ...distances), 3 * tolerance, Math.log(5)));
    const place = (ratio) => clamp(ratio ?? Infinity, reach ** -0.97, reach ** 0.97);
    const alone = series.length === 1;
    const traces = series.map(({ name, points }, index) => {
      const x = points.map((point) => place(point.ratio));
      const color = points.map((point) => (alone && point.verdict ? colour(VERDICTS[point.verdict].colour) : seriesColour(index)));
      const symbol = points.map((point, i) => {
        if (x[i] === point.ratio) return VERDICTS[point.verdict]?.symbol ?? nth(SHAPES, index)[0];
        return `triangle-${x[i] > 1 ? "right" : "left"}${point.verdict === "inconclusive" ? "-open" : ""}`;
      });
      return {
        x, y: points.map((point) => labels.indexOf(point.label) + (0.6 * (index + 0.5)) / series.length - 0.3),
        mode: "markers", marker: { size: 9, color, symbol, line: { width: symbol.map((name) => (name.endsWith("open") ? 1.5 : 0)) } },
        error_x: errorBars(x, points.map((point) => place(point.low ?? 0)), points.map((point) => place(point.high)),
          alone ? colour("muted") : seriesColour(index)),
        hoverinfo: "text",
        hovertext: points.map((point) =>
          escape(`${point.label}, ${name}: ${digits(point.ratio)} (${digits(point.low)} to ${digits(point.high)})`)),
      };
    });
    const steps = reach > 2.2 ? [2, 4] : reach > 1.55 ? [1.25, 1.5, 2] : reach > 1.27 ? [1.1, 1.25, 1.5] : [1.05, 1.1, 1.2];
    const ticks = [1, ...steps.flatMap((step) => [step, step < 1.25 ? 2 - step : 1 / step])];
    return {
      traces,
      height: 56 + labels.length * (14 + 11 * series.length),
      legend: [
        ...(alone ? [] : series.map(({ name }, index) => [name, "━━", seriesColour(index)])),
        ...Object.entries(VERDICTS).filter(([verdict]) => points.some((point) => point.verdict === verdict))
          .map(([, look]) => [look.name, look.glyph, colour(alone ? look.colour : "text")]),
        [`allowed: ±${percent(tolerance)}`, "██", colour("band")],
      ],
      layout: {
        xaxis: {
          ...logAxis("predicted ÷ realised clicks", 1 / reach, reach, digits),
          tickvals: ticks, ticktext: ticks.map((tick) => String(Number(tick.toFixed(2)))),
        },
        yaxis: axis("", {
          range: [labels.length - 0.5, -0.5], showgrid: false, tickvals: labels.map((_, index) => index),
          ticktext: labels.map((label) => escape(shorten(label, width < 520 ? 18 : 36))),
          tickfont: { color: colour("text") }, ticklabelstandoff: 8,
        }),
        shapes: [
          stripe({ x0: 1 - tolerance, x1: 1 + tolerance, yref: "paper", y0: 0, y1: 1 }, colour("band")),
          rule({ x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1 }),
        ],
      },
    };
  }

  // Realised against predicted rates. Small rates get logarithmic axes, on whose lower edge a rate of 0 sits.
  function reliability({ series }) {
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
      height: 340,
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

  // A mark with an end shades its span; one without is a tick on the top edge. Either names itself on hover.
  function markings(marks, place) {
    const spans = marks.filter((mark) => mark.x_end != null);
    const moments = marks.filter((mark) => mark.x_end == null);
    const pins = (chosen, symbol, color) => ({
      x: chosen.map((mark) => place(mark.x)), y: chosen.map(() => 1), yaxis: "y2", mode: "markers", cliponaxis: false,
      marker: { symbol, color, size: 8 }, hoverinfo: "text", hovertext: chosen.map((mark) => escape(mark.label)),
    });
    const keys = (chosen, glyph, color) => [...new Set(chosen.map((mark) => mark.label.split(":")[0]))].map((name) => [name, glyph, color]);
    return {
      traces: [pins(moments, "triangle-down", colour("muted")), pins(spans, "square", colour("fail"))].filter((trace) => trace.x.length),
      shapes: spans.map((mark) => stripe({ x0: place(mark.x), x1: place(mark.x_end), yref: "paper", y0: 0, y1: 1 }, `${colour("fail")}1a`)),
      legend: [...keys(spans, "■", colour("fail")), ...keys(moments, "▼", colour("muted"))],
    };
  }

  function lines(chart) {
    const { series, band } = chart;
    // Plotly shows a time as it is written, so UTC is written without its zone.
    const place = (x) => (chart.x_time ? new Date(typeof x === "number" ? 1000 * x : x).toISOString().slice(0, -1) : x);
    const marks = markings(chart.marks ?? [], place);
    const traces = series.flatMap(({ name, x, y, low, high }, index) => [
      ...(low && high ? [ribbon(x.map(place), low, high, seriesColour(index))] : []),
      {
        name: escape(name), x: x.map(place), y, mode: x.length > 12 ? "lines" : "lines+markers", marker: { size: 5 },
        line: { color: seriesColour(index), width: 2, dash: nth(DASHES, index)[0] },
      },
    ]);
    const scale = (logarithmic, format) => ({ tickformat: format, hoverformat: format, ...(logarithmic && { type: "log", dtick: "D2" }) });
    return {
      traces: [...traces, ...marks.traces],
      legend: [...series.map(({ name }, index) => [name, nth(DASHES, index)[1], seriesColour(index)]), ...marks.legend],
      layout: {
        hovermode: "x unified",
        xaxis: axis(chart.x_title, { showgrid: false, showline: true, linecolor: colour("line"), ...scale(chart.x_log, chart.x_format) }),
        yaxis: axis(chart.y_title, scale(chart.y_log, chart.y_format)),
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
        xaxis: axis(x_title, { type: "category" }),
        yaxis: axis(y_title, { tickformat: y_format, hoverformat: y_format, zeroline: true, zerolinecolor: colour("muted") }),
      },
    };
  }

  const KINDS = { forest, reliability, lines, bars };
  const drawn = new WeakMap();

  function part(element, name) {
    return element.querySelector(`.chart-${name}`) ??
      element.appendChild(Object.assign(document.createElement("div"), { className: `chart-${name}` }));
  }

  function legendKey([name, glyph, color]) {
    const [key, sample] = [document.createElement("span"), document.createElement("span")];
    Object.assign(sample, { textContent: glyph, ariaHidden: "true" }).style.color = color;
    key.append(sample, ` ${name}`);
    return key;
  }

  // Draws a chart in an element, or updates the one that is there. Resolves when it is on the screen.
  function draw(element, chart) {
    drawn.set(element, chart);
    element.classList.add("chart");
    const width = element.clientWidth;
    const { traces, layout, legend, height = 300 } = KINDS[chart.kind](chart, width);
    part(element, "title").textContent = chart.title ?? "";
    part(element, "legend").replaceChildren(...legend.map(legendKey));
    const plot = Object.assign(part(element, "plot"), { role: "img", ariaLabel: chart.title ?? chart.kind });
    return Plotly.react(plot, traces, {
      width, height, showlegend: false, margin: { t: 8, r: 12, b: 8, l: 8 }, dragmode: false,
      paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: "system-ui, sans-serif", size: 12, color: colour("muted") },
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") }, namelength: -1 },
      ...layout,
    }, { displayModeBar: false });
  }

  function redraw() {
    for (const element of document.querySelectorAll(".chart")) if (drawn.has(element)) draw(element, drawn.get(element));
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  addEventListener("resize", redraw);

  return { draw };
})();
