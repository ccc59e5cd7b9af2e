// What came of a drift: the gate's latest verdicts on a model, and the money that the demo's auction found.
import { link } from "./address.js";
import { get } from "./api.js";
import { badge, card, h, hint, stats } from "./dom.js";
import { count, time } from "./format.js";

export const outcomeBadge = (outcome) =>
  badge({ pass: "ok", promoted: "ok", fail: "critical", refused: "critical", forced: "warning", held: "warning" }[outcome] ?? "unknown", outcome);

export function decisionLine({ action, model, settings, reason, created }) {
  const subject = `${action[0].toUpperCase()}${action.slice(1)}: ${model}${settings.scores ? `, ${settings.scores} scores` : ""}`;
  return h("div", {}, h("strong", {}, subject), h("span", { className: "hint" }, ` · ${time(created)}`), h("div", { className: "hint" }, reason));
}

function decisionsCard(decisions) {
  return decisions.length > 0 && card("Latest decisions",
    h("ul", { className: "alerts" }, decisions.map((decision) => h("li", {}, outcomeBadge(decision.outcome), decisionLine(decision)))),
    hint(h("a", { href: link("launches") }, "See the evidence")));
}

function auctionCard({ id, result: { scores } }) {
  const change = (share) => share != null && `${share >= 0 ? "+" : ""}${(100 * share).toFixed(1)}% against raw`;
  const names = { raw: "Value, raw", calibrated: "Value, as served", true: "Value, true scores" };
  return card("Simulated auctions since the skew",
    stats(Object.entries(scores).map(([name, own]) => [names[name], count(own.value), name !== "raw" && change(own.value_change)])),
    hint("All money is simulated. ", h("a", { href: link("workbench/records", { id }) }, "See the record")));
}

export async function aftermath(model) {
  const [{ decisions }, { records }] = await Promise.all([get("/decisions", { model, limit: 2 }), get("/records", { kind: "auction", limit: 100 })]);
  const demo = records.find((record) => record.settings.market === "demo");
  return h("div", { className: "columns uneven" }, decisionsCard(decisions), demo && auctionCard(await get(`/records/${demo.id}`)));
}
