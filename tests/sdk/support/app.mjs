import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';
import { MongoClient } from 'mongodb';
import pg from 'pg';
import { Device } from './device.mjs';
import { SIMPLE_RULES } from './fixtures.mjs';
import { ServiceProcess, freePort } from './process.mjs';
import { ADMIN_TOKEN, AUDIENCE, SHARED_KEY, makeToken } from './tokens.mjs';

/** How long a condition may take. These bound a hang; they are not speed requirements. */
const PATIENCE = 60_000;
/** After a kill, the service may first have to wait for a lock of the dead process to lapse. */
const CRASH_PATIENCE = 180_000;

const { MONGO_URL, POSTGRES_URL } = process.env;

/** One deployment: a source database, a storage database, a config file, service processes and clients. */
export class App {
  name = `sdk_${randomBytes(6).toString('hex')}`;
  dir = mkdtempSync(join(tmpdir(), 'app-'));
  mongo = new MongoClient(MONGO_URL);
  patience = PATIENCE;
  processes = [];
  clients = [];
  #sources = [];

  async open({ rules = SIMPLE_RULES, config = {} }) {
    this.port = await freePort();
    this.url = `http://127.0.0.1:${this.port}`;
    this.rules = rules;
    const storage = Object.assign(new URL(POSTGRES_URL), { pathname: this.name });
    const sslmode = storage.searchParams.get('sslmode') ?? 'disable';
    /** Written to the config file whenever a process is launched. */
    this.config = {
      telemetry: { disable_telemetry_sharing: true },
      replication: { connections: [{ type: 'mongodb' }] },
      storage: { type: 'postgresql', uri: storage.href, sslmode },
      port: this.port,
      sync_config: { path: 'sync.yaml' },
      client_auth: { audience: [AUDIENCE], jwks: { keys: [SHARED_KEY.jwk] } },
      api: { tokens: [ADMIN_TOKEN] },
      ...config
    };
    this.useSource(this.newSource());
    await this.wipeStorage();
  }

  async close() {
    await this.closeClients();
    await Promise.all(this.processes.map((service) => service.kill()));
    rmSync(this.dir, { recursive: true, force: true });
    try {
      await this.#dropStorage();
      for (const db of this.#sources) await db.dropDatabase();
    } finally {
      await this.mongo.close();
    }
  }

  // Databases

  newSource() {
    const db = this.mongo.db(`${this.name}_${this.#sources.length}`);
    this.#sources.push(db);
    return db;
  }

  useSource(db) {
    this.db = db;
    for (const name of ['notices', 'todos', 'lists', 'items', 'members']) this[name] = db.collection(name);
    const [, server, options] = MONGO_URL.match(/^([^/]+\/\/[^/?]+)[^?]*(.*)$/);
    this.config.replication.connections[0].uri = `${server}/${db.databaseName}${options}`;
  }

  /** Runs a statement in the maintenance database, never in the service's storage. */
  async postgres(sql, values) {
    const client = new pg.Client(POSTGRES_URL);
    await client.connect();
    return client.query(sql, values).finally(() => client.end());
  }

  #dropStorage() {
    return this.postgres(`DROP DATABASE IF EXISTS ${this.name} WITH (FORCE)`);
  }

  async wipeStorage() {
    await this.#dropStorage();
    await this.postgres(`CREATE DATABASE ${this.name}`);
  }

  // Processes

  write(name, text) {
    writeFileSync(join(this.dir, name), text);
    return join(this.dir, name);
  }

  /** Launches sakia with `args` and the app's config, which is JSON and so YAML too. */
  launch(args) {
    this.write('sync.yaml', this.rules);
    const config = this.write(`service-${this.processes.length}.yaml`, JSON.stringify(this.config));
    const service = new ServiceProcess([...args, '-c', config], { cwd: this.dir });
    this.processes.push(service);
    return service;
  }

  /** Runs a command to its end and returns the exit code. */
  async command(args) {
    const service = this.launch(args);
    await this.until(`${service.title} ends`, () => service.exit !== undefined);
    return service.exit;
  }

  /** Starts the service, and waits until its port answers. */
  async start() {
    this.launch(['start']).mustLive = true;
    await this.until('the port answers', () => this.request('/'));
  }

  /** Waits until the service has rules and a snapshot. An SDK waits for that by itself, but a bare request does not. */
  async serving() {
    const token = await makeToken('warm-up');
    await this.until('streams are served', async () => (await this.request('/sync/stream', { token, body: {} })).status === 200);
  }

  /** Stops all processes with SIGTERM. */
  async stop() {
    for (const service of this.processes) service.signal('SIGTERM');
    await this.until('the service ends on SIGTERM', () => this.processes.every(({ exit }) => exit !== undefined));
  }

  /** Ends all processes with SIGKILL. */
  async kill() {
    this.patience = CRASH_PATIENCE;
    await Promise.all(this.processes.map((service) => service.kill()));
  }

  async restart() {
    await this.stop();
    await this.start();
  }

  // Clients

  /** The real SDK, connected as `user` unless `connect` is false. */
  async device(user, { connect = true, ...options } = {}) {
    const device = new Device(this, user, options);
    this.clients.push(device);
    await device.open();
    if (connect) await device.connect();
    return device;
  }

  closeClients() {
    return Promise.all(this.clients.splice(0).map((client) => client.close()));
  }

  /** One HTTP request: a POST when it has a body. The body of a sync stream is not read. */
  async request(path, { token, body, headers, url = this.url, method = body === undefined ? 'GET' : 'POST' } = {}) {
    const response = await fetch(url + path, {
      method,
      headers: {
        ...(token && { authorization: `Bearer ${token}` }),
        ...(body !== undefined && { 'content-type': 'application/json' }),
        ...headers
      },
      body: typeof body === 'string' ? body : JSON.stringify(body),
      signal: AbortSignal.timeout(this.patience)
    });
    const endless = path === '/sync/stream' && method === 'POST' && response.ok;
    const text = await (endless ? response.body.cancel() : response.text());
    const json =
      text && response.headers.get('content-type')?.includes('application/json') ? JSON.parse(text) : undefined;
    return { status: response.status, headers: response.headers, text, json };
  }

  // Waiting

  /** Throws if a process died or a client saw the protocol broken. */
  assertHealthy() {
    for (const { mustLive, exit, title } of this.processes) {
      assert.ok(!mustLive || exit === undefined, `${title} ended by itself (exit: ${exit})`);
    }
    for (const client of this.clients) if (client.violation) throw client.violation;
  }

  /** Polls until `condition` returns something truthy, and returns that. A throw counts as "not yet". */
  async until(what, condition) {
    const deadline = Date.now() + this.patience;
    for (let delay = 10; ; delay = Math.min(delay * 1.2, 250)) {
      this.assertHealthy();
      let reason = '';
      try {
        const result = await condition();
        if (result) return result;
      } catch (error) {
        reason = `\n${error.message}`;
      }
      if (Date.now() > deadline) assert.fail(`gave up waiting until ${what}${reason}`);
      await pause(delay);
    }
  }
}
