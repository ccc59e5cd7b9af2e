// What the workbench's three views share.
import { here, link } from "./address.js";
import { card, chartSlot, fill, h, table } from "./dom.js";

const TOOLS = { "workbench": "Score a row", "workbench/auction": "Run an auction", "workbench/records": "Saved records" };

export function workbenchHeader() {
  const tab = ([path, name]) => h("a", { href: link(path), ariaCurrent: path === here().path ? "page" : null }, name);
  return h("div", { className: "toolbar heading" },
    h("h1", {}, "Workbench"), h("nav", { className: "tabs", ariaLabel: "Workbench tools" }, Object.entries(TOOLS).map(tab)));
}

// An experiment's report: its opening words, its charts and then its tables. Charts are updated in place.
export function reportView() {
  const [summary, plots, detail] = [h("div"), h("div", { className: "columns plots" }), h("div")];
  const slots = [];
  const section = ({ heading, text = [], table: cells }) => card(heading, text.map((line) => h("p", {}, line)), cells && table(cells));
  function show(sections, charts = []) {
    const [{ table: cells, ...opening } = {}, ...rest] = sections;
    fill(summary, opening.text && section(opening));
    fill(detail, cells && section({ table: cells }), rest.map(section));
    for (const slot of slots.splice(charts.length)) slot.element.parentElement.remove();
    while (slots.length < charts.length) plots.append(card(null, (slots[slots.length] = chartSlot()).element));
    charts.forEach((chart, index) => slots[index].show(chart));
  }
  return { element: h("div", {}, summary, plots, detail), show };
}

// Runs `work` when what it depends on has changed, and dims `region` meanwhile.
export function whenChanged(region, work) {
  let done;
  return async (input) => {
    if (JSON.stringify(input) === done) return;
    done = undefined;
    region.ariaBusy = "true";
    try {
      await work(input);
      done = JSON.stringify(input);
    } finally {
      region.ariaBusy = "false";
    }
  };
}
