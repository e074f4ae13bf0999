// Devices that synced with another server meet sakia at the same address, with their local database as it was.
import { OldServer, assert, ownServer, todosOf } from '#support';

/** Its edit shows on the device only once the upload has come back through the service. */
function shouting({ fields }) {
  if (fields.title) fields.title = fields.title.toUpperCase();
}

async function deviceOfOldServer(app, t, { sync, ...numbers } = {}) {
  await app.todos.insertMany(todosOf('ann', 6));
  const old = await OldServer.start(app, 'ann', numbers);
  t.after(() => old.close());
  const phone = await app.device('ann', { backend: shouting, sync });
  await phone.mirrorsTodos();
  return { old, phone };
}

/** Uploads an edit, and waits until the device has stored the number that the old server will never acknowledge. */
async function editUnacknowledged(app, old, phone) {
  await phone.execute("UPDATE todos SET title = 'sent', n = 100 WHERE id = 'ann-0'");
  await phone.uploaded();
  await app.until('the device holds a target', async () => {
    const targets = await phone.db.getAll(
      "SELECT 1 FROM ps_kv WHERE key = 'target_checkpoint_request_id' AND CAST(value AS TEXT) = ?",
      [String(old.writeCheckpoint)]
    );
    return targets.length;
  });
  assert.equal((await phone.db.get("SELECT title FROM todos WHERE id = 'ann-0'")).title, 'sent');
}

/** The source changes while no server runs, so the device holds a row that is stale and one that is gone. */
async function moveToSakia(app, old) {
  await old.close();
  await app.todos.updateOne({ _id: 'ann-4' }, { $set: { title: 'edited during the move' } });
  await app.todos.deleteOne({ _id: 'ann-5' });
  await app.start();
}

/** Rows that the old server sent must follow later changes, and uploads must be acknowledged. */
async function keepsSyncing(app, phone) {
  await app.todos.updateOne({ _id: 'ann-3' }, { $set: { title: 'edited afterwards' } });
  await app.todos.deleteOne({ _id: 'ann-4' });
  await phone.mirrorsTodos();
  await phone.addTodo('later', 'added afterwards');
  await phone.uploaded();
  await phone.mirrorsTodos();
}

const title = async (app, _id) => (await app.todos.findOne({ _id }))?.title;

ownServer('edits made offline are uploaded after the move, and never flicker back', async (app, t) => {
  // Op ids far above any that sakia issues must not let the old rows hide the new ones.
  const { old, phone } = await deviceOfOldServer(app, t, { lastOpId: 2n ** 62n });
  await phone.disconnect();
  const history = await phone.trackTodo('ann-1');
  await phone.execute("UPDATE todos SET title = 'offline', n = 100 WHERE id = 'ann-1'");
  await phone.execute("DELETE FROM todos WHERE id = 'ann-2'");
  await phone.addTodo('new', 'added offline');
  await phone.close();

  await moveToSakia(app, old);
  await phone.open();
  await phone.connect();
  await phone.uploaded();
  await phone.mirrorsTodos();
  const titles = await Promise.all(['ann-1', 'ann-2', 'new'].map((id) => title(app, id)));
  assert.deepEqual(titles, ['OFFLINE', undefined, 'ADDED OFFLINE']);
  assert.deepEqual(await history(), [100]);
  await keepsSyncing(app, phone);
});

for (const [how, sync] of [
  ['over HTTP', {}],
  ['with checkpoint requests', { checkpointMode: 'requests' }]
]) {
  ownServer(`a device that waits for the old server's write checkpoint is freed, ${how}`, async (app, t) => {
    const { old, phone } = await deviceOfOldServer(app, t, { sync });
    const history = await phone.trackTodo('ann-0');
    await editUnacknowledged(app, old, phone);

    // It stays connected through the move and writes nothing more, so it has no cause to ask for a new number.
    await moveToSakia(app, old);
    await phone.mirrorsTodos();
    assert.equal(await title(app, 'ann-0'), 'SENT');
    assert.deepEqual(await history(), [100]);
    await keepsSyncing(app, phone);
  });
}

ownServer('a device with both an old write checkpoint and a pending upload moves, over a WebSocket', async (app, t) => {
  const { old, phone } = await deviceOfOldServer(app, t);
  await editUnacknowledged(app, old, phone);
  await phone.disconnect();
  await phone.addTodo('new', 'added offline');

  await moveToSakia(app, old);
  phone.options.sync = { connectionMethod: 'web-socket' };
  await phone.connect();
  await phone.uploaded();
  await phone.mirrorsTodos();
  assert.deepEqual([await title(app, 'ann-0'), await title(app, 'new')], ['SENT', 'ADDED OFFLINE']);
  await keepsSyncing(app, phone);
});
