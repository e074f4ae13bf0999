// The built-in write path of docs/uploads.md.
import { randomUUID } from 'node:crypto';
import { ObjectId } from 'mongodb';
import { STREAM_RULES, assert, makeToken, sharedServer } from '#support';

const test = sharedServer({
  rules: `${STREAM_RULES}
writes:
  todos:
    columns: { title: string, n: counter }
    set: { owner: auth.user_id() }
    insert: true
    update: owner = auth.user_id()
    delete: owner = auth.user_id()
  items:
    id: objectId
    columns: { list_id: string, title: string, done: bool, due: date, site: json, site.manager: objectId }
    insert: list_id IN (SELECT list_id FROM members WHERE user_id = auth.user_id())
    update: list_id IN (SELECT list_id FROM members WHERE user_id = auth.user_id())
`
});

let transactions = 0;
const transaction = (...crud) => ({ transaction_id: ++transactions, crud });
const put = (table, id, op_data) => ({ op: 'PUT', table, id, op_data });
const patch = (table, id, op_data, previous_values) => ({ op: 'PATCH', table, id, op_data, previous_values });

/** A function that uploads as one device of `user`, and returns each transaction's result. */
const deviceOf = (app, user, client_id = randomUUID()) =>
  async (...all) => {
    const reply = await app.request('/api/data', { token: await makeToken(user), body: { client_id, transactions: all } });
    assert.equal(reply.status, 200, reply.text);
    return reply.json.results;
  };
const succeeds = async (results) => assert.deepEqual([...new Set((await results).map(({ status }) => status))], ['success']);
async function refused(results, code = 'UNAUTHORIZED') {
  const [{ status, requires_client_handling, failed_operation }] = await results;
  assert.deepEqual([status, requires_client_handling, failed_operation?.error_code], ['fatal_error', false, code]);
}

test('an edit on one device reaches MongoDB and another device', async (app) => {
  const upload = deviceOf(app, 'ann');
  const backend = async ({ op, table, id, fields }) => (await succeeds(upload(transaction({ op, table, id, op_data: fields }))), false);
  const [phone, tablet] = [await app.device('ann', { backend }), await app.device('ann')];
  await phone.addTodo('first', 'made on the phone');
  await tablet.shows('todos', [{ id: 'first', owner: 'ann', title: 'made on the phone', n: 0 }]);
  await phone.execute('DELETE FROM todos');
  await tablet.shows('todos', []);
});

test('values get their BSON types, and fields that the device does not know survive', async (app) => {
  const [_id, manager, upload] = [new ObjectId(), new ObjectId(), deviceOf(app, 'bea')];
  await app.members.insertOne({ user_id: 'bea', list_id: 'b' });
  const row = { list_id: 'b', done: 1, due: '2026-03-09T07:05:03.040Z', site: JSON.stringify({ manager, floor: 2 }) };
  await succeeds(upload(transaction(put('items', String(_id), row))));
  await app.items.updateOne({ _id }, { $set: { internal: 7 } });
  await succeeds(upload(transaction(put('items', String(_id), { ...row, title: 'again' }))));
  const expected = { _id, list_id: 'b', title: 'again', done: true, due: new Date(row.due), site: { manager, floor: 2 }, internal: 7 };
  assert.deepEqual(await app.items.findOne({ _id }), expected);
  await refused(upload(transaction(patch('items', String(_id), { due: 'next week' }))), 'INVALID_DATA');
});

test('what no rule allows is refused, whole, and kept', async (app) => {
  const [theirs, mine, upload] = [new ObjectId(), new ObjectId(), deviceOf(app, 'cy')];
  await app.members.insertOne({ user_id: 'cy', list_id: 'c' });
  await app.items.insertMany([{ _id: theirs, list_id: 'other' }, { _id: mine, list_id: 'c' }]);
  await app.todos.insertOne({ _id: 'not-hers', owner: 'dee' });
  for (const op of [
    patch('items', String(theirs), { list_id: 'c' }),
    put('items', String(theirs), { list_id: 'c' }),
    patch('items', String(mine), { list_id: 'other' }),
    patch('items', String(mine), { internal: 1 }),
    { op: 'DELETE', table: 'items', id: String(mine) },
    put('todos', 'not-hers', { title: 'taken over' }),
    put('members', 'seat', { user_id: 'cy', list_id: 'other' })
  ]) {
    await refused(upload(transaction(put('todos', 'rides-along', { title: 'lost work' }), op)));
  }
  assert.equal(await app.todos.countDocuments({ _id: 'rides-along' }), 0);
  assert.equal(await app.db.collection('_sakia_rejections').countDocuments({ user_id: 'cy' }), 7);
  assert.equal((await app.request('/api/data', { body: { transactions: [transaction()] } })).status, 401);
});

test('a repeated upload changes nothing, and two devices both count', async (app) => {
  const [phone, tablet] = [deviceOf(app, 'eve'), deviceOf(app, 'eve')];
  await app.todos.insertOne({ _id: 'stock', owner: 'eve', n: 100 });
  const takeThree = transaction(patch('todos', 'stock', { n: 97 }, { n: 100 }));
  await succeeds(Promise.all([phone(takeThree), tablet(takeThree)]).then((both) => both.flat()));
  await app.restart();
  await app.serving();
  await succeeds(phone(takeThree));
  assert.equal((await app.todos.findOne({ _id: 'stock' })).n, 94);

  const add = transaction(put('todos', 'short-lived', { title: 'soon deleted' }));
  await succeeds(phone(add));
  await app.todos.deleteOne({ _id: 'short-lived' });
  await succeeds(phone(add));
  assert.equal(await app.todos.countDocuments({ _id: 'short-lived' }), 0);
});

test('edits to different keys of one object both survive', async (app) => {
  const [_id, built] = [new ObjectId(), new Date(0)];
  await app.members.insertOne({ user_id: 'fay', list_id: 'f' });
  await app.items.insertOne({ _id, list_id: 'f', site: { floor: 1, door: 'a', built } });
  const before = { floor: 1, door: 'a', built };
  for (const edit of [{ floor: 2 }, { door: 'b' }]) {
    const [now, then] = [{ ...before, ...edit }, before].map((site) => ({ site: JSON.stringify(site) }));
    await succeeds(deviceOf(app, 'fay')(transaction(patch('items', String(_id), now, then))));
  }
  assert.deepEqual((await app.items.findOne({ _id })).site, { floor: 2, door: 'b', built });
});
