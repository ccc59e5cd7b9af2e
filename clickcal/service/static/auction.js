// Change a simulated market, and see spend, winners and value change.
import { here, link, setParams } from "./address.js";
import { get, post } from "./api.js";
import { ask } from "./dialog.js";
import { button, choices, field, h, hint } from "./dom.js";
import { reportView, whenChanged, workbenchHeader } from "./workbench.js";

const times = (value) => `× ${Number(value).toFixed(2)}`;
const CONTROLS = {
  skew: { type: "range", min: 0.25, max: 2.25, step: 0.01, shown: times },
  multiplier: { label: "Bid multiplier", type: "range", min: 0.1, max: 3, step: 0.05, shown: times },
  exploration: { label: "Exploration", type: "range", min: 0, max: 0.2, step: 0.005, shown: (value) => `${+(100 * value).toFixed(1)}%` },
  budget: { label: "Budget per advertiser", type: "number", min: 0, step: "any", placeholder: "none" },
  pacing: { label: "Pace the budget", type: "checkbox" },
  seed: { label: "Seed", type: "number", min: 0, step: 1 },
};
const MARKETS = {
  "skew": {
    name: "Skewed ads", skewOf: "Video skew",
    about: "The model is right overall, but skewed on video ads and the other way on image ads.",
    defaults: { skew: 1.24, multiplier: 1, budget: "", pacing: false, seed: 0 },
  },
  "pacing": {
    name: "Pacing policies",
    about: "Four bidding policies. Change the multiplier or the pacing to add your own, named custom.",
    defaults: { multiplier: 1, budget: 60, pacing: false, seed: 0 },
  },
  "cold-start": {
    name: "Cold start", skewOf: "Newcomer's skew",
    about: "The model under-predicts a new advertiser, and the map learns only from the ads that win.",
    defaults: { skew: 0.4, exploration: 0.03, seed: 0 },
  },
};

function control(name, value, market) {
  const { label = market.skewOf, shown, ...kind } = CONTROLS[name];
  const input = h("input", { ...kind, name });
  if (kind.type === "checkbox") {
    Object.assign(input, { checked: String(value) === "true", onchange: () => setParams({ [name]: input.checked || null }) });
    return h("label", { className: "check" }, input, label);
  }
  const output = shown && h("b", { ariaHidden: "true" }, shown(value));
  Object.assign(input, { value, onchange: () => setParams({ [name]: input.value }), oninput: () => output?.replaceChildren(shown(input.value)) });
  return field([label, output], input);
}

export function auction() {
  const name = Object.hasOwn(MARKETS, here().params.market) ? here().params.market : "skew";
  const market = MARKETS[name];
  const settings = () => Object.fromEntries(Object.keys(market.defaults).map((key) => [key, here().params[key] ?? market.defaults[key]]));
  function request() {
    const { budget, pacing, ...rest } = settings();
    return { market: name, ...rest, budget: budget || null, pacing: (budget && pacing) || null };
  }
  const picker = h("select", { id: "market", onchange: () => location.assign(link("workbench/auction", { market: picker.value })) },
    choices(Object.entries(MARKETS).map(([key, own]) => [key, own.name]), name));
  const save = () => ask({
    title: "Save this run", verb: "Save", text: "It is kept as a record, with its settings and seed.",
    act: async () => location.assign(link("workbench/records", { id: (await post("/workbench/auction", request())).record })),
  });
  const controls = h("div", { className: "fields controls" },
    field("Market", picker), Object.entries(settings()).map(([key, value]) => control(key, value, market)));
  const report = reportView();
  const run = whenChanged(report.element, async (asked) => {
    const result = await get("/workbench/auction", asked);
    report.show(result.sections, result.charts);
  });
  return {
    element: [
      workbenchHeader(),
      h("section", { className: "card sticky" }, controls,
        h("div", { className: "toolbar" }, hint(market.about), h("span", { className: "actions" }, button("Save as a record…", save)))),
      report.element,
    ],
    update() {
      controls.querySelector("[name=pacing]")?.toggleAttribute("disabled", !settings().budget);
      return run(request());
    },
  };
}
