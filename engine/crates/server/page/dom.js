// Small helpers for finding, making and filling elements.

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type] The class of the element, if more than `HTMLElement` is needed.
 * @returns {T}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof (type ?? HTMLElement))) throw new TypeError(`The page has no such element as #${id}.`);
  return /** @type {T} */ (found);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {object} properties
 * @param {(Node | string)[]} children A string becomes text, and never markup.
 */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  made.append(...children);
  return made;
}

/**
 * Sets a text unless it is there already, since a screen reader would announce it again.
 * @param {HTMLElement} target
 * @param {string} text
 */
export function write(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Replaces the options. The choice stays if it is still among them, and is otherwise the first.
 * @param {HTMLSelectElement} select
 * @param {HTMLOptionElement[]} options
 */
export function fill(select, options, wanted = select.value) {
  select.replaceChildren(...options);
  const index = options.findIndex(({ value }) => value === wanted);
  select.selectedIndex = Math.max(0, index);
}

/**
 * Has a button open a file input, and passes on each file that the user picks.
 * @param {HTMLElement} button
 * @param {HTMLInputElement} input
 * @param {(file: File) => void} onFile
 */
export function pickFiles(button, input, onFile) {
  button.onclick = () => input.click();
  input.onchange = () => {
    const file = input.files?.[0];
    // Picking the same file again is then a change too.
    input.value = "";
    if (file) onFile(file);
  };
}

/**
 * @param {Blob} file
 * @param {string} name
 */
export function saveFile(file, name) {
  const link = element("a", { href: URL.createObjectURL(file), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/**
 * The English name of a language that a model gives by its code or by its name.
 * @param {string} language
 */
export function languageName(language) {
  const isCode = /^[a-z]{2,3}(-[A-Z]{2})?$/.test(language);
  return (isCode && new Intl.DisplayNames("en", { type: "language" }).of(language)) || language;
}
