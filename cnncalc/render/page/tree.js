// The state of the tree of blocks and layers. It dispatches "layout" when rows appear or disappear, and "select".

import { data, items } from "./data.js";

export const isBlock = (index) => "last" in items[index];
export const isExpanded = (index) => isBlock(index) && items[index].isExpanded;
/** Return the last item that the row of `index` stands for: itself, or the end of a collapsed block. */
export const getLastCovered = (index) => (isBlock(index) && !isExpanded(index) ? items[index].last : index);

export function listAncestors(index) {
  const ancestors = [];
  for (let parent = items[index].parent; parent !== null; parent = items[parent].parent) ancestors.push(parent);
  return ancestors;
}

/** Return the diagnostics of a layer, or of a block and all that it contains. */
export function listDiagnostics(index) {
  const last = items[index].last ?? index;
  return data.diagnostics.filter(({ item }) => item !== null && item >= index && item <= last);
}

class Tree extends EventTarget {
  selected = 0;
  /** The item of each row. */
  visible = [];
  /** The row of each item, which for a hidden item is that of its collapsed block. */
  rowIndices = new Int32Array(items.length);

  updateLayout() {
    this.visible = [];
    for (let index = 0; index < items.length; index = getLastCovered(index) + 1) {
      this.rowIndices.fill(this.visible.length, index, getLastCovered(index) + 1);
      this.visible.push(index);
    }
    this.dispatchEvent(new Event("layout"));
  }

  select(index) {
    const collapsed = listAncestors(index).filter((ancestor) => !isExpanded(ancestor));
    for (const ancestor of collapsed) items[ancestor].isExpanded = true;
    this.selected = index;
    if (collapsed.length) this.updateLayout();
    this.dispatchEvent(new Event("select"));
  }

  toggle(index) {
    items[index].isExpanded = !items[index].isExpanded;
    this.updateLayout();
    this.select(index);
  }

  setAllExpanded(expanded) {
    for (const index of items.keys()) if (isBlock(index)) items[index].isExpanded = expanded;
    this.updateLayout();
    this.select(this.visible[this.rowIndices[this.selected]]);
  }
}

export const tree = new Tree();
