// A new user's way: a copy of the binary, an empty folder outside the checkout, and a MongoDB with data.

import { spawn, spawnSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { PowerSyncDatabase } from '@powersync/node';
import { ObjectId } from 'mongodb';
import { assert, freePort, ownServer } from '#support';

/** A folder, and a shell in it that finds `sakia` on its PATH. */
class Project {
  /**
   * @param {import('./support/app.mjs').App} app
   * @param {import('node:test').TestContext} test
   */
  constructor(app, test) {
    this.app = app;
    this.test = test;
    this.folder = join(app.dir, 'project');
    const bin = join(app.dir, 'bin');
    mkdirSync(this.folder);
    mkdirSync(bin);
    copyFileSync(join(process.env.BIN, 'sakia'), join(bin, 'sakia'));
    const inherited = Object.entries(process.env).filter(([name]) => !/^(PS_|POWERSYNC_|NODE_TEST_)/.test(name));
    const MONGO_URI = app.config.replication.connections[0].uri;
    const env = { ...Object.fromEntries(inherited), PATH: `${bin}:${process.env.PATH}`, MONGO_URI };
    this.options = { cwd: this.folder, env };
  }

  /** @param {string} script @returns {string} what it printed */
  run(script) {
    const { status, stdout, stderr } = spawnSync('sh', ['-ec', script], { ...this.options, timeout: 120_000 });
    assert.equal(status, 0, `${script}\n${stdout}${stderr}`);
    return String(stdout);
  }

  /** Types the answers and then Ctrl-D, and returns the screen. @param {string} command @param {string} answers */
  runOnTerminal(command, answers) {
    const mode = process.platform === 'darwin' ? ['/dev/null', 'sh', '-c', command] : ['-c', command, '/dev/null'];
    return String(spawnSync('script', ['-q', ...mode], { ...this.options, input: answers, timeout: 120_000 }).stdout);
  }

  /** @param {string} name @param {string} text */
  write(name, text) {
    writeFileSync(join(this.folder, name), text);
  }

  /** Stands in for `npm install`, with the packages that these tests are locked to. */
  installPackages() {
    symlinkSync(resolve('node_modules'), join(this.folder, 'node_modules'));
  }

  /** @param {string} file */
  typeCheck(file) {
    const options = '--strict --skipLibCheck --module nodenext --types node --allowImportingTsExtensions';
    this.run(`node_modules/.bin/tsc --noEmit ${options} ${file}`);
  }

  /** Runs `sakia dev` on a port of its own, until its rules are active. @param {number} port */
  async dev(port) {
    const child = spawn('sakia', ['dev', '--port', String(port)], this.options);
    let output = '';
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (output += text));
    const exited = new Promise((done) => child.on('close', done));
    const dev = {
      /** @param {string} text */
      says: (text) => this.app.until(`dev says "${text}"`, () => output.includes(text) || assert.fail(output)),
      /** @param {string} name */
      printed: (name) => output.match(new RegExp(`^${name}  +(.*)`, 'm'))?.[1],
      stop: () => {
        child.kill('SIGINT');
        return exited;
      }
    };
    this.test.after(async () => {
      await dev.stop();
      const data = dev.printed('Postgres')?.match(/with its data in (.*)/)?.[1];
      if (data) rmSync(data, { recursive: true, force: true });
    });
    await dev.says('sync.yaml is active');
    return dev;
  }
}

