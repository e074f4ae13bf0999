import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Plugin, defineConfig } from 'vite';

const SERVICE_WORKER = 'service-worker.js';

/** Builds the service worker, and tells it which files to keep. */
const serviceWorker: Plugin = {
  name: 'service-worker',
  buildStart() {
    this.emitFile({
      type: 'chunk',
      id: join(import.meta.dirname, 'worker/service-worker.ts'),
      fileName: SERVICE_WORKER
    });
  },
  writeBundle({ dir = '' }, bundle) {
    // The SDK loads the `mc-` builds of SQLite only for an encrypted database.
    const files = Object.keys(bundle).filter((file) => file !== SERVICE_WORKER && !file.startsWith('assets/mc-'));
    const build = JSON.stringify({ id: new Date().toISOString(), files });
    const path = join(dir, SERVICE_WORKER);
    writeFileSync(path, `const BUILD = ${build};\n${readFileSync(path, 'utf8')}`);
  }
};

export default defineConfig({
  root: 'app',
  logLevel: 'warn',
  plugins: [serviceWorker],
  build: { outDir: '../dist', emptyOutDir: true, rolldownOptions: { checks: { bundlerTimings: false } } },
  // The SDK's worker loads SQLite on demand, which takes ES modules.
  worker: { format: 'es' }
});
