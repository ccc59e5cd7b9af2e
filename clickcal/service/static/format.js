// Numbers, times and names as people read them. Times are UTC, like the service's.
const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

export const count = (number) => Math.round(number).toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${Math.round(number) === 1 ? "" : "s"}`;
export const fixed = (number, decimals = 2) => number?.toFixed(decimals) ?? "–";
export const percent = (share) => (share == null ? "–" : `${(100 * share).toPrecision(3)}%`);
export const segmentName = ({ dimension, value }) => (dimension === "overall" ? "overall" : `${dimension}=${value}`);
export const version = (number) => (number ? `v${number}` : "no map");

export function time(iso) {
  if (!iso) return "–";
  const date = new Date(iso);
  if (Number.isNaN(date.getTime())) return iso;
  return `${date.getUTCDate()} ${MONTHS[date.getUTCMonth()]} ${date.toISOString().slice(11, 16)}`;
}

export const withShortTimes = (text) => text.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, time);

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 1.5 * size) ?? [1, "s"];
  return `${Math.max(0, Math.round(seconds / size))} ${unit}`;
}

export const between = (start, end) => duration((new Date(end) - new Date(start)) / 1000);
