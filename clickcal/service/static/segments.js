// Every segment, worst first, with search and paging. The service does both, so any number of them is quick.
import { here, setParams } from "./address.js";
import { get, modelPath } from "./api.js";
import { button, card, chartSlot, choices, field, fill, h } from "./dom.js";
import { count } from "./format.js";
import { pairedForest } from "./ratios.js";

const PAGE = 20;

function pager(page, matches) {
  const turn = (text, to) => button(text, () => setParams({ page: to }), { disabled: to < 1 || (to - 1) * PAGE >= matches });
  const first = (page - 1) * PAGE + 1;
  return matches > 0 && [
    h("span", { className: "hint", role: "status" }, `${count(first)}–${count(Math.min(matches, first + PAGE - 1))} of ${count(matches)}`),
    turn("Previous", page - 1), turn("Next", page + 1),
  ];
}

export function segments() {
  const search = h("input", {
    type: "search", value: here().params.search ?? "", placeholder: "format=video",
    oninput: () => setParams({ search: search.value, page: null }),
  });
  const dimension = h("select", { onchange: () => setParams({ dimension: dimension.value, page: null }) });
  const heading = h("h1", {}, "Segments");
  const [list, paging] = [chartSlot(), h("div", { className: "actions" })];
  return {
    element: [
      heading,
      card(null, h("div", { className: "toolbar" }, field("Search", search), field("Dimension", dimension), paging), list.element),
    ],
    async update({ params, service }) {
      const page = Math.max(1, parseInt(params.page) || 1);
      const found = await get(modelPath(params.model, "overview"), {
        window: params.window, search: params.search, dimension: params.dimension, offset: (page - 1) * PAGE, limit: PAGE,
      });
      if (page > 1 && !found.segments.length) return setParams({ page: Math.ceil(found.matches / PAGE) });
      const names = Object.keys(found.dimensions).sort().map((name) => [name, `${name} (${count(found.dimensions[name])})`]);
      fill(dimension, choices([["", "All"], ...names], params.dimension));
      fill(heading, `Segments in the last ${found.window}, worst first`);
      fill(paging, pager(page, found.matches));
      list.show(found.matches ? pairedForest(found.segments, service.tolerance) : "No segment in this window matches.");
    },
  };
}
