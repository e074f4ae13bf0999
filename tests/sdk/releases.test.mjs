// A team on Mongoose releases its app twice while one phone stays offline, with the real SDK on that phone.
import { randomBytes } from 'node:crypto';
import { PowerSyncDatabase, Schema, Table, column } from '@powersync/node';
import mongoose from 'mongoose';
import { assert, makeToken, ownServer } from '#support';
import { SakiaConnector, signIn } from '../../connector/index.ts';

const rules = ({ selected, columns, retired = '' }) => `config: { edition: 3 }
streams:
  own:
    auto_subscribe: true
    query: SELECT _id AS id, title, status, visits, findings, ${selected} FROM inspections WHERE owner = auth.user_id()
writes:
  inspections:
    id: objectId
    columns: { title: string, status: string, visits: counter, findings: json, findings.*._id: objectId, ${columns} }
    retired: [${retired}]
    set: { owner: auth.user_id(), createdAt: datetime('now'), __v: 0 }
    stamp: { updatedAt: datetime('now'), updatedBy: auth.user_id() }
    insert: true
    update: owner = auth.user_id()
    checks:
      - { test: old.status != 'closed', message: A closed inspection cannot be changed. }
`;
const BODY = 'body: { type: string, was: [text] }';
const FIRST = rules({ selected: 'text, code, rating', columns: 'text: string, code: string, rating: int' });
const HASTY_SECOND = rules({ selected: 'body, rating', columns: 'body: string, rating: int' });
const SECOND = rules({ selected: 'body, body AS text, rating', columns: `${BODY}, rating: int`, retired: 'code' });
const THIRD = rules({ selected: 'body, body AS text, stars', columns: `${BODY}, stars: int`, retired: 'code' });
const MENDED_THIRD = THIRD.replace('stars: int', 'stars: { type: int, was: [rating] }').replace(', stars FROM', ', stars, stars AS rating FROM');

const objectId = () => randomBytes(12).toString('hex');

/** The model of one release, which has these fields besides the lasting ones. */
function modelOf(connection, name, fields) {
  const lasting = { owner: String, title: { type: String, required: true }, status: String, visits: Number, updatedBy: String };
  const schema = new mongoose.Schema({ ...lasting, findings: [{ note: String }], ...fields }, { timestamps: true });
  return connection.model(name, schema, 'inspections');
}

/** It runs the first release, and is offline but for `sync`. */
async function oldPhone(app, user) {
  const { text, integer } = column;
  const columns = { title: text, status: text, visits: integer, findings: text, text, code: text, rating: integer };
  const database = { dbLocation: app.dir, dbFilename: 'phone.db', implementation: { type: 'node:sqlite' }, readWorkerCount: 1 };
  const schema = new Schema({ inspections: new Table(columns, { trackPrevious: true }) });
  const db = new PowerSyncDatabase({ schema, database, logger: { log() {} } });
  const told = [];
  const connector = new SakiaConnector({
    fetchCredentials: async () => ({ endpoint: app.url, token: await makeToken(user) }),
    onRefused: ({ message }) => void told.push(message)
  });
  app.clients.push({ close: () => db.close() });
  await signIn(db, user);
  async function sync(what, condition) {
    await db.connect(connector, { retryDelayMs: 200, crudUploadThrottleMs: 10 });
    await app.until(what, async () => (await db.getUploadQueueStats()).count === 0 && (await condition()));
    await db.disconnect();
  }
  return { db, told, sync };
}

