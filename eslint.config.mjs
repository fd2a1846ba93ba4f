import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";

const STRICTER_RULES = [
  "eqeqeq",
  "no-eval",
  "no-implied-eval",
  "no-nested-ternary",
  "no-new-func",
  "no-shadow",
  "no-var",
  "prefer-const",
];
const MARKUP_PROPERTIES = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default defineConfig({
  files: ["{cnncalc,playground,tests}/**/*.js"],
  extends: [js.configs.recommended],
  languageOptions: { globals: globals.browser },
  rules: {
    ...Object.fromEntries(STRICTER_RULES.map((rule) => [rule, "error"])),
    "no-restricted-properties": [
      "error",
      ...MARKUP_PROPERTIES.map((property) => ({ property, message: "Use createElement, which keeps names as text." })),
    ],
  },
});