ownServer('init --from and dev get a user their own rows, with no line edited', async (app, test) => {
  const [ann, bob, order] = ['a', 'b', 'c'].map((digit) => new ObjectId(digit.repeat(24)));
  const due = new Date('2026-03-01T08:00:00Z');
  await app.db.collection('workOrders').insertMany([
    { _id: order, ownerId: ann, title: 'Mend the pump', hours: 1.5, done: false, dueAt: due, apiToken: 'hidden' },
    { ownerId: bob, title: 'Paint the shed', hours: 3, done: true, dueAt: due }
  ]);
  await app.db.collection('users').insertMany([
    { _id: ann, name: 'Ann', passwordHash: 'hidden' },
    { _id: bob, name: 'Bob', passwordHash: 'hidden' }
  ]);
  await app.db.collection('payroll').insertOne({ _id: 'march', total: 1, remark: 'hidden' });

  const project = new Project(app, test);
  project.run('sakia init --from "$MONGO_URI" --sync users,workOrders');
  const port = await freePort();
  const dev = await project.dev(port);
  assert.equal(dev.printed('User'), ann.toHexString());
  assert.equal((await fetch(dev.printed('Console'))).status, 200);

  project.installPackages();
  project.write('package.json', '{ "type": "module" }');
  project.run('sakia rules schema --lang ts --package @powersync/node > schema.ts');
  project.write(
    'typed.ts',
    `import type { Database } from './schema.ts';
     export const hours = (row: Database['workOrders']): number | null => row.hours;`
  );
  project.typeCheck('typed.ts');
  const { schema } = await import(pathToFileURL(join(project.folder, 'schema.ts')).href);
  const database = { dbLocation: app.dir, dbFilename: 'ann.db', implementation: { type: 'node:sqlite' } };
  const db = new PowerSyncDatabase({ schema, database: { ...database, readWorkerCount: 1 }, logger: { log() {} } });
  app.clients.push({ close: () => db.close() });
  const credentials = { endpoint: dev.printed('Sync URL'), token: dev.printed('Token') };
  await db.connect({ fetchCredentials: async () => credentials, uploadData: async () => {} }, { retryDelayMs: 100 });
  await app.until('the SDK has synced', () => db.currentStatus.hasSynced);

  const rows = async (/** @type {string} */ sql) => (await db.getAll(sql)).map((row) => ({ ...row }));
  const row = { id: order.toHexString(), ownerId: ann.toHexString(), title: 'Mend the pump', hours: 1.5, done: 0 };
  assert.deepEqual(await rows('SELECT * FROM workOrders'), [{ ...row, dueAt: due.toISOString() }]);
  assert.deepEqual(await rows('SELECT * FROM users'), [{ id: ann.toHexString(), name: 'Ann' }]);
  // The log of ops has all that was sent, whether or not the schema shows it.
  assert.deepEqual(await rows("SELECT data FROM ps_oplog WHERE data LIKE '%hidden%'"), []);

  const rules = readFileSync(join(project.folder, 'sync.yaml'), 'utf8');
  project.write('sync.yaml', rules.replace('SELECT _id AS id, name', 'SELECT _id AS id, uper(name) AS name'));
  await dev.says('unknown function `uper`');
  project.write('sync.yaml', rules.replace('SELECT _id AS id, name', 'SELECT _id AS id, upper(name) AS name'));
  await app.until('the saved rules reach the SDK', async () => (await rows('SELECT * FROM users'))[0].name === 'ANN');

  assert.equal(await dev.stop(), 0);
  await app.db.collection('workOrders').updateOne({ _id: order }, { $set: { done: true } });
  const again = await project.dev(port);
  await again.says('active, as version 2');
  await app.until('the old token still syncs', async () => (await rows('SELECT * FROM workOrders'))[0].done === 1);
  assert.match(project.run('sakia rules history'), /^ *2 +active/m);
});

ownServer('on a terminal, init asks until it understands, and writes what the flags would', async (app, test) => {
  await app.members.insertOne({ _id: 'm', userId: 'ann', orgId: 'o' });
  await app.notices.insertOne({ _id: 'n', title: 'For all' });
  await app.todos.insertOne({ _id: 't', orgId: 'o', title: 'For one tenant' });
  const project = new Project(app, test);
  const rulesIn = (/** @type {string} */ folder) => readFileSync(join(project.folder, folder, 'sync.yaml'), 'utf8');

  assert.match(project.runOnTerminal('sakia init abandoned --from "$MONGO_URI"', 'todos\n'), /not answered/);
  assert.ok(!existsSync(join(project.folder, 'abandoned')));

  const screen = project.runOnTerminal('sakia init asked --from "$MONGO_URI"', 'todo\n1, todos\n2\nmembers\n3\n');
  assert.match(screen, /the nearest is `todos`[^]*no write rule is proposed for `members`/);
  project.run('sakia init flags --from "$MONGO_URI" --sync members --public notices --write todos');
  assert.equal(rulesIn('asked'), rulesIn('flags'));
});

