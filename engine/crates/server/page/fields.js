// Controls that are made from a model's own description of its request fields.

import { element } from "./dom.js";
import { capitalised, wordsOf } from "./problems.js";

/** @typedef {import("./deployment.js").Field} Field */

/** Each view has a control of its own for these fields. */
const COMMON_FIELDS = ["language", "voice"];
/** These fields are common enough to be in sight without being required. */
const MAIN_FIELDS = ["instructions"];

export class FieldControls {
  #container;
  #described = "";
  /** @type {{field: Field, control: HTMLInputElement | HTMLSelectElement}[]} */
  #controls = [];
  /** What the user has entered for each model, which stays while another model is chosen. @type {Map<string, string>} */
  #entered = new Map();

  /** @param {HTMLElement} container */
  constructor(container) {
    this.#container = container;
  }

  /** @param {import("./deployment.js").Model | undefined} model */
  show(model) {
    const fields = (model?.fields ?? []).filter(({ name }) => !COMMON_FIELDS.includes(name));
    const described = JSON.stringify([model?.id, fields]);
    if (described === this.#described) return;
    this.#described = described;
    this.#controls = [];

    const main = [];
    const further = element("div", { className: "settings" });
    for (const field of fields) {
      const part = this.#makePart(field, `${model?.id} ${field.name}`);
      if (field.is_required || MAIN_FIELDS.includes(field.name)) main.push(part);
      else further.append(part);
    }
    if (further.hasChildNodes()) {
      const details = element("details", {}, element("summary", {}, "More settings"), further);
      // A browser cannot point at a wrong value that is folded away.
      details.addEventListener("invalid", () => (details.open = true), { capture: true });
      main.push(details);
    }
    this.#container.replaceChildren(...main);
  }

  /** The fields that the user has filled in. */
  values() {
    /** @type {Record<string, string | number | boolean>} */
    const values = {};
    for (const { field, control } of this.#controls) {
      const text = control.value.trim();
      if (text === "") continue;
      if (field.type === "text") values[field.name] = text;
      else values[field.name] = field.type === "flag" ? text === "true" : Number(text);
    }
    return values;
  }

  /**
   * @param {Field} field
   * @param {string} key
   */
  #makePart(field, key) {
    const label = field.label ?? capitalised(wordsOf(field.name));
    const control = controlFor(field);
    control.value = this.#entered.get(key) ?? "";
    control.oninput = () => this.#entered.set(key, control.value);
    this.#controls.push({ field, control });

    const problem = element("p", { className: "problem", role: "alert" });
    problem.dataset.fields = field.name;
    problem.dataset.label = label;
    const help = element("p", { className: "hint" }, field.help ?? "");
    return element("div", {}, element("label", {}, label, control), help, problem);
  }
}

/** @param {Field} field */
function controlFor(field) {
  const required = field.is_required;
  if (field.type === "text") return element("input", { dir: "auto", required });
  if (field.type === "flag") {
    const options = [new Option("Default", ""), new Option("On", "true"), new Option("Off", "false")];
    return element("select", { required }, ...options);
  }
  const step = field.type === "integer" ? "1" : "any";
  const range = { min: String(field.min), max: String(field.max), step };
  return element("input", { type: "number", placeholder: required ? "" : "Default", required, ...range });
}
