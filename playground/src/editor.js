// The CodeMirror editor, which marks each diagnostic on its line.

import { indentWithTab } from "@codemirror/commands";
import { python } from "@codemirror/lang-python";
import { yaml } from "@codemirror/lang-yaml";
import { HighlightStyle, indentUnit, syntaxHighlighting } from "@codemirror/language";
import { lintGutter, setDiagnostics } from "@codemirror/lint";
import { Compartment } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { basicSetup } from "codemirror";

const LANGUAGES = { python: [python(), indentUnit.of("    ")], yaml: [yaml()] };
const HIGHLIGHTING = HighlightStyle.define([
  { tag: tags.keyword, color: "var(--skip)" },
  { tag: [tags.number, tags.bool, tags.string], color: "var(--literal)" },
  {
    tag: [tags.definition(tags.propertyName), tags.function(tags.definition(tags.variableName))],
    color: "var(--accent)",
  },
  { tag: tags.comment, color: "var(--grey)" },
]);

export class Editor {
  #view;
  #language = "yaml";
  #languageCompartment = new Compartment();

  constructor(parent, onChange) {
    const extensions = [
      basicSetup,
      keymap.of([indentWithTab]),
      lintGutter(),
      syntaxHighlighting(HIGHLIGHTING),
      this.#languageCompartment.of(LANGUAGES[this.#language]),
      EditorView.lineWrapping,
      EditorView.darkTheme.of(matchMedia("(prefers-color-scheme: dark)").matches),
      EditorView.contentAttributes.of({ "aria-label": "Spec or Python code" }),
      EditorView.updateListener.of((update) => update.docChanged && onChange()),
      // The page opens a dropped file, which the editor would otherwise insert.
      EditorView.domEventHandlers({ drop: (event) => event.dataTransfer.files.length > 0 }),
    ];
    this.#view = new EditorView({ parent, extensions });
  }

  getText() {
    return this.#view.state.doc.toString();
  }

  setText(text) {
    this.#view.dispatch({ changes: { from: 0, to: this.#view.state.doc.length, insert: text }, scrollIntoView: true });
  }

  setLanguage(language) {
    if (language === this.#language) return;
    this.#language = language;
    this.#view.dispatch({ effects: this.#languageCompartment.reconfigure(LANGUAGES[language]) });
  }

  /** Convert a 1-based line and column to offsets. A width of 0 extends to the end of the line. */
  #getOffsets({ line: lineNumber, column, width }) {
    const text = this.#view.state.doc;
    const line = text.line(Math.min(Math.max(lineNumber, 1), text.lines));
    const from = Math.min(line.from + column - 1, line.to);
    return { from, to: Math.min(from + (width || Infinity), line.to) };
  }

  markDiagnostics(diagnostics) {
    const marks = diagnostics
      .filter(({ range }) => range)
      .map(({ range, severity, message, help }) => ({
        ...this.#getOffsets(range),
        severity,
        message: help ? `${message}\nfix: ${help}` : message,
      }));
    this.#view.dispatch(setDiagnostics(this.#view.state, marks));
  }

  selectRange(range) {
    const { from, to } = this.#getOffsets(range);
    this.#view.dispatch({ selection: { anchor: from, head: to }, scrollIntoView: true });
    this.#view.focus();
  }
}
