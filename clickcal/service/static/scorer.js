// Edit a Criteo row, and see the reference model's scores. The address holds the row's number and each edit.
import { here, link, setParams } from "./address.js";
import { get } from "./api.js";
import { card, field, fill, h, hint, stats } from "./dom.js";
import { count, percent } from "./format.js";
import { whenChanged, workbenchHeader } from "./workbench.js";

// An address drops empty values, so this stands for a feature that was cleared.
const CLEARED = " ";
const original = (value) => (value == null || value === "(missing)" ? "" : String(value));

function featureField(name, row) {
  const [own, suggestions] = [original(row.features[name]), row.suggestions[name]];
  const input = h("input", {
    value: (here().params[name] ?? own).trim(), placeholder: "missing", maxLength: 100, autocomplete: "off", spellcheck: false,
    ...(!suggestions && { type: "number", step: "any" }),
    oninput() {
      input.classList.toggle("edited", input.value !== own);
      setParams({ [name]: input.value === own ? null : input.value || CLEARED });
    },
  });
  input.classList.toggle("edited", input.value !== own);
  if (suggestions) input.setAttribute("list", `values-${name}`);
  return field(name, input,
    suggestions && h("datalist", { id: `values-${name}` }, suggestions.filter(original).map((value) => h("option", { value }))));
}

function featuresForm(row) {
  const names = Object.keys(row.features);
  const group = (legend, chosen) =>
    chosen.length > 0 && h("fieldset", {}, h("legend", {}, legend), h("div", { className: "fields" }, chosen.map((name) => featureField(name, row))));
  return [
    h("div", { className: "toolbar" },
      h("h2", {}, `Held-out row ${count(row.index + 1)} of ${count(row.rows)}, ${row.clicked ? "clicked" : "not clicked"}`),
      h("span", { className: "actions" },
        h("a", { className: "button", href: link("workbench", { row: row.index }) }, "Undo edits"),
        h("a", { className: "button", href: link("workbench", { row: row.index + 1 }) }, "Next row"))),
    group("Counts", names.filter((name) => !row.suggestions[name])),
    group("Categories", names.filter((name) => row.suggestions[name])),
  ];
}

function scoresPanel(scores, row) {
  const flags = { many_missing_numbers: "Many of its numbers are missing.", any_unseen_category: "It has a category that training never saw." };
  return [
    stats([
      ["Raw score", percent(scores.raw), row.model.replace("trees_", "boosted trees, ") + " rounds"],
      ["Calibrated", percent(scores.calibrated), "clickcal's map"],
      ["Global Platt", percent(scores.platt)],
      ["Global isotonic", percent(scores.isotonic)],
    ]),
    hint(Object.entries(flags).filter(([name]) => scores.segments[name] === "yes").map(([, text]) => `${text} `),
      scores.identity && "The map found no significant error in this model, so it leaves the scores alone. ",
      `Trained on ${row.source}, whose CTR is about ${percent(row.click_rate)}.`),
  ];
}

export function scorer() {
  const scores = h("div", { role: "status" }, hint("Training the reference model. The first time, this takes some seconds…"));
  const form = Object.assign(card(), { hidden: true });
  let row;
  const score = whenChanged(scores, async (features) => fill(scores, scoresPanel(await get("/workbench/score", features), row)));
  return {
    element: [workbenchHeader(), h("section", { className: "card sticky" }, scores), form],
    async update({ params }) {
      if (!row) {
        row = await get("/workbench/row", { index: params.row });
        fill(Object.assign(form, { hidden: false }), featuresForm(row));
      }
      await score(Object.fromEntries(Object.entries(row.features).map(([name, value]) => [name, params[name] ?? original(value)])));
    },
  };
}
