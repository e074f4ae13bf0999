// The sample app, on the unmodified web SDK.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Network } from './network.mjs';
import { SCREENS, assertUsable, eventually, openPage, screenshot, startDemo } from './support.mjs';

const demo = await startDemo(['--', process.execPath, 'examples/todo/server/main.ts'], { PORT: '0' });
const app = await demo.printed(/app is at (http:\/\/[\d.:]+)\//);

const open = (t, screen, user, list = '', options) => openPage(t, `${app}/?user=${user}#${list}`, screen, options);

/** Opens a page behind a network that the test can cut, and waits until it has synced. */
async function openBehindNetwork(t, screen, user, list, viewport) {
  const network = await Network.start(t);
  const page = await open(t, screen, user, list, { proxy: { server: network.url }, ...(viewport && { viewport }) });
  await status(page, 'Synced');
  return { page, network };
}

const mark = (title, done) => `[${done ? 'x' : ' '}] ${title}`;
const status = (page, text) => page.locator('#status', { hasText: text }).waitFor();

function shows(page, expected) {
  const read = (items) =>
    items.map((item) => [item.querySelector('.title').value, item.querySelector('.done').checked]);
  return eventually(async () => {
    const todos = await page.locator('#todos > li:visible').evaluateAll(read);
    assert.deepEqual(
      todos.map((todo) => mark(...todo)),
      expected
    );
  });
}

async function stored(list_id) {
  const filter = { list_id, deleted: { $ne: true } };
  const todos = await demo.db.collection('todos').find(filter).sort({ created_at: 1, _id: 1 }).toArray();
  return todos.map(({ title, done }) => mark(title, done));
}

async function enter(field, text) {
  await field.fill(text);
  await field.press('Enter');
}

const add = (page, title) => enter(page.getByLabel('New to-do'), title);
const tick = (page, title) => page.getByRole('checkbox', { name: title }).click();
const item = (page, title) => page.locator('#todos > li', { has: page.getByRole('checkbox', { name: title }) });
const titleField = (page, title) => item(page, title).getByLabel('Title');
const expand = (page, title) => page.getByRole('button', { name: `Details of ${title}` }).click();
const rename = (page, from, to) => enter(titleField(page, from), to);
const deleteButton = (page, title) => page.getByRole('button', { name: `Delete ${title}` });
const openList = (page, name) => page.getByRole('link', { name }).click();

const texts = (page, list) => page.locator(`${list} .text:visible`).allInnerTexts();
const showsTexts = (page, list, expected) =>
  eventually(async () => assert.deepEqual(await texts(page, list), expected));

/**
 * Clicks at one place, as a mouse does. The events carry their own times, so the machine's speed does not change them.
 * The page must not have Playwright's clock, which replaces those times with the time at which an event is handled.
 */
async function clickRepeatedly(button, count, gapMs, firstAt = Date.now()) {
  await button.scrollIntoViewIfNeeded();
  const { x, y, width, height } = await button.boundingBox();
  const session = await button.page().context().newCDPSession(button.page());
  for (let clickCount = 1; clickCount <= count; clickCount++) {
    const timestamp = (firstAt + (clickCount - 1) * gapMs) / 1000;
    const click = { x: x + width / 2, y: y + height / 2, button: 'left', clickCount, timestamp };
    for (const type of ['mousePressed', 'mouseReleased'])
      await session.send('Input.dispatchMouseEvent', { type, ...click });
  }
}

/** Records each text that an element has from now on, and gives a function that reads the record. */
async function record(locator) {
  const seen = await locator.evaluateHandle((element) => {
    const texts = [];
    new MutationObserver(() => texts.push(element.textContent)).observe(element, { childList: true });
    return texts;
  });
  return () => seen.jsonValue();
}

/** Fails if any text on the page has a contrast below 4.5, as WCAG defines it. */
async function assertReadable(page) {
  const faint = await page.evaluate(() => {
    const canvas = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });
    function luminanceAfterPainting(color) {
      canvas.fillStyle = color;
      canvas.fillRect(0, 0, 1, 1);
      const linear = (part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
      const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((part) => linear(part / 255));
      return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    }
    const layers = (element) =>
      element ? [...layers(element.parentElement), getComputedStyle(element).backgroundColor] : [];
    const hasText = (element) =>
      element.placeholder || element.matches('textarea') || (element.childElementCount === 0 && element.textContent);
    return [...document.querySelectorAll('body *')]
      .filter((element) => element.checkVisibility() && hasText(element))
      .filter((element) => {
        const behind = layers(element).map(luminanceAfterPainting).at(-1);
        const text = luminanceAfterPainting(
          getComputedStyle(element, element.placeholder ? '::placeholder' : null).color
        );
        return Math.max(text / behind, behind / text) < 4.5;
      })
      .map((element) => element.outerHTML);
  });
  assert.deepEqual(faint, []);
}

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
  const ann = await open(t, 'phone', 'ann', 'camping-trip', { viewport: { width: 390, height: 844 } });
  const { page: bob, network } = await openBehindNetwork(t, 'desktop', 'bob', 'camping-trip', {
    width: 1280,
    height: 800
  });
  const atFirst = await stored('camping-trip');
  for (const page of [ann, bob]) await shows(page, atFirst);

  await bob.evaluate(() => navigator.serviceWorker.ready);
  network.cut();
  await status(bob, 'No connection');
  await tick(ann, 'Borrow a second stove');
  await deleteButton(ann, 'Print the trail map').click();
  await add(ann, 'Buy firewood');
  const unchanged = ['[x] Book the pitch by the lake', '[x] Check the tent for holes'];
  const withAnnsEdits = [
    ...unchanged,
    '[x] Borrow a second stove',
    '[ ] Charge the head torches',
    '[ ] Buy firewood'
  ];
  await eventually(async () => assert.deepEqual(await stored('camping-trip'), withAnnsEdits));

  // Bob edits another field of a row that ann changed, and a row that she deleted.
  await rename(bob, 'Borrow a second stove', 'Borrow a gas stove');
  await tick(bob, 'Print the trail map');
  await add(bob, 'Pack the kite');
  await status(bob, '3 changes waiting');
  await bob.reload();
  await status(bob, 'No connection · 3 changes waiting');
  const [stove, map, torches, kite] = [
    'Borrow a gas stove',
    'Print the trail map',
    'Charge the head torches',
    'Pack the kite'
  ];
  await shows(bob, [...unchanged, mark(stove), mark(map, true), mark(torches), mark(kite)]);
  await shows(ann, withAnnsEdits);

  // His edits go up, but hers are held back.
  const statuses = await record(bob.locator('#status'));
  network.stallDownloads();
  await status(bob, 'Syncing');
  await eventually(async () => assert.ok((await stored('camping-trip')).includes(mark(kite))));
  await bob.getByText('Ticking “Print the trail map” in “Camping trip” was undone. It has been deleted.').waitFor();
  const merged = [...unchanged, mark(stove, true), mark(torches), '[ ] Buy firewood', mark(kite)];
  await shows(ann, merged);
  assert.ok(!(await statuses()).includes('Synced'));

  network.restore();
  await status(bob, 'Synced');
  await shows(bob, merged);
  assert.deepEqual(await stored('camping-trip'), merged);
  await bob.getByRole('button', { name: 'Dismiss' }).click();

  await t.test('a download that stalls is not called synced', async () => {
    network.stallDownloads();
    await tick(ann, torches);
    await status(bob, 'Syncing');
    await shows(bob, merged);
    network.restore();
    await shows(bob, merged.with(3, mark(torches, true)));
    await status(bob, 'Synced');
  });

  const addStep = (page, text) => enter(item(page, kite).getByLabel('New step'), text);
  const steps = (page) => item(page, kite).locator('.steps label');

  await t.test('two edits of a checklist merge', async () => {
    for (const page of [ann, bob]) await expand(page, kite);
    await addStep(ann, 'Find the string');
    await enter(item(ann, kite).getByLabel('New comment'), 'It should be windy on Saturday.');
    await showsTexts(bob, '.comments', ['It should be windy on Saturday.']);
    await item(bob, kite).getByText('Last changed by ann').waitFor();

    network.cut();
    await addStep(ann, 'Buy a spare rod');
    await eventually(async () =>
      assert.equal((await demo.db.collection('todos').findOne({ title: kite })).checklist.length, 2)
    );
    await tick(bob, 'Find the string');
    await addStep(bob, 'Mend the tail');
    await status(bob, 'No connection · 2 changes waiting');
    await showsTexts(bob, '.steps', ['Find the string', 'Mend the tail']);
    await screenshot(bob, 'todo-offline');
    network.restore();
    for (const page of [ann, bob]) {
      await steps(page).nth(2).waitFor();
      assert.deepEqual((await texts(page, '.steps')).sort(), ['Buy a spare rod', 'Find the string', 'Mend the tail']);
      assert.ok(await page.getByRole('checkbox', { name: 'Find the string' }).isChecked());
      await item(page, kite).getByText('Last changed by bob').waitFor();
      await assertReadable(page);
    }
    await screenshot(ann, 'todo-converged');
  });

  await t.test('a list shows its latest activity', async () => {
    const all = await demo.db
      .collection('activity')
      .find({ list_id: 'camping-trip' })
      .sort({ created_at: -1, _id: -1 })
      .toArray();
    assert.equal(all.length, 6);
    assert.deepEqual([all[0].text, all[0].created_by], [`Commented on “${kite}”`, 'ann']);
    const latest = all.slice(0, 5).map(({ text }) => text);
    for (const page of [ann, bob]) await showsTexts(page, '#activity', latest);
  });

  await t.test('a new list opens at once, and a long name is shortened', async () => {
    const name = 'Everything that we must not forget before the party in the garden on Saturday';
    const hints = await record(ann.locator('#no-list'));
    await enter(ann.getByLabel('New list'), name);
    await ann.getByRole('heading', { name }).waitFor();
    assert.deepEqual((await hints()).filter(Boolean), []);
    assert.equal(await ann.evaluate(() => document.documentElement.scrollWidth), 390);
    assert.ok(
      await ann
        .locator('#lists')
        .getByText(name)
        .evaluate((text) => text.scrollWidth > text.clientWidth)
    );
    await screenshot(ann, 'todo-long-name');
    await enter(ann.getByLabel('List name'), 'Party');
  });

  await t.test('comments follow their to-do to another list', async () => {
    await openList(ann, 'Camping trip');
    await expand(ann, kite);
    await item(ann, kite).getByLabel('Move to').selectOption('Party');
    await item(bob, kite).waitFor({ state: 'detached' });
    await openList(ann, 'Party');
    await ann.getByLabel('Share with bob').click();
    await ann.getByLabel('Remove bob').waitFor();
    await openList(bob, 'Party');
    await expand(bob, kite);
    await showsTexts(bob, '.comments', ['It should be windy on Saturday.']);
    assert.ok(await bob.getByRole('button', { name: 'ann made this list' }).isDisabled());
  });

  await t.test('a member leaves a list, and its creator deletes it', async () => {
    const { _id: list_id } = await demo.db.collection('lists').findOne({ name: 'Party' });
    for (const page of [ann, bob]) page.on('dialog', (dialog) => dialog.accept());
    await bob.getByRole('button', { name: 'Leave list' }).click();
    await ann.getByLabel('Share with bob').waitFor();
    await ann.getByLabel('Share with cleo').press('Enter');
    await ann.getByRole('button', { name: 'Delete list' }).click();
    await eventually(async () => assert.equal(await demo.db.collection('members').countDocuments({ list_id }), 0));
    for (const page of [ann, bob]) {
      await page.getByRole('link', { name: 'Party' }).waitFor({ state: 'detached' });
      await page.getByRole('heading', { name: 'Camping trip' }).waitFor();
      assert.deepEqual(await texts(page, '#notices'), []);
    }
  });
});