ownServer('a phone that is offline across two releases loses no edit', { config: { sync_config: undefined } }, async (app, t) => {
  const connection = await mongoose.createConnection(app.config.replication.connections[0].uri).asPromise();
  t.after(() => connection.close());
  const sakia = async (...args) => {
    assert.equal(await app.command(args), 0, app.processes.at(-1).log);
    return app.processes.at(-1).log;
  };
  const deploy = (text) => sakia('rules', 'deploy', app.write('next.yaml', text));
  const migrate = (update) => connection.collection('inspections').updateMany({}, update);

  const First = modelOf(connection, 'First', { text: String, code: String, rating: Number });
  const start = { owner: 'ann', status: 'open', visits: 1, text: 'Not seen yet', code: 'A', rating: 1, findings: [{ note: 'Moss' }] };
  const [roof, cellar, attic] = await First.create(['Roof', 'Cellar', 'Attic'].map((title) => ({ ...start, title })));
  await app.start();
  await deploy(FIRST);
  const { db, told, sync } = await oldPhone(app, 'ann');
  const rows = () => db.getAll('SELECT title, text, rating, visits FROM inspections ORDER BY title');
  await sync('the phone has its rows', async () => (await rows()).length === 3);

  // Ann works offline.
  const [garage, crack] = [objectId(), objectId()];
  const edit = (id, change) => db.execute(`UPDATE inspections SET ${change} WHERE id = ?`, [id]);
  await edit(roof.id, "text = 'Two tiles are loose', code = 'B'");
  await edit(roof.id, 'visits = visits + 1');
  await edit(roof.id, `findings = json_insert(findings, '$[#]', json_object('_id', '${crack}', 'note', 'A crack'))`);
  await db.execute("INSERT INTO inspections (id, title, status, text, rating) VALUES (?, 'Garage', 'open', 'New', 4)", [garage]);
  await edit(garage, "text = 'The door sticks'");
  await edit(cellar.id, 'rating = 2');
  await edit(attic.id, "text = 'Too late'");

  // The second release renames one field and drops another. The plan warns, and the team listens.
  const plan = await sakia('rules', 'plan', app.write('next.yaml', HASTY_SECOND));
  for (const warning of [/retired: \[code\]/, /was: \[text\]/, /stop sending the column `text`/]) assert.match(plan, warning);
  assert.doesNotMatch(await deploy(SECOND), /would be refused/);
  await migrate({ $rename: { text: 'body' }, $unset: { code: 1 } });

  // The third renames another, and this time the warning goes unread. The office works on.
  assert.match(await deploy(THIRD), /was: \[rating\]/);
  await migrate({ $rename: { rating: 'stars' } });
  const Third = modelOf(connection, 'Third', { body: String, stars: Number });
  await Third.updateOne({ _id: roof.id }, { $inc: { visits: 10 }, $push: { findings: { note: 'A nest' } } });
  await Third.updateOne({ _id: attic.id }, { status: 'closed' });

  // The queue must meet the third rules, of which the service hears a moment after the command.
  const witness = await app.device('ann');
  await app.until('the third rules are served', () => witness.db.getOptional("SELECT 1 FROM ps_oplog WHERE data LIKE '%stars%'"));
  await witness.disconnect();

  await sync('the queue is uploaded', async () => (await rows()).at(-1).visits === 12);
  assert.equal(told.length, 4, told.join('\n'));
  assert.equal(told.at(-1), 'A closed inspection cannot be changed.');
  assert.match(await sakia('trace', 'inspections', cellar.id, '--user', 'ann'), /was not applied[^]*"rating"/);

  await deploy(MENDED_THIRD);
  assert.match(await sakia('uploads', 'replay', '--yes'), /were applied: 3; refused again: 1; skipped: 0/);
  const { kept } = JSON.parse(await sakia('uploads', 'list', '--json'));
  assert.deepEqual(kept.map(({ crud }) => crud[0].op_data), [{ text: 'Too late' }]);

  const expected = [
    { title: 'Attic', text: 'Not seen yet', rating: 1, visits: 1 },
    { title: 'Cellar', text: 'Not seen yet', rating: 2, visits: 1 },
    { title: 'Garage', text: 'The door sticks', rating: 4, visits: null },
    { title: 'Roof', text: 'Two tiles are loose', rating: 1, visits: 12 }
  ];
  const stored = await Third.find().sort('title');
  assert.deepEqual(stored.map(({ title, body, stars, visits = null }) => ({ title, text: body, rating: stars, visits })), expected);
  const [, , made, merged] = stored;
  assert.deepEqual(merged.findings.map(({ note }) => note).sort(), ['A crack', 'A nest', 'Moss']);
  assert.deepEqual([merged.findings.id(crack).note, merged.updatedBy, merged.get('code')], ['A crack', 'ann', undefined]);
  assert.ok(merged.updatedAt > roof.updatedAt && made.createdAt > roof.createdAt);

  // Mongoose can edit what the phone made, and the old app sees all of it.
  await made.set({ visits: 1 }).save();
  expected[2].visits = 1;
  await sync('the old app shows every edit', async () => (assert.deepEqual((await rows()).map((row) => ({ ...row })), expected), true));

  // Ann leaves, with an edit queued. Her phone is emptied, and what she did before stays with the team.
  await edit(roof.id, "text = 'After she left'");
  await sakia('devices', 'offboard', 'ann');
  await witness.connect();
  await app.until('the service has heard', async () => !(await witness.db.getOptional('SELECT 1 FROM ps_oplog')));
  await sync('the phone is empty', async () => (await rows()).length === 0);
  assert.deepEqual([(await Third.findById(roof.id)).body, await Third.countDocuments()], ['Two tiles are loose', 4]);
  for (const name of ['_sakia_receipts', '_sakia_rejections']) assert.equal(await app.db.collection(name).countDocuments(), 0, name);
});
