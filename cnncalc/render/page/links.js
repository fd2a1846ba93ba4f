// Links to items. Following one adds a history entry, so the browser's Back button returns to the previous item.

import { items } from "./data.js";
import { createElement } from "./dom.js";
import { tree } from "./tree.js";

const formatFragment = (index) => `#${new URLSearchParams({ layer: items[index].name })}`;

/** Return the index of the item that the URL names, or undefined. */
export function findLinkedItem() {
  const name = new URLSearchParams(location.hash.slice(1)).get("layer");
  const index = items.findLastIndex((item) => item.name === name);
  return index < 0 ? undefined : index;
}

export function createItemLink(index, text = items[index].name) {
  function followLink(event) {
    event.preventDefault();
    history.replaceState(null, "", formatFragment(tree.selected));
    history.pushState(null, "", formatFragment(index));
    tree.select(index);
  }
  return createElement("a", { href: formatFragment(index), onclick: followLink }, text);
}
