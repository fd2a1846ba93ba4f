// Element constructors. Strings become text nodes, so a name is never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

export const getElement = (id) => document.getElementById(id);

function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child || child === 0) element.append(child);
  return element;
}

/** Attributes that start with `on` are event listeners. Children may be arrays, and falsy ones other than 0 are skipped. */
export function createElement(tag, attributes, ...children) {
  return initializeElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes, ...children) {
  return initializeElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

export function setChildren(element, ...children) {
  element.replaceChildren();
  initializeElement(element, {}, children);
}

export function createButton(text, onclick, attributes = {}) {
  return createElement("button", { type: "button", onclick, ...attributes }, text);
}

export function createDefinitionList(className, pairs) {
  const children = pairs.flatMap(([term, text]) => [createElement("dt", {}, term), createElement("dd", {}, text)]);
  return createElement("dl", { class: className }, children);
}

export function createDiagnosticCard({ severity, message, excerpt, notes = [], help = [] }, action) {
  const createLine = (label, ...content) => createElement("p", {}, createElement("strong", {}, `${label}: `), content);
  return createElement(
    "div",
    { class: `diagnostic ${severity}` },
    createLine(severity, message, " ", action),
    excerpt && createElement("pre", {}, excerpt),
    notes.map((note) => createLine("note", note)),
    help.map((text) => createLine("fix", text)),
  );
}
