// The sample app, on the unmodified web SDK.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { SCREENS, assertUsable, eventually, openPage, screenshot, startDemo } from './support.mjs';

const demo = await startDemo(['--', process.execPath, 'examples/todo/server/main.ts'], { PORT: '0' });
const app = await demo.printed(/app is at (http:\/\/[\d.:]+)\//);

const open = (t, screen, user, list = '') => openPage(t, `${app}/?user=${user}#${list}`, screen);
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
const titleField = (page, title) =>
  page
    .getByRole('listitem')
    .filter({ has: page.getByRole('checkbox', { name: title }) })
    .getByLabel('Title');
const rename = (page, from, to) => enter(titleField(page, from), to);
const deleteButton = (page, title) => page.getByRole('button', { name: `Delete ${title}` });
const openList = (page, name) => page.getByRole('link', { name }).click();

/** Uploads one transaction as a device of `user` would. Gives `success`, or the refusal's code. */
async function upload(user, ...crud) {
  const { endpoint, token } = await (await fetch(`${app}/api/token?user=${user}`, { method: 'POST' })).json();
  const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
  const body = JSON.stringify({ client_id: crypto.randomUUID(), transactions: [{ crud }] });
  const [result] = (await (await fetch(`${endpoint}/api/data`, { method: 'POST', headers, body })).json()).results;
  return result.failed_operation?.error_code ?? result.status;
}

const put = (table, id, op_data) => ({ op: 'PUT', table, id, op_data });
const patch = (table, id, op_data) => ({ op: 'PATCH', table, id, op_data });
const del = (table, id) => ({ op: 'DELETE', table, id });
const join = (list_id, user_id, role = 'member') => put('members', `${list_id}:${user_id}`, { list_id, user_id, role });
const accepted = async (...transaction) => assert.equal(await upload(...transaction), 'success');

/** Ann makes a list whose name is its id, and shares it with bob. Its to-dos have the ids `LIST-0` and so on. */
function shareList(list_id, titles) {
  const todos = titles.map((title, index) =>
    put('todos', `${list_id}-${index}`, { list_id, title, done: 0, created_at: new Date(index) })
  );
  const list = put('lists', list_id, { name: list_id });
  return accepted('ann', list, join(list_id, 'ann', 'creator'), join(list_id, 'bob'), ...todos);
}

test('todo: two browsers, of which one is offline, both edit a list and converge', async (t) => {
  const ann = await open(t, 'phone', 'ann', 'camping-trip');
  const bob = await open(t, 'desktop', 'bob', 'camping-trip');
  const atFirst = await stored('camping-trip');
  for (const page of [ann, bob]) await shows(page, atFirst);

  await bob.context().setOffline(true);
  await status(bob, 'Offline');
  await tick(ann, 'Borrow a second stove');
  await deleteButton(ann, 'Print the trail map').click();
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
  await bob.getByText('Ticking “Print the trail map” in “Camping trip” was undone. It has been deleted.').waitFor();
  await status(bob, 'Synced');
  await screenshot(ann, 'todo-converged');

  await enter(ann.getByLabel('New list'), 'Party');
  await ann.getByRole('heading', { name: 'Party' }).waitFor();
  await add(ann, 'Bake a cake');
  await ann.getByLabel('Share with bob').click();
  await openList(bob, 'Party');
  await shows(bob, ['[ ] Bake a cake']);
  assert.ok(await bob.getByRole('button', { name: 'ann made this list' }).isDisabled());
});

for (const screen of Object.keys(SCREENS)) {
  test(`todo: one person's day, on a ${screen}`, async (t) => {
    const long = 'Ask the neighbours whether they could water the plants and feed the cat while we are away';
    const list = `${screen}-chores`;
    await shareList(list, ['First', 'Second', 'Third', long]);
    const page = await open(t, screen, 'Bob');

    await t.test('a name that is not known opens no lists', async () => {
      await page.getByRole('heading', { name: 'There is nobody called “Bob”' }).waitFor();
      assert.deepEqual(await page.getByRole('link').allInnerTexts(), ['A\nAnn', 'B\nBob', 'C\nCleo']);
      assert.equal((await fetch(`${app}/api/token?user=Bob`, { method: 'POST' })).status, 403);
      await assertUsable(page, screen);
      await screenshot(page, `todo-sign-in-${screen}`);
      await page.clock.install();
      await page.getByRole('link', { name: 'Bob' }).click();
      await openList(page, list);
    });

    await t.test('everything fits the screen, and a long title can be read whole', async () => {
      assert.ok(await titleField(page, long).evaluate((field) => field.scrollHeight <= field.clientHeight + 1));
      await assertUsable(page, screen);
    });

    await t.test("a title follows another user's rename, unless it holds typing", async () => {
      const field = page.getByLabel('Title').first();
      const renameAsAnn = async (title) => {
        await accepted('ann', patch('todos', `${list}-0`, { title }));
        await page.getByRole('checkbox', { name: title }).waitFor();
        return field.inputValue();
      };
      await field.press('x');
      await field.press('Backspace');
      assert.equal(await renameAsAnn('Touched'), 'Touched');
      await field.fill('Half typed');
      assert.equal(await renameAsAnn('Meanwhile'), 'Half typed');
      await field.press('Enter');
      await eventually(async () => assert.equal((await stored(list))[0], '[ ] Half typed'));
      assert.equal(await renameAsAnn('First'), 'First');
    });

    await t.test('a draft stays with the list that it was typed in', async () => {
      const field = page.getByLabel('New to-do');
      await field.fill('Draft');
      await openList(page, 'Workshop');
      await page.getByRole('heading', { name: 'Workshop' }).waitFor();
      assert.equal(await field.inputValue(), '');
      await openList(page, list);
      await page.getByRole('heading', { name: list }).waitFor();
      await field.press('Enter');
      await eventually(async () => assert.equal((await stored(list)).at(-1), '[ ] Draft'));
    });

    await t.test('a double click on delete removes one item', async () => {
      await deleteButton(page, 'First').click();
      await deleteButton(page, 'First').waitFor({ state: 'detached' });
      assert.equal(await page.locator(':focus').getAttribute('aria-label'), 'Second');
      // The next item's button is under the pointer by now.
      await page.mouse.down({ clickCount: 2 });
      await page.mouse.up({ clickCount: 2 });
      await tick(page, 'Second');
      const rest = ['[x] Second', '[ ] Third', mark(long), '[ ] Draft'];
      await shows(page, rest);
      // The status alone may still be that from before these changes.
      await eventually(async () => assert.deepEqual(await stored(list), rest));
      await status(page, 'Synced');
    });

    await t.test('an upload that hangs times out, and is sent again', async () => {
      await page.route('**/api/data', () => {});
      await Promise.all([page.waitForRequest('**/api/data'), tick(page, 'Third')]);
      await page.clock.fastForward(10_000);
      await status(page, 'Upload timed out · 1 change waiting');
      await assertUsable(page, screen);
      await screenshot(page, `todo-timeout-${screen}`);
      await page.unroute('**/api/data');
      await page.getByRole('switch').uncheck();
      await page.getByRole('switch').check();
      await status(page, 'Synced');
      assert.equal((await stored(list))[1], '[x] Third');
    });

    await t.test('two tabs agree, and a notice names the refused change until the list is shared again', async () => {
      const before = await stored(list);
      await page.getByRole('switch').uncheck();
      await status(page, 'Offline');
      await add(page, 'Too late');
      await page.getByLabel('New to-do').fill('Still typing');
      const other = await page.context().newPage();
      await other.goto(page.url());
      const tabs = [page, other];
      for (const tab of tabs) await status(tab, 'Offline · 1 change waiting');

      await accepted('ann', del('members', `${list}:bob`));
      await other.getByRole('switch').check();
      const notice = (tab) => tab.getByText(`Adding “Too late” to “${list}” was undone.`);
      for (const tab of tabs) {
        await notice(tab).waitFor();
        await tab.getByText('This list is not shared with you.').waitFor();
        await status(tab, 'Synced');
        assert.ok(await tab.getByRole('switch').isChecked());
      }
      await assertUsable(other, screen);
      await screenshot(other, `todo-refused-${screen}`);

      await accepted('ann', join(list, 'bob'));
      for (const tab of tabs) await notice(tab).waitFor({ state: 'detached' });
      await shows(page, before);
      assert.equal(await page.getByLabel('New to-do').inputValue(), 'Still typing');
    });
  });
}

test("todo: the write rules keep people to their own lists, and a list's creator in it", async () => {
  await shareList('shed', []);
  const todo = put('todos', 'chain', { list_id: 'shed', title: 'Oil the chain', done: 0, created_by: 'cleo' });
  const groceries = await stored('groceries');
  for (const refused of [
    del('members', 'shed:ann'),
    join('shed', 'ann'),
    patch('members', 'shed:ann', { role: 'member' }),
    patch('members', 'shed:bob', { role: 'creator' }),
    join('shed', 'cleo', 'creator'),
    put('members', 'second', { list_id: 'shed', user_id: 'bob', role: 'member' }),
    join('groceries', 'bob'),
    join('groceries', 'bob', 'creator'),
    put('lists', 'groceries', { name: 'Mine now' }),
    del('lists', 'shed'),
    put('todos', 'other', { ...todo.op_data, list_id: 'groceries' }),
    put('todos', 'groceries-000', todo.op_data),
    patch('todos', 'chain', { list_id: 'groceries' }),
    del('todos', 'groceries-000')
  ]) {
    assert.equal(await upload('bob', todo, refused), 'UNAUTHORIZED', JSON.stringify(refused));
  }
  assert.deepEqual(await stored('shed'), []);
  assert.deepEqual(await stored('groceries'), groceries);

  await accepted('bob', todo, join('shed', 'cleo'));
  await accepted('ann', join('shed', 'cleo'));
  await accepted('cleo', del('members', 'shed:bob'));
  assert.equal((await demo.db.collection('todos').findOne({ _id: 'chain' })).created_by, 'bob');
});
