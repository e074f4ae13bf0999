import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

export default defineConfig(
  globalIgnores(['**/target', '**/dist']),
  js.configs.recommended,
  { files: ['**/*.ts'], extends: [typescript.configs.strict] },
  { files: ['service/console/**', 'tests/browser/**'], languageOptions: { globals: globals.browser } },
  { files: ['tests/**'], languageOptions: { globals: globals.node } }
);
