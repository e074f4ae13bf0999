// Offline edits on the real SDK, through the connectors, to sakia. The connectors for Dart, Kotlin and Swift cannot run
// here, so `manualConnector` takes their steps with the SQL that the manual gives them.
import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { PowerSyncDatabase, Schema, Table, column } from '@powersync/node';
import { assert, makeToken, sharedServer } from '#support';
import * as connector from '../../connector/index.ts';

const test = sharedServer({
  rules: `config: { edition: 3 }
streams:
  own:
    auto_subscribe: true
    query: SELECT *, _id AS id FROM todos WHERE owner = auth.user_id()
writes:
  todos:
    columns: { title: string, guest: string, note: string, n: counter, big: long }
    set: { owner: auth.user_id() }
    insert: title != 'paid' OR auth.parameter('plan') = 'paid'
    update: owner = auth.user_id()
`
});

const { text, integer } = column;
const COLUMNS = { title: text, guest: text, n: integer, big: integer, __v: integer };
const schemaOf = (columns) => new Schema({ todos: new Table(columns, { trackPrevious: { columns: ['n'] } }) });

const read = (path) => readFile(new URL(`../../${path}`, import.meta.url), 'utf8');
const statements = (await read('docs/connectors.md')).match(/```sql\n([^]*?)```/)[1].matchAll(/-- (\w+)\n([^]*?)\n(?:\n|$)/g);
const SQL = Object.fromEntries([...statements].map(([, name, sql]) => [name, sql]));

const manualConnector = {
  async signIn(db, user) {
    for (const { statement } of await db.getAll(SQL.missingTriggers)) await db.execute(statement);
    for (const sql of [SQL.markAuthor, SQL.setUser]) await db.execute(sql, [user]);
    return (await db.getAll(SQL.othersWrites)).length > 0;
  },
  adoptWrites: (db) => db.execute(SQL.adoptWrites),
  discardWrites: (db) => db.execute(SQL.discardWrites),
  SakiaConnector: function ({ fetchCredentials, onRefused }) {
    async function uploadData(db) {
      const { crud, complete } = await db.getNextCrudTransaction();
      const { body } = (await db.getOptional(SQL.body, [crud[0].clientId, crud.at(-1).clientId])) ?? {};
      if (!body) throw new Error("Another user's writes are queued");
      const { endpoint, token } = await fetchCredentials();
      const headers = { authorization: `Bearer ${token}` };
      const [result] = (await (await fetch(`${endpoint}/api/data`, { method: 'POST', headers, body })).json()).results;
      if (result.kept === false) await db.execute(SQL.keep, [crud[0].clientId, body]);
      assert.notEqual(result.status, 'retryable_error');
      for (const failure of result.dropped ?? [result.failed_operation ?? []].flat()) onRefused({ code: failure.error_code });
      await complete();
    }
    return { fetchCredentials, uploadData };
  }
};

