// Run from the project's root: eslint -c tests/eslint.config.js src tests examples
"use strict";

const js = require("@eslint/js");

const globals = { console: "readonly", process: "readonly", setImmediate: "readonly" };

module.exports = [
  js.configs.recommended,
  { files: ["tests/**", "examples/**"], languageOptions: { sourceType: "commonjs", globals } },
  // tsc knows the browser's globals, and checks the page's names against them.
  { files: ["src/**"], rules: { "no-undef": "off" } },
];
