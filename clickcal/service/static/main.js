// Shows the view that the address names, and keeps it up to date.
//
// A view is a function that builds `{ element, update }`. The element is built once, so its controls keep their state.
// `update` fetches and fills in the rest, and is never run twice at once.
import { here, link, refresh } from "./address.js";
import { get, Refusal, token } from "./api.js";
import { auction } from "./auction.js";
import { choices, fill, h } from "./dom.js";
import { launches } from "./launches.js";
import { overview } from "./overview.js";
import { records } from "./records.js";
import { scorer } from "./scorer.js";
import { segment } from "./segment.js";
import { segments } from "./segments.js";
import { askForToken, firstBatch } from "./welcome.js";

const TABS = { overview: "Overview", segments: "Segments", launches: "Maps and launches", workbench: "Workbench" };
const VIEWS = new Map([
  ["overview", [overview, "overview"]],
  ["segments", [segments, "segments"]],
  ["segment", [segment, "segments"]],
  ["launches", [launches, "launches"]],
  ["workbench", [scorer, "workbench"]],
  ["workbench/auction", [auction, "workbench"]],
  ["workbench/records", [records, "workbench"]],
]);
const WINDOWS = ["", "1h", "3h", "6h", "24h", "3d", "7d", "30d"];
const SHORTEST_REST_MS = 2000;
// The page rests this many times as long as an update took, so that it never loads a busy service much.
const REST_FACTOR = 5;
const LONGEST_REST_MS = 30_000;

const byId = (id) => document.getElementById(id);
const needsToken = document.querySelector("meta[name=needs-token]").content === "true";
const chosenView = () => VIEWS.get(here().path) ?? VIEWS.get("overview");
let session;

function drawNavigation() {
  const [, tab] = chosenView();
  document.title = `${TABS[tab]} · clickcal`;
  fill(document.querySelector("header nav"),
    Object.entries(TABS).map(([path, name]) => h("a", { href: link(path), ariaCurrent: path === tab ? "page" : null }, name)));
}

function drawScope({ models }, params) {
  const role = (state) => (state.live ? " (live)" : state.retired ? " (retired)" : "");
  const names = new Map(models.map((state) => [state.model, state.model + role(state)]));
  if (!names.has(params.model)) names.set(params.model, `${params.model} (unknown)`);
  fill(byId("model"), choices([...names], params.model));
  fill(byId("window"), choices([...new Set([...WINDOWS, params.window])].map((window) => [window, window || "auto"]), params.window));
}

// The view to show and what it needs, which depends on the token and on whether there is data yet.
async function prepare() {
  if (needsToken && !token.get()) return [askForToken, {}];
  let service;
  try {
    service = await get("/models");
  } catch (error) {
    if (error.status !== 401) throw error;
    token.forget();
    return [askForToken, { refusedToken: true }];
  }
  const [build, tab] = chosenView();
  const params = { window: "", model: "live", ...here().params };
  if (tab === "workbench") return [build, { params }];
  if (!service.models.length) return [firstBatch, {}];
  if (params.model === "live") params.model = service.live;
  return [build, { params, service, state: service.models.find(({ model }) => model === params.model) }];
}

async function step(own) {
  const [build, context] = await prepare();
  if (own !== session) return;
  byId("scope").hidden = !context.service;
  if (context.service) drawScope(context.service, context.params);
  if (build !== own.build) {
    const focused = document.activeElement.closest("#view") && document.activeElement;
    Object.assign(own, { build, view: build() });
    byId("view").replaceChildren(...[own.view.element].flat());
    if (focused) (byId(focused.id) ?? byId("view")).focus({ preventScroll: true });
  }
  await own.view.update(context);
}

function report(error) {
  const stale = error?.status === 0 && byId("updated").textContent;
  Object.assign(byId("trouble"), { hidden: !error, textContent: `${error?.message}${stale ? " What is shown may be out of date." : ""}` });
  byId("view").classList.toggle("stale", Boolean(error));
  if (!error) byId("updated").textContent = `Updated ${new Date().toISOString().slice(11, 19)}. All times are UTC.`;
  else if (!(error instanceof Refusal)) console.error(error);
}

// Updates one view until the address names another. A refresh cuts the rest short.
async function follow() {
  const own = (session = {});
  while (own === session) {
    const refreshed = Promise.withResolvers();
    own.wake = refreshed.resolve;
    const started = performance.now();
    drawNavigation();
    const error = await step(own).catch((error) => error);
    if (own !== session) return;
    report(error);
    const rest = Math.min(LONGEST_REST_MS, Math.max(SHORTEST_REST_MS, REST_FACTOR * (performance.now() - started)));
    setTimeout(() => document.hidden || refreshed.resolve(), rest);
    await refreshed.promise;
  }
}

for (const name of ["model", "window"]) {
  byId(name).onchange = ({ target }) => location.assign(link(here().path, { ...here().params, [name]: target.value, page: null }));
}
byId("forget")?.addEventListener("click", () => {
  token.forget();
  refresh();
});
addEventListener("refresh", () => session.wake());
document.addEventListener("visibilitychange", refresh);
addEventListener("hashchange", () => {
  scrollTo(0, 0);
  follow();
});
follow();
