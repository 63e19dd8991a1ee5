// Paths are from the top of the repository, where `npm run lint` runs this.

import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["src/console/vendor"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
  { files: ["config/**"], languageOptions: { globals: { tools: "readonly", task: "readonly" } } },
];
