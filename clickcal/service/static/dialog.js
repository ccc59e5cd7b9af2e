// Asks before anything is changed, and shows the service's refusal in place.
import { refresh } from "./address.js";
import { button, h } from "./dom.js";

// `act` gets the form's values. If it answers with a text, the dialog stays open to show it.
export function ask({ title, text, fields = [], verb, act }) {
  const outcome = h("p", { role: "alert", hidden: true });
  const confirm = h("button", { className: "primary" }, verb);
  const cancel = button("Cancel", () => dialog.close());
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      const message = await act(Object.fromEntries(new FormData(event.target)));
      if (typeof message !== "string") return dialog.close();
      Object.assign(outcome, { hidden: false, className: "notice", textContent: message });
      Object.assign(cancel, { textContent: "Close" }).focus();
    } catch (error) {
      Object.assign(outcome, { hidden: false, className: "notice critical", textContent: error.message });
    } finally {
      confirm.disabled = false;
      refresh();
    }
  }
  const dialog = h("dialog", { ariaLabel: title, onclose: () => dialog.remove() },
    h("form", { onsubmit }, h("h2", {}, title), h("p", {}, text), fields, outcome, h("div", { className: "actions" }, cancel, confirm)));
  document.body.append(dialog);
  dialog.showModal();
}
