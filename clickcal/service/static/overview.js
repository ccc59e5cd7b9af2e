// What is wrong, in the order in which someone on call needs it.
import { link } from "./address.js";
import { get, modelPath } from "./api.js";
import { decisionLine, outcomeBadge } from "./decisions.js";
import { badge, card, chartSlot, fill, h, hint, stats } from "./dom.js";
import { between, capitalised, count, counted, fixed, percent, segmentName, time, version, withShortTimes } from "./format.js";
import { incidentCard, incidentList } from "./incidents.js";
import { pausedNotice } from "./launches.js";
import { busierThan, liveBeside, roleOf } from "./models.js";
import { incidentsOn, isBand, pairedForest, periodNote, segmentLink, timelineChart } from "./ratios.js";

const WORST = 6;
const TOLD_IN_FULL = 2;
const [SAVINGS_DELAY_MS, SAVINGS_EVERY_MS, SAVINGS_REST_FACTOR] = [1500, 30_000, 100];
const LEVELS = { critical: ["!", "Critical"], warning: ["!", "Warning"], unknown: ["?", "No verdict"], ok: ["✓", "Healthy"] };

const modelLink = ({ model }) => h("a", { href: link("overview", { model }) }, model);

function banner({ state, traffic }) {
  const [glyph, word] = LEVELS[state.level];
  return h("section", { className: `banner ${state.level}` },
    h("span", { className: "emblem", ariaHidden: "true" }, glyph),
    h("div", {}, h("h1", {}, withShortTimes(state.sentence)),
      h("p", {}, h("strong", {}, `${word}. `), withShortTimes(state.detail)), traffic && hint(traffic)));
}

function notices(state, service) {
  const [live, busier] = [liveBeside(service, state), busierThan(service, state)];
  const texts = [
    roleOf(state) === "shadow" && [
      "This is a shadow model: it is watched, but callers who ask for the live model get ", live ? modelLink(live) : "another",
      live && busierThan(service, live) && `, which has only ${counted(live.impressions, "impression")}`, ". ",
      h("a", { href: link("launches") }, "Promote it"),
    ],
    busier && [`This model has only ${counted(state.impressions, "impression")}. The traffic is under `, modelLink(busier), "."],
    state.refit_error,
    ...Object.entries(service.job_errors).map(([job, error]) => `The ${job} job failed: ${error}`),
  ];
  return [pausedNotice(state), texts.filter(Boolean).map((text) => h("p", { className: "notice" }, text))];
}

function otherModels(alerts, state) {
  const firing = Map.groupBy(alerts.filter(({ model }) => model != null && model !== state.model), ({ model }) => model);
  return firing.size > 0 && card("Alerts on other models", h("div", { className: "entries" }, [...firing].map(([model, own]) => h("div", { className: "entry" },
    badge(own.some(({ severity }) => severity === "critical") ? "critical" : "warning"),
    h("div", {}, modelLink({ model }), h("div", { className: "hint" }, `${counted(own.length, "alert")}: ${withShortTimes(own[0].summary)}`))))));
}

function facts({ overall, periods }, state, words) {
  const { raw, calibrated } = overall ?? {};
  const since = (scores) => periods[scores].start && `since ${time(periods[scores].start)}`;
  return stats([
    ["Overall ratio, calibrated", fixed(calibrated?.ratio), calibrated && since("calibrated")],
    ["Impressions", count(raw?.impressions ?? 0), raw && `${since("raw")}, ${words.rate} ${percent(raw.clicks / raw.impressions)}`],
    [state.live ? "Served now" : "In use", capitalised(version(state.version)),
      [state.map_at && `published ${time(state.map_at)}`, state.held && "by a rollback"].filter(Boolean).join(", ")],
    ["Newest impression", time(state.present), state.present && `${between(state.present, Date.now())} ago`],
  ]);
}

function tally({ verdicts, matches }, words) {
  const { fail = 0, pass = 0, inconclusive = 0 } = verdicts.calibrated ?? {};
  return hint(`Calibrated: ${count(fail)} fail, ${count(pass)} pass, ${count(inconclusive)} unsure for lack of ${words.outcomes}. `,
    h("a", { href: link("segments") }, `All ${counted(matches, "segment")}`));
}

function decisionsCard(decisions) {
  return decisions.length > 0 && card("Latest decisions",
    h("div", { className: "entries" }, decisions.map((decision) => h("div", { className: "entry" }, outcomeBadge(decision.outcome), decisionLine(decision)))),
    hint(h("a", { href: link("launches") }, "See the evidence")));
}

