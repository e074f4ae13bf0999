import { basename } from 'node:path';
import { after, test } from 'node:test';
import { App } from './app.mjs';

Error.stackTraceLimit = 30;
const TEST_LIMIT = { timeout: 600_000 };
const TOPIC = basename(process.argv[1], '.test.mjs');

/** Runs `body`, and adds what the clients and the service last said to any failure. */
async function explained(app, body) {
  try {
    await body();
    app.assertHealthy();
  } catch (error) {
    const where = error.stack?.match(/[\w-]+\.test\.mjs:\d+/)?.[0];
    const clients = app.clients.filter((client) => client.lastError).map((c) => `--- ${c.title}: ${c.lastError}`);
    const logs = app.processes.slice(-3).map((service) => service.tail());
    const lines = [error.message.trimEnd(), where && `at ${where}`, ...clients, ...logs];
    throw new Error(lines.filter(Boolean).join('\n'), { cause: error });
  }
}

/** ownServer(name, [options], body) declares a test with its own databases. The body starts the service. */
export function ownServer(name, ...rest) {
  const [body, options = {}] = rest.reverse();
  test(`${TOPIC}: ${name}`, TEST_LIMIT, async (t) => {
    const app = new App();
    t.after(() => app.close());
    await explained(app, async () => {
      await app.open(options);
      await body(app, t);
    });
  });
}

/**
 * Returns a function that declares tests sharing one running service. `prepare` runs before it starts.
 * The tests keep apart by using different user names and document ids.
 */
export function sharedServer({ prepare, ...options } = {}) {
  let app, ready;
  after(() => app?.close());

  async function start() {
    await app.open(options);
    await prepare?.(app);
    await app.start();
    await app.serving();
  }

  return (name, body) =>
    test(`${TOPIC}: ${name}`, TEST_LIMIT, async (t) => {
      app ??= new App();
      t.after(() => app.closeClients());
      await explained(app, async () => {
        await (ready ??= start());
        await body(app, t);
      });
    });
}