/** Gives a function that lists a page's code blocks in one language. @param {string} name */
function blocksOf(name) {
  const page = readFileSync(`docs/${name}.md`, 'utf8');
  return (/** @type {string} */ language) =>
    [...page.matchAll(new RegExp(`^\`\`\`${language}\\n([^]*?)^\`\`\``, 'gm'))].map((match) => match[1]);
}

/** @param {string} diff @param {'-' | '+'} sign */
const sideOf = (diff, sign) => diff.replaceAll(/^(.)(.*\n)/gm, (_, own, line) => (own === sign ? line : ''));

ownServer('the steps of docs/first-app.md and docs/growing-an-app.md work as they are written', async (app, test) => {
  const blocks = blocksOf('first-app');
  await app.todos.insertMany([JSON.parse(blocks('json')[0]), { _id: 'other', owner: 'bob', title: 'Not for ann' }]);
  const [init, dev, client, sync, ...others] = blocks('sh');
  assert.deepEqual([dev, others], ['sakia dev\n', []]);

  const project = new Project(app, test);
  project.run(init);
  const port = await freePort();
  const running = await project.dev(port);
  project.installPackages();
  project.run(client.replace(/^npm install .*/, ''));
  project.write('connector.mts', readFileSync('connector/index.ts', 'utf8'));
  project.write('app.mts', blocks('ts')[0]);
  project.typeCheck('app.mts');
  const syncAndList = sync.replace('http://127.0.0.1:8080', running.printed('Sync URL'));
  const output = project.run(syncAndList);

  assert.match(output, /Water the tomatoes/);
  assert.doesNotMatch(output, /Not for ann/);
  const { owner, done } = await app.todos.findOne({ title: 'Try sakia' });
  assert.deepEqual({ owner, done }, { owner: 'ann', done: false });
  await app.until('the device is listed with its SDK', () => /^SDK +powersync-/m.test(project.run('sakia devices ann')));

  const growing = blocksOf('growing-an-app');
  const [[rules, tests], [check, writeSchema, plan]] = [growing('yaml'), growing('sh')];
  const runApp = () => project.run(syncAndList.split('\n')[0]);
  project.write('sync.yaml', rules);
  project.write('sync.test.yaml', tests);
  project.run(check + writeSchema);
  await running.says('active, as version 2');
  const firstVersion = blocks('ts')[0].replace(/(?<=waitForFirstSync\(\);\n)[^]*/, growing('ts')[0]);
  project.write('app.mts', firstVersion);
  project.typeCheck('app.mts');
  assert.match(runApp(), /Kitchen.*Buy milk/);

  const [stream, columns, moreTests] = growing('diff');
  const patch = (text, diff) => text.replace(sideOf(diff, '-'), sideOf(diff, '+'));
  const next = patch(patch(rules, stream), columns);
  project.write('next.yaml', next);
  project.write('sync.test.yaml', tests + sideOf(moreTests, '+'));
  assert.match(project.run(plan), /5 passed[^]*edit +work/);

  await running.stop();
  runApp();
  assert.equal(await app.todos.countDocuments({ title: 'Buy milk' }), 1);
  project.write('sync.yaml', next);
  await (await project.dev(port)).says('active, as version 3');
  project.run(writeSchema);
  project.write('app.mts', firstVersion.replaceAll('title', 'summary'));
  runApp();
  assert.equal(await app.todos.countDocuments({ title: 'Buy milk' }), 3);
});
