// Charts of the service's answers that more than one view draws.
import { link } from "./address.js";
import { get, modelPath } from "./api.js";
import { counted, segmentName, version } from "./format.js";

export const SCORES = ["raw", "calibrated"];
export const segmentLink = ({ dimension, value }, more = {}) => link("segment", { dimension, value, ...more });

// Raw beside calibrated, for the rows of an overview. A band can be empty in one of the two.
export function pairedForest(rows, tolerance, { linked = true } = {}) {
  const point = (row, own) => ({ ...own, label: segmentName(row), href: linked && segmentLink(row), note: counted(own.clicks, "click") });
  const series = SCORES.map((name) => ({ name, points: rows.filter((row) => row[name]).map((row) => point(row, row[name])) }));
  return { kind: "forest", tolerance, series };
}

// A segment's past, to go with an overview: the `segment` or the lighter `timeline` route, its alerts and the refits.
export async function segmentHistory({ model, history: window }, { dimension, value }, route) {
  const [detail, { alerts }, { maps }] = await Promise.all([
    get(modelPath(model, route), { window, dimension, value }),
    get("/alerts", { model }),
    get(modelPath(model, "maps")),
  ]);
  const concerns = (alert) => dimension === "overall" || alert.dimension === "overall" || segmentName(alert) === segmentName(detail);
  return { detail, maps, alerts: alerts.filter((alert) => alert.dimension && concerns(alert)) };
}

// The window's start can cut the first step to a few rows, whose wide interval would flatten the chart.
const withoutSliver = (points) => points.slice(points[0]?.impressions < points[1]?.impressions / 4 ? 1 : 0);

// Predicted against realised CTR over time, with alerts as spans and refits as ticks.
export function timelineChart({ detail, alerts, maps }) {
  const timeline = withoutSliver((detail.raw.timeline.length ? detail.raw : detail.calibrated).timeline);
  if (!timeline.length) return "No impression in this window has had time to be clicked.";
  const column = (points, key) => points.map((point) => point[key]);
  const seconds = (iso) => Math.min(Date.parse(detail.end), Date.parse(iso ?? detail.end)) / 1000;
  const times = column(timeline, "time").map(seconds);
  const [start, end] = [times[0], seconds(detail.end)];
  // A point sums up the step that begins at its time, so it is drawn in the middle of that step.
  const step = Math.min(end - start, ...times.slice(1).map((time, index) => time - times[index]));
  const middle = (iso) => (seconds(iso) + Math.min(end, seconds(iso) + step)) / 2;
  const series = (name, points, key) => ({ name, x: column(points, "time").map(middle), y: column(points, key) });
  const spans = alerts.filter((alert) => seconds(alert.ended) >= start).map((alert) => ({
    x: Math.max(start, seconds(alert.started)), x_end: seconds(alert.ended), mild: alert.scores === "raw",
    label: `${alert.scores === "raw" ? "raw drift" : "alert"}: ${segmentName(alert)}`,
  }));
  const ticks = maps.filter((map) => map.version && map.at && seconds(map.at) >= start)
    .map((map) => ({ x: seconds(map.at), label: `refit: ${version(map.version)}` }));
  return {
    kind: "lines", x_time: true, y_title: "CTR", y_format: ".3~p", marks: [...spans, ...ticks],
    series: [
      ...SCORES.map((scores) => series(scores, withoutSliver(detail[scores].timeline), "predicted")),
      { ...series("realised", timeline, "realised"), low: column(timeline, "low"), high: column(timeline, "high"), observed: true },
    ],
  };
}