test('todo: each refused edit has a notice, which stays until it is dismissed', async (t) => {
  await shareList('attic', ['Sort the boxes', 'Sweep']);
  const { page, network } = await openBehindNetwork(t, 'desktop', 'bob', 'attic');
  network.cut();
  await tick(page, 'Sweep');
  await rename(page, 'Sort the boxes', 'Label the boxes');
  await add(page, 'Fix the <b>lamp</b>');
  await status(page, '3 changes waiting');
  await accepted('ann', del('members', 'attic:bob'));
  await titleField(page, 'Sweep').fill('Sweep the stairs');
  network.restore();

  const why = 'was undone. You are no longer a member of the list.';
  const notices = [
    `Ticking “Sweep” in “attic” ${why}`,
    `Renaming “Sort the boxes” to “Label the boxes” in “attic” ${why}`,
    `Adding “Fix the <b>lamp</b>” to “attic” ${why}`,
    'Renaming “Sweep” to “Sweep the stairs” was not saved. It is no longer in your lists.'
  ];
  await showsTexts(page, '#notices', notices);
  await assertReadable(page);
  await screenshot(page, 'todo-notices');

  await accepted('ann', join('attic', 'bob'));
  await add(page, 'Air the room');
  await eventually(async () => assert.equal((await stored('attic')).length, 3));
  await page.reload();
  await status(page, 'Synced');
  await showsTexts(page, '#notices', notices);

  const press = (notice, name) =>
    page.locator('#notices li', { hasText: notice }).getByRole('button', { name }).click();
  for (const notice of notices.slice(1)) {
    await press(notice, 'Put the text back');
    await page.keyboard.press('Enter');
    await page.getByText(notice).waitFor({ state: 'detached' });
  }
  await press(notices[0], 'Dismiss');
  await showsTexts(page, '#notices', []);
  const mended = ['Label the boxes', 'Sweep the stairs', 'Air the room', 'Fix the <b>lamp</b>'].map((title) => mark(title));
  await eventually(async () => assert.deepEqual(await stored('attic'), mended));

  await t.test("a check's message is shown as it is", async () => {
    const long = 'x'.repeat(201);
    await add(page, long);
    await showsTexts(page, '#notices', [`Adding “${long}” to “attic” was undone. A title has at most 200 characters.`]);
    await shows(page, mended);
  });

  await t.test('four quick clicks delete four items', async () => {
    await clickRepeatedly(deleteButton(page, 'Label the boxes'), 4, 220);
    await eventually(async () => assert.deepEqual(await stored('attic'), []));
  });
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
      await page.getByRole('checkbox', { name: 'Half typed' }).waitFor();
      await field.fill('Half typed ');
      await renameAsAnn('First');
      await field.press('Enter');
      assert.equal(await field.inputValue(), 'First');
    });

    await t.test('a draft stays with the list that it was typed in, and typing outlives a reload', async () => {
      const field = page.getByLabel('New to-do');
      await field.fill('Draft');
      await openList(page, 'Workshop');
      await page.getByRole('heading', { name: 'Workshop' }).waitFor();
      assert.equal(await field.inputValue(), '');
      await openList(page, list);
      await page.getByRole('heading', { name: list }).waitFor();
      await titleField(page, 'Third').fill('Third, unfinished');
      await page.reload();
      await shows(
        page,
        ['First', 'Second', 'Third, unfinished', long].map((title) => mark(title))
      );
      await rename(page, 'Third', 'Third');
      await field.press('Enter');
      await eventually(async () => assert.equal((await stored(list)).at(-1), '[ ] Draft'));
    });

    await t.test('a double click on delete removes one item, even straight after a key has removed another', async () => {
      const pressedAt = Date.now();
      await deleteButton(page, 'Draft').press('Enter');
      assert.equal(await page.locator(':focus').getAttribute('aria-label'), long);
      // The page must have stopped moving before the pointer is placed.
      await page.locator('#activity').getByText('Deleted “Draft”').waitFor();
      await clickRepeatedly(deleteButton(page, 'First'), 2, 120, pressedAt);
      await tick(page, 'Second');
      const rest = ['[x] Second', '[ ] Third', mark(long)];
      await shows(page, rest);
      // The status alone may still be that from before these changes.
      await eventually(async () => assert.deepEqual(await stored(list), rest));
      await status(page, 'Synced');
    });

    await t.test('an upload that hangs times out, and is sent again', async () => {
      // The clock cannot take over timers that are already running.
      await page.clock.install();
      await page.reload();
      await status(page, 'Synced');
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

    await t.test('two tabs agree, and both have the notice of a refused change', async () => {
      const before = await stored(list);
      await page.context().setOffline(true);
      await status(page, 'Offline');
      await page.getByRole('switch').uncheck();
      await page.context().setOffline(false);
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
      await shows(other, before);
      await other.getByRole('button', { name: 'Dismiss' }).click();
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
    patch('lists', 'shed', { deleted: 1 }),
    put('comments', 'nosy', { todo_id: 'groceries-000', text: 'Hello' }),
    put('activity', 'forged', { list_id: 'groceries', text: 'Hello' }),
    put('todos', 'other', { ...todo.op_data, list_id: 'groceries' }),
    put('todos', 'groceries-000', todo.op_data),
    patch('todos', 'chain', { list_id: 'groceries' }),
    patch('todos', 'groceries-000', { deleted: 1 })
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

test('todo: nobody gets the comments of a deleted to-do by taking over its id', async (t) => {
  await shareList('party', ['Buy a gift']);
  await accepted('ann', put('comments', 'hush', { todo_id: 'party-0', text: 'Do not tell Cleo' }));
  const page = await open(t, 'desktop', 'bob', 'party');
  await deleteButton(page, 'Buy a gift').click();
  await eventually(async () => assert.deepEqual(await stored('party'), []));

  await accepted('cleo', put('lists', 'nosy', { name: 'Nosy' }), join('nosy', 'cleo', 'creator'));
  const takeOver = put('todos', 'party-0', { list_id: 'nosy', title: 'Mine now', done: 0, deleted: 0 });
  assert.equal(await upload('cleo', takeOver), 'UNAUTHORIZED');
  assert.equal(await upload('bob', del('todos', 'party-0')), 'UNAUTHORIZED');
});

test('todo: the first steps of a checklist merge too', async () => {
  await shareList('loft', ['Paint']);
  for (const user of ['ann', 'bob']) {
    const checklist = JSON.stringify([{ id: user, text: 'A step', done: false }]);
    await accepted(user, { ...patch('todos', 'loft-0', { checklist }), previous_values: { checklist: null } });
  }
  const { checklist } = await demo.db.collection('todos').findOne({ _id: 'loft-0' });
  assert.deepEqual(checklist.map(({ id }) => id).sort(), ['ann', 'bob']);
});
