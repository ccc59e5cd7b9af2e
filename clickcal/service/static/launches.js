// Models, the chosen model's map versions, and the decisions about it with their evidence.
import * as actions from "./actions.js";
import { link, setParams } from "./address.js";
import { decisionLine, outcomeBadge } from "./aftermath.js";
import { get, modelPath } from "./api.js";
import { badge, button, card, chartSlot, fill, h, hint, table } from "./dom.js";
import { count, counted, segmentName, time, version, withShortTimes } from "./format.js";
import { segmentLink } from "./ratios.js";

const STEP = 8;
const EVIDENCE = 8;
const REASONS = 5;

function modelsTable({ models, live }, window) {
  const row = (state) => [
    h("a", { href: link("launches", { model: state.model }) }, state.model),
    state.live ? badge("ok", "live") : badge("unknown", state.retired ? "retired" : "shadow"),
    `${version(state.version)}${state.held ? ", held" : ""}`,
    counted(state.impressions, "impression"),
    h("span", { className: "actions" },
      !state.live && !state.retired && button("Promote…", () => actions.promote(state.model, window, live), { ariaLabel: `Promote ${state.model}` }),
      button("Run gate…", () => actions.gate(state.model, window), { ariaLabel: `Run gate on ${state.model}` })),
  ];
  return table({ headers: ["Model", "Role", "Map", "Stored", ""], rows: models.map(row), text_columns: 4, stacked: true });
}

// One more than is shown was fetched, which tells whether there are more.
const more = (name, shown, fetched) =>
  fetched.length > shown && button(`Show more ${name}`, () => setParams({ [name]: shown * 4 }), { className: "link" });

function reasonText(reason) {
  const [first, ...rest] = withShortTimes(reason).split(/(?<=\.) /);
  return h("div", { className: "wide" }, first, h("div", { className: "hint" }, rest.join(" ")));
}

function mapsList({ model, maps, held, version: current }, shown) {
  const back = (to) => button("Roll back…", () => actions.rollBack(model, to), { ariaLabel: `Roll back to ${version(to)}` });
  const row = (map) => [
    map.version ? h("strong", {}, version(map.version)) : h("span", { className: "hint" }, "refused"),
    h("span", { className: "nowrap" }, time(map.at ?? map.created)),
    reasonText(map.reason),
    map.version === current ? badge("ok", "serving") : map.version ? back(map.version) : "",
  ];
  return [
    held && h("p", { className: "notice" }, `A rollback holds ${version(current)}, so refits publish nothing.`),
    maps.length
      ? table({ headers: ["Version", "Event time", "Reason", ""], rows: maps.slice(0, shown).map(row), text_columns: 3, stacked: true })
      : hint("No map has been fitted yet, so the raw scores are served."),
    h("div", { className: "toolbar" }, more("versions", shown, maps), h("span", { className: "actions" },
      current > 0 && button("Serve raw scores…", () => actions.rollBack(model, 0)),
      held ? button("Release…", () => actions.release(model), { className: "primary" }) : button("Refit now…", () => actions.refit(model)))),
  ];
}

function evidenceOf({ evidence, settings, model, reason }) {
  const chart = chartSlot();
  const points = (evidence?.segments ?? []).slice(0, EVIDENCE).map((entry) => ({
    ...entry, label: segmentName(entry), href: segmentLink(entry, { model }), note: counted(entry.clicks, "click"),
  }));
  if (points.length) chart.show({ kind: "forest", tolerance: evidence.rules.tolerance, series: [{ name: evidence.scores, points }] });
  const given = Object.entries(settings).filter(([, value]) => value != null && JSON.stringify(value).replace(/[[\]{}]/g, ""));
  return h("div", { className: "evidence" },
    evidence && h("p", {}, `${count(evidence.overall.impressions)} impressions and ${counted(evidence.overall.clicks, "click")}, up to ${time(evidence.end)}.`),
    evidence && h("ul", {}, evidence.reasons.filter((text) => text !== reason).slice(0, REASONS).map((text) => h("li", {}, text))),
    chart.element,
    hint(given.map(([name, value]) => `${name}: ${value?.constructor === Object ? JSON.stringify(value) : value}`).join(" · ")));
}

function decisionItem(decision, opened) {
  const { id } = decision;
  return h("details", { open: opened.has(id), ontoggle: ({ target }) => (target.open ? opened.add(id) : opened.delete(id)) },
    h("summary", {}, outcomeBadge(decision.outcome), decisionLine(decision)), evidenceOf(decision));
}

export function launches() {
  const [models, mapsHeading, maps, decisions] = [h("div"), h("span"), h("div"), h("div", { className: "decisions" })];
  const opened = new Set();
  return {
    element: [h("h1", {}, "Maps and launches"), card("Models", models), card("Decisions", decisions), card(mapsHeading, maps)],
    async update({ params, service }) {
      const [versions, listed] = [params.versions, params.decisions].map((given) => Math.min(2000, Math.max(STEP, parseInt(given) || 0)));
      const [history, log] = await Promise.all([
        get(modelPath(params.model, "maps"), { limit: versions + 1 }), get("/decisions", { limit: listed + 1 }),
      ]);
      fill(models, modelsTable(service, params.window || service.window));
      fill(mapsHeading, `Map versions: ${params.model}`);
      fill(maps, mapsList(history, versions));
      fill(decisions, log.decisions.slice(0, listed).map((decision) => decisionItem(decision, opened)),
        !log.decisions.length && hint("Nothing has been gated, promoted or rolled back yet."), more("decisions", listed, log.decisions));
    },
  };
}
