// The sample app, on the unmodified web SDK.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { eventually, openPage, screenshot, startDemo } from './support.mjs';

const demo = await startDemo(['--', process.execPath, 'examples/todo/server/main.ts'], { PORT: '0' });
const app = await demo.printed(/app is at (http:\/\/[\d.:]+)\//);

const open = (t, user, list = '', options) => openPage(t, `${app}/?user=${user}#${list}`, options);
const mark = (title, done) => `[${done ? 'x' : ' '}] ${title}`;
const status = (page, text) => page.locator('#status', { hasText: text }).waitFor();

function shows(page, expected) {
  const read = (items) =>
    items.map((item) => [item.querySelector('.title').value, item.querySelector('.done').checked]);
  return eventually(async () => {
    const todos = await page.locator('#todos li').evaluateAll(read);
    assert.deepEqual(
      todos.map((todo) => mark(...todo)),
      expected
    );
  });
}

async function stored(list_id) {
  const todos = await demo.db.collection('todos').find({ list_id }).sort({ created_at: 1, _id: 1 }).toArray();
  return todos.map(({ title, done }) => mark(title, done));
}

async function enter(field, text) {
  await field.fill(text);
  await field.press('Enter');
}

const add = (page, title) => enter(page.getByLabel('New to-do'), title);
const tick = (page, title) => page.getByRole('checkbox', { name: title }).click();
const rename = (page, from, to) =>
  enter(
    page
      .getByRole('listitem')
      .filter({ has: page.getByRole('checkbox', { name: from }) })
      .getByLabel('Title'),
    to
  );
const remove = (page, title) => page.getByRole('button', { name: `Delete ${title}` }).click();

test('todo: two browsers, of which one is offline, both edit a list and converge', async (t) => {
  const [ann, bob] = [await open(t, 'ann', 'camping-trip'), await open(t, 'bob', 'camping-trip')];
  const atFirst = await stored('camping-trip');
  for (const page of [ann, bob]) await shows(page, atFirst);

  await bob.context().setOffline(true);
  await status(bob, 'Offline');
  await tick(ann, 'Borrow a second stove');
  await remove(ann, 'Print the trail map');
  await add(ann, 'Buy <b>firewood</b>');
  const unchanged = ['[x] Book the pitch by the lake', '[x] Check the tent for holes'];
  const withAnnsEdits = [
    ...unchanged,
    '[x] Borrow a second stove',
    '[ ] Charge the head torches',
    '[ ] Buy <b>firewood</b>'
  ];
  await eventually(async () => assert.deepEqual(await stored('camping-trip'), withAnnsEdits));

  // Bob edits another field of a row that ann changed, and a row that she deleted.
  await rename(bob, 'Borrow a second stove', 'Borrow a gas stove');
  await tick(bob, 'Print the trail map');
  await add(bob, 'Pack the kite');
  await status(bob, '3 changes waiting');
  const [stove, map, torches, kite] = [
    'Borrow a gas stove',
    'Print the trail map',
    'Charge the head torches',
    'Pack the kite'
  ];
  await shows(bob, [...unchanged, mark(stove), mark(map, true), mark(torches), mark(kite)]);
  await shows(ann, withAnnsEdits);
  await screenshot(bob, 'todo-offline');

  await bob.context().setOffline(false);
  const merged = [...unchanged, mark(stove, true), mark(torches), '[ ] Buy <b>firewood</b>', mark(kite)];
  for (const page of [ann, bob]) await shows(page, merged);
  assert.deepEqual(await stored('camping-trip'), merged);
  await status(bob, 'Synced');
  await screenshot(ann, 'todo-converged');
});

test('todo: a new list reaches those it is shared with, and an edit by a former member is undone', async (t) => {
  const phone = { viewport: { width: 390, height: 760 }, colorScheme: 'dark' };
  const [bob, cleo] = [await open(t, 'bob'), await open(t, 'cleo', '', phone)];
  await enter(bob.getByLabel('New list'), 'Party');
  await bob.getByRole('heading', { name: 'Party' }).waitFor();
  await add(bob, 'Bake a cake');
  await bob.getByLabel('Share with cleo').click();
  await cleo.getByRole('link', { name: 'Party' }).click();
  await shows(cleo, ['[ ] Bake a cake']);
  assert.deepEqual(await cleo.locator('#lists .name').allTextContents(), ['Party', 'Robot chores', 'Workshop']);

  // An edit that waits for its upload outlives the page.
  await cleo.getByRole('switch').uncheck();
  await status(cleo, 'Offline');
  await add(cleo, 'Invite everyone');
  await status(cleo, '1 change waiting');
  await cleo.reload();
  await shows(cleo, ['[ ] Bake a cake', '[ ] Invite everyone']);
  await screenshot(cleo, 'todo-phone');

  await bob.getByLabel('Share with cleo').click();
  const { _id: list_id } = await demo.db.collection('lists').findOne({ name: 'Party' });
  await eventually(async () => assert.equal(await demo.db.collection('members').countDocuments({ list_id }), 1));
  await cleo.getByRole('switch').check();
  await cleo.getByRole('alert').getByText('not a member').waitFor();
  await cleo.getByRole('link', { name: 'Party' }).waitFor({ state: 'detached' });
  assert.deepEqual(await stored(list_id), ['[ ] Bake a cake']);
});

test('todo: the back end applies an upload whole and once, and only for those who may make it', async () => {
  const post = (path, body, token) =>
    fetch(app + path, { method: 'POST', body: JSON.stringify(body), headers: { authorization: `Bearer ${token}` } });
  const { token } = await (await post('/api/token', { user: 'bob' })).json();
  const upload = async (...changes) => (await post('/api/upload', { changes }, token)).status;
  const data = { list_id: 'workshop', title: 'Oil the chain', done: 0, created_by: 'bob', created_at: new Date() };
  const put = { op: 'PUT', table: 'todos', id: 'chain', data };
  const [workshop, groceries] = [await stored('workshop'), await stored('groceries')];

  assert.equal((await post('/api/upload', { changes: [put] }, 'no token')).status, 401);
  for (const [expected, change] of [
    [403, { ...put, id: 'other', data: { ...data, list_id: 'groceries' } }],
    [403, { ...put, id: 'other', data: { ...data, created_by: 'cleo' } }],
    [403, { ...put, id: 'groceries-000' }],
    [403, { op: 'DELETE', table: 'todos', id: 'groceries-000' }],
    [403, { op: 'PUT', table: 'lists', id: 'groceries', data: { name: 'Mine now' } }],
    [403, { op: 'PUT', table: 'members', id: 'groceries:bob', data: { list_id: 'groceries', user_id: 'bob' } }],
    [400, { op: 'PATCH', table: 'todos', id: 'chain', data: { list_id: 'groceries' } }],
    [400, { op: 'PATCH', table: 'todos', id: 'chain', data: { title: { text: 'not text' } } }],
    [400, { ...put, table: 'users' }],
    [400, null]
  ]) {
    assert.equal(await upload(put, change), expected, JSON.stringify(change));
  }
  assert.deepEqual([await stored('workshop'), await stored('groceries')], [workshop, groceries]);

  assert.deepEqual([await upload(put), await upload(put)], [200, 200]);
  assert.deepEqual(await stored('workshop'), [...workshop, '[ ] Oil the chain']);
});