async function demoAuctionCard() {
  const demo = (await get("/records", { kind: "auction", limit: 100 })).records.find(({ settings }) => settings.market === "demo");
  if (!demo) return null;
  const { scores } = (await get(`/records/${demo.id}`)).result;
  const change = (share) => share != null && `${share >= 0 ? "+" : ""}${(100 * share).toFixed(1)}% against raw`;
  const names = { raw: "On raw scores", calibrated: "On served scores", true: "On true scores" };
  return card("Value of simulated auctions since the skew",
    stats(Object.entries(scores).map(([name, own]) => [names[name], count(own.value), name !== "raw" && change(own.value_change)])),
    hint("Value is what the winning ads' clicks were worth to their advertisers. ", h("a", { href: link("workbench/records", { id: demo.id }) }, "See the record")));
}

// It takes a pass over the window's rows, so it is fetched seldom and only for a reader who stays, and no update waits for it.
function savingsCard() {
  const element = h("div");
  let dueAt = Date.now() + SAVINGS_DELAY_MS;
  async function update({ model, window }) {
    const askedAt = Date.now();
    if (askedAt < dueAt) return;
    dueAt = Infinity;
    const { text } = await get(modelPath(model, "savings"), { window }).catch(() => ({}));
    dueAt = Date.now() + Math.max(SAVINGS_EVERY_MS, SAVINGS_REST_FACTOR * (Date.now() - askedAt));
    fill(element, text && card("Error that the map removed", h("p", {}, text), hint(`As of ${time(askedAt)}.`)));
  }
  return { element, update };
}

// The segment whose past tells most: that of the most severe incident, one that fails, or that of a past incident.
function focusOf({ incidents, start, segments: [first] }) {
  const failing = [first?.raw, first?.calibrated].some((own) => own?.verdict === "fail") && first;
  const named = (chosen) => incidents.filter(chosen).flatMap(({ segments }) => segments);
  const { dimension, value } = [...named(({ ended }) => !ended), failing, ...named(({ ended }) => ended > start)].find((each) => each && !isBand(each)) ?? { dimension: "overall", value: "all" };
  return { dimension, value };
}

export function overview() {
  const status = h("div", { role: "status" }, hint("Loading…"));
  const [warnings, current, period, counts, figures, recent, others, latest] = Array.from({ length: 8 }, () => h("div"));
  const [trendHeading, worst, trend, opened] = [h("span"), chartSlot(), chartSlot(), new Set()];
  const savings = savingsCard();
  const body = h("div", { className: "overview", hidden: true },
    h("div", {}, current, card("Worst segments", period, worst.element, counts), recent),
    h("div", {},
      card(trendHeading, trend.element, hint("Raw scores come from the model. Calibrated scores have passed through the map, "
        + "the correction that clickcal learns for each segment. Both should follow the realised rate.")),
      card(null, figures), others, savings.element, latest));
  return {
    element: [status, warnings, body],
    async update({ params, service, state, words }) {
      const summary = await get(modelPath(params.model, "overview"), { window: params.window, limit: WORST });
      const focus = focusOf(summary);
      const history = summary.overall && get(modelPath(params.model, "timeline"), { window: summary.history, ...focus });
      const told = summary.incidents.filter(({ ended }) => !ended).slice(0, TOLD_IN_FULL);
      const listed = summary.incidents.slice(told.length);
      const context = { state, words, opened };
      body.hidden = false;
      fill(status, banner(summary));
      fill(warnings, notices(state, service));
      fill(current, told.map((incident) => incidentCard(incident, context)));
      fill(recent, listed.length > 0 && card(listed.every(({ ended }) => ended) ? "Recent incidents" : "More incidents", incidentList(listed, context)));
      fill(figures, facts(summary, state, words));
      fill(period, hint(periodNote(summary, params), summary.segments.some(isBand) && " A band is a range of scores."));
      fill(counts, summary.matches > 0 && tally(summary, words));
      fill(trendHeading, `${capitalised(words.rate)} over time, `, h("a", { href: segmentLink(focus) }, segmentName(focus)));
      worst.show(summary.matches ? pairedForest(summary.segments, words) : "There are no segments in this window.");
      trend.show(history ? timelineChart(await history, incidentsOn(summary, focus), words) : "There is no traffic in this window.");

      if (state.version && summary.overall) savings.update(params);
      const [{ alerts }, { decisions }, auction] = await Promise.all([
        get("/alerts", { firing: true }), get("/decisions", { model: params.model, limit: 2 }), summary.traffic && demoAuctionCard(),
      ]);
      fill(others, otherModels(alerts, state));
      fill(latest, decisionsCard(decisions), auction);
    },
  };
}