for (const [kind, { SakiaConnector, signIn, adoptWrites, discardWrites }] of Object.entries({
  JavaScript: connector,
  manual: manualConnector
})) {
  /** A phone that has synced once and is offline. It keeps one connector, whoever signs in. */
  async function phoneOf(app, user, file = `${randomUUID()}.db`) {
    const database = { dbLocation: app.dir, dbFilename: file, implementation: { type: 'node:sqlite' }, readWorkerCount: 1 };
    const db = new PowerSyncDatabase({ schema: schemaOf(COLUMNS), database, logger: { log() {} } });
    const phone = { db, user, claims: {}, refusals: [], close: () => db.close() };
    const own = new SakiaConnector({
      fetchCredentials: async () => ({ endpoint: app.url, token: await makeToken(phone.user, phone.claims) }),
      onRefused: ({ code }) => void phone.refusals.push(code)
    });
    phone.connect = (options) => db.connect(own, { retryDelayMs: 200, crudUploadThrottleMs: 10, ...options });
    phone.signIn = (next) => signIn(db, (phone.user = next));
    phone.upload = async () => {
      while ((await db.getUploadQueueStats()).count > 0) await own.uploadData(db);
    };
    phone.sync = async () => {
      const syncedAt = async () => JSON.stringify(await db.getAll('SELECT CAST(last_synced_at AS TEXT) FROM ps_sync_state'));
      const before = await syncedAt();
      await phone.connect();
      await app.until('the phone has synced', async () => (await syncedAt()) !== before);
      await db.disconnect();
    };
    app.clients.push(phone);
    await phone.signIn(user);
    await phone.sync();
    return phone;
  }

  /** A user with one to-do, whose id is the user's name. */
  async function userWith(app, fields) {
    const user = `zoë-${randomUUID()}`;
    await app.todos.insertOne({ _id: user, owner: user, ...fields });
    const witness = await app.device(user);
    await app.until('the to-do is replicated', async () => (await witness.rows('todos')).length === 1);
    return { user, stored: () => app.todos.findOne({ _id: user }, { projection: { _id: 0, owner: 0 }, useBigInt64: true }) };
  }

  test(`${kind}: a saved row clears what its user cleared, and undoes nobody's edit`, async (app) => {
    const { user, stored } = await userWith(app, { title: 'a', guest: 'bo', note: 'unknown to the app', n: 100, __v: 1 });
    const { db, upload, refusals } = await phoneOf(app, user);
    await db.execute('UPDATE todos SET n = n - 1');
    await upload();
    await app.todos.updateOne({ _id: user }, { $inc: { n: -30, __v: 1 }, $set: { title: 'from elsewhere' } });
    await db.execute("INSERT OR IGNORE INTO todos (id, title) VALUES (?, 'ignored')", [user]);
    await db.execute('INSERT OR REPLACE INTO todos (id, title, n, __v) SELECT id, title, n - 2, __v FROM todos');
    // The app learns of a column while the saved row is still queued.
    await db.updateSchema(schemaOf({ ...COLUMNS, note: text }));
    await upload();
    const expected = { title: 'from elsewhere', guest: null, note: 'unknown to the app', n: 67, __v: 2 };
    assert.deepEqual([await stored(), refusals], [expected, []]);
  });

  test(`${kind}: a 64-bit integer keeps its digits, and an edit of a deleted row is reported`, async (app) => {
    const { user, stored } = await userWith(app, {});
    const { db, upload, refusals } = await phoneOf(app, user);
    for (const big of [9007199254740993n, -1234567890123456800n]) {
      await db.execute(`UPDATE todos SET big = ${big}, n = ${big}`);
      await upload();
      assert.deepEqual(await stored(), { big, n: big });
    }
    await app.todos.deleteOne({ _id: user });
    await db.execute("UPDATE todos SET title = 'too late'");
    await upload();
    assert.deepEqual(refusals, ['NOT_FOUND']);
  });

  test(`${kind}: a restored phone repeats its old queue once, and its new writes count`, async (app) => {
    const { user, stored } = await userWith(app, { n: 0 });
    const phone = await phoneOf(app, user);
    const backUp = (name) => phone.db.execute('VACUUM INTO ?', [join(app.dir, `${kind}-${name}.db`)]);
    await backUp('before');
    await phone.db.execute('UPDATE todos SET n = n + 1');
    await backUp('queued');
    await phone.upload();
    await phoneOf(app, user, `${kind}-queued.db`);
    assert.equal((await stored()).n, 1);

    await app.todos.updateOne({ _id: user }, { $set: { n: 0, title: 'reset' } });
    const restored = await phoneOf(app, user, `${kind}-before.db`);
    while ((await restored.db.get('SELECT title FROM todos')).title !== 'reset') await restored.sync();
    await restored.db.execute('UPDATE todos SET n = n + 1');
    await restored.upload();
    assert.equal((await stored()).n, 1);
  });

  test(`${kind}: each queued write goes out as its author, until the app adopts or discards it`, async (app) => {
    const [ann, bo, title] = [randomUUID(), randomUUID(), randomUUID()];
    const phone = await phoneOf(app, ann);
    const add = (id) => phone.db.execute('INSERT INTO todos (id, title) VALUES (?, ?)', [`${title} ${id}`, title]);
    const owners = async () => (await app.todos.find({ title }).sort({ _id: 1 }).toArray()).map(({ owner }) => owner);
    const waits = () => assert.rejects(phone.upload(), /Another user's writes are queued/);
    await add(1);
    assert.equal(await phone.signIn(bo), true);
    await add(2);
    await waits();
    assert.deepEqual([await owners(), await phone.signIn(ann)], [[], true]);
    await waits();
    assert.deepEqual([await owners(), await phone.signIn(bo)], [[ann], false]);
    await phone.upload();
    assert.deepEqual(await owners(), [ann, bo]);

    await add(3);
    await phone.signIn(ann);
    await adoptWrites(phone.db);
    await phone.upload();
    await add(4);
    await phone.signIn(bo);
    await add(5);
    await discardWrites(phone.db);
    await phone.sync();
    assert.deepEqual([await owners(), phone.refusals], [[ann, bo, ann, bo], []]);
  });

  test(`${kind}: a right that only the cached token lacks causes no refusal, and a huge import is kept`, async (app) => {
    const user = randomUUID();
    const phone = await phoneOf(app, user);
    phone.claims = { plan: 'paid' };
    await phone.db.execute("INSERT INTO todos (id, title) VALUES (?, 'paid')", [user]);
    await phone.upload();
    const rejections = await app.db.collection('_sakia_rejections').countDocuments({ user_id: user });
    assert.deepEqual([await app.todos.countDocuments({ owner: user }), phone.refusals, rejections], [1, [], 0]);

    await phone.db.execute('UPDATE todos SET title = ?', [`${'x'.repeat(9 << 20)} the end`]);
    await phone.upload();
    const kept = await phone.db.getAll("SELECT key FROM ps_kv WHERE key GLOB 'sakia_kept:*' AND instr(value, 'the end')");
    assert.deepEqual([phone.refusals, kept.length], [['INVALID_DATA'], 1]);
  });

  test(`${kind}: offboarding empties each phone that connects, whatever it has queued, and keeps nothing`, async (app) => {
    const { user, stored } = await userWith(app, { title: 'a' });
    const [online, queued, asking] = [await phoneOf(app, user), await phoneOf(app, user), await phoneOf(app, user)];
    await online.db.execute("INSERT INTO todos (id, title) VALUES (uuid(), 'paid')");
    await online.upload();
    await online.connect({ connectionMethod: 'web-socket', appMetadata: { app_version: user } });
    await app.until('its version is listed', async () => {
      const listing = app.launch(['devices', user]);
      await app.until('the list ends', () => listing.exit !== undefined);
      return listing.log.includes(`app_version: ${user}`);
    });
    for (const { db } of [queued, asking]) {
      await db.execute("UPDATE todos SET title = 'edited offline'");
      await db.execute("INSERT INTO todos (id, title) VALUES (uuid(), 'made offline')");
    }

    assert.equal(await app.command(['devices', 'offboard', user]), 0);
    const held = 'SELECT id FROM todos UNION ALL SELECT id FROM ps_crud UNION ALL SELECT row_id FROM ps_oplog';
    const emptied = ({ db }) => app.until('it is empty', async () => (await db.getAll(held)).length === 0);
    // This also shows that the service has heard, before the others upload.
    await emptied(online);
    await queued.connect();
    await asking.connect({ checkpointMode: 'requests' });
    for (const phone of [queued, asking]) await emptied(phone);
    await online.db.execute("INSERT INTO todos (id, title) VALUES (uuid(), 'made afterwards')");
    await emptied(online);
    assert.deepEqual(queued.refusals, ['OFFBOARDED', 'OFFBOARDED']);
    const rejections = await app.db.collection('_sakia_rejections').countDocuments({ user_id: user });
    assert.deepEqual([await stored(), await app.todos.countDocuments({ owner: user }), rejections], [{ title: 'a' }, 1, 0]);
  });
}

test("the manual's triggers are those of the JavaScript connector", async () => {
  assert.ok((await read('connector/index.ts')).includes(`\`\n${SQL.missingTriggers}\``));
});
