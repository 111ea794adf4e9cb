"use strict";

const js = require("@eslint/js");

const globals = { console: "readonly", process: "readonly", setImmediate: "readonly" };

module.exports = [js.configs.recommended, { languageOptions: { sourceType: "commonjs", globals } }];
