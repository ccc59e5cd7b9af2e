// What an operator can do from the page. Each is one call, which the service records as a decision.
import { modelPath, post } from "./api.js";
import { ask } from "./dialog.js";
import { choices, field, h } from "./dom.js";
import { version } from "./format.js";

const reason = () => field("Reason, for the record", h("input", { name: "reason", maxLength: 2000 }));
const scores = () => field("Judge", h("select", { name: "scores" },
  choices([["raw", "Raw scores"], ["calibrated", "Calibrated scores, as served"]])));

export const gate = (model, window) => ask({
  title: `Run the gate on ${model}`, verb: "Run the gate", fields: [scores()],
  text: `It judges the last ${window} and records its verdict. Nothing else changes.`,
  act: async (values) => (await post(modelPath(model, "gate"), { ...values, window })).reasons[0],
});

export const promote = (model, window, live) => ask({
  title: `Promote ${model}`, verb: "Promote",
  text: `It replaces ${live} as the live model, if it passes the gate on the last ${window}.`,
  fields: [scores(), reason(), h("label", { className: "check" }, h("input", { type: "checkbox", name: "force" }), "Promote it even if it does not pass")],
  act: (values) => post(modelPath(model, "promote"), { ...values, force: "force" in values, window }),
});

export const rollBack = (model, to) => ask({
  title: to ? `Roll ${model} back to ${version(to)}` : `Serve ${model} without a map`, verb: "Roll back", fields: [reason()],
  text: "This takes effect at once. Refits publish nothing until you release the hold.",
  act: (values) => post(modelPath(model, "rollback"), { ...values, version: to }),
});

export const release = (model) => ask({
  title: `Release ${model}`, verb: "Release", fields: [reason()],
  text: "The next refit may publish a new map.",
  act: (values) => post(modelPath(model, "release"), values),
});

export const refit = (model) => ask({
  title: `Refit ${model} now`, verb: "Refit",
  text: "The new map is served at once, unless it is significantly worse than the current one.",
  async act() {
    const result = await post(modelPath(model, "refit"));
    return `${result.published ? `Published ${version(result.version)}.` : "Nothing was published."} ${result.reason}`;
  },
});
