// Devices download what changed for them, and no more. Each test checks the rows first and the cost last.
import { STREAM_RULES, assert, ownServer, todosOf } from '#support';

const rowsSent = (raw, table) => raw.ops.filter((op) => op.op === 'PUT' && op.object_type === table).length;

/** Starts the service and returns a client that holds ann's todos and has forgotten the lines it read. */
async function caughtUp(app, todos) {
  await app.todos.insertMany(todos);
  await app.start();
  const raw = app.raw('ann');
  await raw.mirrorsTodos();
  raw.lines = [];
  return raw;
}

ownServer('an update to a field that is not synced sends nothing', async (app) => {
  const raw = await caughtUp(app, todosOf('ann', 100));
  await app.todos.updateMany({}, { $set: { internal: 1 } });
  await app.notices.insertOne({ title: 'afterwards' });
  await raw.mirrors('notices');
  assert.equal(rowsSent(raw, 'todos'), 0);
});

ownServer('a new stream leaves the other streams alone', { rules: STREAM_RULES }, async (app) => {
  await app.lists.insertOne({ title: 'newly synced' });
  const raw = await caughtUp(app, todosOf('ann', 100));
  app.rules += `
  lists: # and a comment
    auto_subscribe: true
    query: SELECT _id AS id, title FROM lists
`;
  await app.restart();
  await raw.mirrors('lists');
  await raw.mirrorsTodos();
  assert.equal(rowsSent(raw, 'todos'), 0);
});

ownServer('a move to a near copy of the database sends only the difference', async (app) => {
  const todos = todosOf('ann', 100);
  const copy = app.newSource();
  await copy
    .collection('todos')
    .insertMany([{ ...todos[0], title: 'edited' }, ...todos.slice(2), ...todosOf('ann', 1, 100)]);
  const raw = await caughtUp(app, todos);
  await app.stop();
  app.useSource(copy);
  await app.start();
  await raw.mirrorsTodos();
  assert.equal(rowsSent(raw, 'todos'), 2);
});

ownServer('after compaction a new device is not sent the history of one busy row', async (app) => {
  const live = await caughtUp(app, todosOf('ann', 10));
  for (let n = 0; n < 200; n++) {
    await app.todos.updateOne({ _id: 'ann-9' }, { $inc: { n: 1 } });
    await live.mirrorsTodos();
  }
  assert.equal(await app.command(['compact']), 0);
  const newcomer = app.raw('ann');
  await newcomer.mirrorsTodos();
  assert.ok(newcomer.ops.length <= 20, `${newcomer.ops.length} ops for 10 rows`);
});
