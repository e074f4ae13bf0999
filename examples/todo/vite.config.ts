import { defineConfig } from 'vite';

export default defineConfig({
  root: 'app',
  logLevel: 'warn',
  build: { outDir: '../dist', emptyOutDir: true, rolldownOptions: { checks: { bundlerTimings: false } } },
  // The SDK's worker loads SQLite on demand, which takes ES modules.
  worker: { format: 'es' }
});
