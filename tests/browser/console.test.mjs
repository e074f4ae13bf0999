// The operator's console, against `sakia demo`. tests/e2e/trace.rs holds the trace's answers to what devices get.
import assert from 'node:assert/strict';
import { createHmac } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { after, test } from 'node:test';
import pg from 'pg';
import { ServiceProcess } from '../sdk/support/process.mjs';
import { SCREENS, assertUsable, eventually, openPage, screenshot, startDemo } from './support.mjs';

const MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>';
const MORE_STREAMS = `streams:
  finished:
    query: SELECT _id AS id, title FROM todos WHERE done = true
  staff:
    auto_subscribe: true
    query: SELECT _id AS id, title FROM todos WHERE list_id = 'groceries' AND auth.parameter('role') = 'staff'
  note:
    accept_potentially_dangerous_queries: true
    query: SELECT _id AS id FROM notes WHERE _id = subscription.parameter('id')
  own_notes:
    query: SELECT _id AS id FROM notes WHERE owner = auth.parameter('sub') OR auth.user_id() IN readers
  shared:
    query: SELECT _id AS id FROM notes WHERE _id IN (SELECT note FROM shares WHERE person = auth.user_id() AND active)
  slugs:
    query: SELECT slug AS id, title FROM notes AS slugs WHERE slug IS NOT NULL
`;
const LONG_ID = 'x'.repeat(300);

const demo = await startDemo();
await deployThenCancel();
await seed();
await connectAnn();

/** Version 2 comes into force, and version 3 is cancelled. */
async function deployThenCancel() {
  const file = await demo.printed(/^Sync rules +(\S+)\n/m);
  await writeFile(file, (await readFile(file, 'utf8')).replace('streams:\n', MORE_STREAMS));
  const deploy = new ServiceProcess(['rules', 'deploy', file, '-c', demo.config], {});
  assert.equal(await deploy.exited, 0, deploy.log);
  // On so little data, a real deployment would be active before it could be cancelled.
  const storage = new pg.Client(demo.postgresUrl);
  await storage.connect();
  await storage.query(
    "INSERT INTO sakia.deployments (rules, origin, rebuild, state) VALUES ('#', 'cli', false, 'cancelled')"
  );
  await storage.end();
}

async function seed() {
  const lists = ['own', ...Array.from({ length: 59 }, (_, index) => `spare-${index}`)];
  await demo.db.collection('members').insertMany(lists.map((list_id) => ({ list_id, user_id: 'zoe' })));
  await demo.db.collection('todos').insertMany([
    { _id: 'removed', list_id: 'own', title: 'soon gone' },
    { _id: 'marked', list_id: 'own', title: MARKUP, created_at: 9007199254740993n },
    { _id: 'last', list_id: 'spare-9', title: 'In the last of many buckets', done: false },
    // Escaping makes this row larger than any client can be sent.
    { _id: MARKUP, list_id: 'nowhere', title: '\x01'.repeat(3 << 20) }
  ]);
  await demo.db.collection('todos').deleteOne({ _id: 'removed' });
  await demo.db.collection('notes').insertMany([
    { _id: 'note-24' },
    { _id: LONG_ID },
    { _id: 'numbered', owner: 7 },
    { _id: 'popular', owner: 'ann', readers: Array.from({ length: 60 }, (_, index) => `reader-${index}`) },
    { _id: 'draft', slug: 'home', title: 'First' },
    { _id: 'final', slug: 'start', title: 'Second' }
  ]);
  await demo.db.collection('shares').insertOne({ _id: 'lapsed', person: 'zoe', note: 'popular', active: false });
}

/** Ann's phone stays connected, and has had an upload refused. */
async function connectAnn() {
  const abort = new AbortController();
  after(() => abort.abort());
  const headers = { authorization: `Bearer ${demo.token}`, 'content-type': 'application/json', 'x-user-agent': MARKUP };
  const post = (path, body) =>
    fetch(demo.url + path, { method: 'POST', headers, body: JSON.stringify(body), signal: abort.signal });
  const subscriptions = [{ stream: 'finished', parameters: null, override_priority: null }];
  // A stream that began under version 1 would end when the service hears of version 2.
  const lines = await eventually(async () => {
    const stream = await post('/sync/stream', { client_id: 'anns-phone', streams: { subscriptions } });
    const text = stream.body.pipeThrough(new TextDecoderStream());
    const reader = text.getReader();
    const { value: start } = await reader.read();
    if (!start.includes('"staff"')) await reader.cancel().then(() => assert.fail(start));
    reader.releaseLock();
    return text;
  });
  lines.pipeTo(new WritableStream()).catch(() => {});
  const crud = [{ op: 'DELETE', table: 'todos', id: 'workshop-000' }];
  assert.equal((await post('/api/data', { transactions: [{ crud }] })).status, 200);
}

/** Fills in the page's form, and submits it again until the text appears. */
async function ask(page, fields, button, expected) {
  for (const [label, value] of Object.entries(fields)) await page.getByLabel(label, { exact: true }).fill(value);
  await eventually(async () => {
    await page.getByRole('button', { name: button, exact: true }).press('Enter');
    await page.locator('[aria-busy]').waitFor({ state: 'detached' });
    assert.match(await page.locator('main').innerText(), expected);
  });
}

/** Shows the page a state that the demo cannot be held in. */
const amendHealth = (page, fields) =>
  page.route('**/api/health', async (route) => {
    const { data } = await (await route.fetch()).json();
    await route.fulfill({ json: { data: { ...data, ...fields } } });
  });

const tab = (page, name) => page.getByRole('navigation').getByRole('link', { name });

/** Waits for the tab to open, since the one before it may have fields of the same names. */
async function openTab(page, name) {
  await tab(page, name).click();
  await tab(page, name).and(page.locator('[aria-current]')).waitFor();
}

/** Presses Enter on a control, which must still have the focus once the page has answered and polled again. */
async function pressKeepingFocus(control) {
  const page = control.page();
  await control.press('Enter');
  await page.waitForResponse('**/api/health');
  await page.locator('[aria-busy]').waitFor({ state: 'detached' });
  assert.ok(await control.evaluate((element) => element === document.activeElement));
}

test('console: no route answers without the admin token', async () => {
  const routes = {
    GET: ['health', 'deployments', 'refusals', 'skipped', 'stored'],
    POST: ['devices', 'holdings', 'trace']
  };
  for (const [method, names] of Object.entries(routes)) {
    for (const name of names) {
      const request = { method, headers: { authorization: `Bearer ${demo.token}` } };
      assert.equal((await fetch(`${demo.url}/console/api/${name}`, request)).status, 401, name);
    }
  }
});

for (const screen of Object.keys(SCREENS)) {
  test(`console: an operator's day, on a ${screen}`, async (t) => {
    const page = await openPage(t, `${demo.url}/console/`, screen);
    const open = (name) => pressKeepingFocus(tab(page, name));
    async function look(name) {
      await screenshot(page, `console-${name}-${screen}`);
      await assertUsable(page, screen);
    }

    await t.test('signing in takes a token as it is pasted, or from a link', async () => {
      const signIn = async (token, outcome) => {
        await page.getByLabel('Admin token').fill(token);
        await page.getByRole('button', { name: 'Sign in' }).click();
        await page.getByText(outcome).waitFor();
      };
      await signIn('wrong', 'not one of api.tokens');
      await signIn('“wrong”', 'not plain ASCII');
      await look('sign-in');
      await signIn(` Bearer ${demo.adminToken} `, 'Replicating');
      await Promise.all([page.waitForEvent('load'), page.getByRole('button', { name: 'Sign out' }).click()]);
      await page.getByLabel('Admin token').waitFor();
      await page.goto(`${demo.url}/console#token=${demo.adminToken}`);
      await page.getByText('Replicating').waitFor();
      assert.ok(!page.url().includes(demo.adminToken));
      const parseMarkup = page.evaluate((markup) => (document.body.innerHTML = markup), MARKUP);
      await assert.rejects(parseMarkup, /Trusted/);
    });

    await t.test('the overview shows writes, connections, refused uploads and skipped documents', async () => {
      const figure = async (title) =>
        Number(await page.locator('.plot', { hasText: title }).locator('strong').innerText());
      await eventually(async () => assert.ok((await figure('Replicated')) > 0 && (await figure('Connections')) > 0));
      await page.getByRole('row', { name: /todos.delete.*workshop-000/ }).waitFor();
      await page.getByRole('cell', { name: MARKUP }).waitFor();
      await look('overview');
    });

    await t.test('the overview names a hold, and greys out when the service hangs', async () => {
      const hold = { cause: 'snapshot', description: 'a collection is being scanned', age_seconds: 42 };
      await amendHealth(page, { hold });
      await page.getByRole('status').getByText('Held back').waitFor();
      await page.getByText('For 42 s Because a collection is being scanned (snapshot).').waitFor();

      await page.route('**/api/health', () => {});
      await page.getByRole('status').getByText('No answer').waitFor();
      await page.getByRole('alert').getByText('The service does not answer. What is shown is from').waitFor();
      assert.match(await page.locator('.stale').evaluate((element) => getComputedStyle(element).filter), /grayscale/);
      await look('silent');
      await page.unrouteAll({ behavior: 'ignoreErrors' });
      await page.getByRole('status').getByText('Replicating').waitFor();
      await page.locator('.stale').waitFor({ state: 'detached' });
    });

    await t.test('rules opens the version in force, not the cancelled one after it', async () => {
      await open('Rules');
      await page.getByRole('row', { name: /Version 3.*cancelled/ }).waitFor();
      await page.getByRole('heading', { name: 'Version 2, in force' }).waitFor();
      assert.match(await page.locator('.listing .new').first().innerText(), /finished:/);
      await look('rules');
      await pressKeepingFocus(page.getByRole('button', { name: 'Version 3' }));
      await page.getByRole('heading', { name: 'Version 3, not in force' }).waitFor();
    });

    await t.test('buckets lists the largest', async () => {
      await open('Buckets');
      await page.getByRole('cell', { name: /finished/ }).waitFor();
      await look('buckets');
      const largest = page.getByRole('cell', { name: /\["site-1"\] Granted if \w+ IN mine/ });
      await largest.getByRole('link').click();
      await page.getByText('This document is in').waitFor();
      assert.match(await page.locator('main').innerText(), /\["site-1"\]/);
    });

    await t.test('devices lists who is connected, and leads to what they get', async () => {
      await open('Devices');
      await ask(page, { User: 'nobody' }, 'Find', /No device of this user/);
      await ask(page, { User: ' ann ' }, 'Find', /Connected[^]*finished/);
      await page.getByText(MARKUP).waitFor();
      await look('devices');
      await page.getByRole('row', { name: 'finished' }).getByRole('link').click();
      await ask(page, {}, 'View', /Buckets \(10\)/);
    });

    await t.test('view as user shows what is stored for that user, as text', async () => {
      await open('View as user');
      await ask(page, { User: 'zoe ', Subscriptions: '' }, 'View', /Buckets \(180\)/);
      await pressKeepingFocus(page.getByRole('button', { name: /my_lists.*"spare-9"/ }));
      await page.getByRole('cell', { name: 'In the last of many buckets' }).waitFor();
      await pressKeepingFocus(page.getByRole('button', { name: /my_lists.*"own"/ }));
      await page.getByRole('heading', { name: 'Rows (2)' }).waitFor();
      await page.getByRole('cell', { name: MARKUP }).waitFor();
      await page.getByRole('cell', { name: '9007199254740993' }).waitFor();
      await look('user');
      await ask(page, { 'Row id': ' mark ' }, 'View', /Rows \(1\)/);
      await ask(page, { 'Row id': 'last' }, 'View', /\["spare-9"\][^]*Rows \(1\)[^]*In the last of many buckets/);
      assert.equal(await page.locator('.bucket').count(), 1);
      await ask(page, { 'Row id': 'absent' }, 'View', /None of them holds a row/);
      await ask(page, { User: 'nobody', Subscriptions: 'nope' }, 'View', /no stream "nope"[^]*Buckets \(0\)/);
      await ask(page, { 'Other claims': '{“role”: 1}' }, 'View', /claims must be a JSON object with straight/);
    });

    await t.test('a trace follows many buckets, claims and subscriptions, and names a missing membership', async () => {
      await open('Trace a document');
      const trace = (fields, expected) => ask(page, fields, 'Trace', expected);
      const plain = { 'Other claims': '', Subscriptions: '' };
      await trace(
        { ...plain, Collection: ' todos', _id: '"last" ', User: 'zoe' },
        /gets this document, through my_lists/
      );
      await trace({}, /Stream finished\s+Kept out done = true does not hold/);
      await trace({ _id: 'groceries-002' }, /members has no document with user_id = "zoe" and list_id = "groceries"/);
      await trace({}, /does not get this document[^]*has not subscribed[^]*= 'staff' does not hold for this device/);
      const answer = await page.getByText('does not get this document').boundingBox();
      assert.ok(answer.y >= 0 && answer.y + answer.height <= page.viewportSize().height, 'the answer is in view');
      await look('trace');
      await trace({ 'Other claims': '{"role": "staff"}' }, /gets this document, through staff\./);
      await trace({ ...plain, Subscriptions: 'finished' }, /gets this document, through finished\./);
      await trace({ ...plain, User: '', 'Other claims': demo.token }, /gets this document, through my_lists\./);
      await trace(
        { Collection: 'Todos' },
        /No stream of the active rules reads "Todos": they read activity, comments, lists, members, notes, shares, todos/
      );
      await trace({ Collection: 'todos', _id: '7' }, /no document with the _id 7/);
    });
  });
}

test('console: a skipped document leaves the overview when it is mended', async (t) => {
  const page = await openPage(t, `${demo.url}/console#token=${demo.adminToken}`, 'desktop');
  await page.getByRole('cell', { name: MARKUP }).waitFor();
  await demo.db.collection('todos').deleteOne({ _id: MARKUP });
  await page.getByText('Every document that the rules select is synced').waitFor();
});

const openConsole = async (t, hash) => {
  const page = await openPage(t, `${demo.url}/console#token=${demo.adminToken}`, 'desktop');
  await page.getByRole('status').waitFor();
  await page.evaluate((to) => (location.hash = to), hash);
  return page;
};

async function postAs(sub, path, body, signal) {
  const encode = (part) => Buffer.from(JSON.stringify(part)).toString('base64url');
  const [header, payload] = demo.token.split('.');
  const signed = `${header}.${encode({ ...JSON.parse(Buffer.from(payload, 'base64url')), sub })}`;
  const [, key] = (await readFile(demo.config, 'utf8')).match(/k: '(.+)'/);
  const signature = createHmac('sha256', Buffer.from(key, 'base64url')).update(signed).digest('base64url');
  const headers = { authorization: `Bearer ${signed}.${signature}`, 'content-type': 'application/json' };
  return fetch(demo.url + path, { method: 'POST', headers, body: JSON.stringify(body), signal });
}

/** Opens a sync stream until the test ends, and returns a function that ends it sooner. */
async function connect(t, sub, client_id, subscriptions = [], app_metadata = {}) {
  const abort = new AbortController();
  t.after(() => abort.abort());
  const listed = subscriptions.map((each) => ({ parameters: null, override_priority: null, ...each }));
  const body = { client_id, app_metadata, streams: { subscriptions: listed } };
  const stream = await postAs(sub, '/sync/stream', body, abort.signal);
  assert.equal(stream.status, 200);
  stream.body.pipeTo(new WritableStream()).catch(() => {});
  return () => abort.abort();
}

test('console: a device is connected while its older stream is open', async (t) => {
  const page = await openConsole(t, '#devices');
  await connect(t, 'tabs', 'laptop', [{ stream: 'finished' }]);
  await ask(page, { User: 'tabs' }, 'Find', /Connected[^]*finished/);
  const endNewer = await connect(t, 'tabs', 'laptop', [{ stream: 'slugs' }]);
  await ask(page, {}, 'Find', /Connected[^]*slugs/);
  endNewer();
  await ask(page, {}, 'Find', /Connected[^]*finished[^]*Up to date/);
});

test("console: a device's link brings all its subscriptions, and its sub as it is", async (t) => {
  const page = await openConsole(t, '#devices');
  const note = (id) => ({ stream: 'note', parameters: { id } });
  const notes = (count) => Array.from({ length: count }, (_, index) => note(`note-${index}`));
  for (const [sub, subscriptions, _id, expected] of [
    ['many', notes(25), 'note-24', /The device gets this document/],
    ['long', [note(LONG_ID)], LONG_ID, /The device gets this document/],
    [7, [{ stream: 'own_notes' }], 'numbered', /The device gets this document/],
    ['endless', notes(2000), 'note-24', /too large to store, so this answer leaves them out/]
  ]) {
    await connect(t, sub, 'tablet', subscriptions);
    await openTab(page, 'Devices');
    await ask(page, { User: String(sub) }, 'Find', /Connected/);
    await page.getByRole('link', { name: String(sub), exact: true }).click();
    await page.getByRole('heading', { name: /^Buckets/ }).waitFor();
    await openTab(page, 'Trace a document');
    await ask(page, { Collection: 'notes', _id }, 'Trace', expected);
  }
});

test('console: a trace names a clash of row ids, the condition that fails, and each way in once', async (t) => {
  const page = await openConsole(t, '#document');
  const trace = (fields, expected) => ask(page, fields, 'Trace', expected);
  await trace({ Collection: 'notes', _id: 'draft', User: 'zoe', Subscriptions: 'slugs' }, /gets this document/);
  await demo.db.collection('notes').updateOne({ _id: 'final' }, { $set: { slug: 'home' } });
  await trace({}, /does not show this document[^]*Devices show "final" of notes, which hides "draft" of notes/);
  await screenshot(page, 'console-clash');

  await trace({ _id: 'popular', Subscriptions: 'own_notes' }, /and 59 more like it/);
  const reasons = await page.locator('.card', { hasText: 'Stream own_notes' }).innerText();
  assert.equal(reasons.match(/Not granted/g).length, 2, reasons);
  assert.match(reasons, /needs "ann", and the device has "zoe"/);
  assert.match(reasons, /or 55 more\), and the device has "zoe"/);
  await screenshot(page, 'console-readers');
  await trace({ Collection: 'shares', _id: 'lapsed' }, /left out: active does not hold/);
});

test('console: a long user id stays in its column', async (t) => {
  const user = 'google-oauth2|103547991597142817347';
  await connect(t, user, '0b9f6d3c-5f0e-4d4b-9d57-1c1f0a4e8b21');
  const page = await openConsole(t, '#devices');
  await ask(page, {}, 'Find', /google-oauth2/);
  for (const width of [768, 1280]) {
    await page.setViewportSize({ width, height: 720 });
    await screenshot(page, `console-devices-${width}`);
    const fits = await page.getByRole('link', { name: user }).evaluate((link) => {
      const text = new Range();
      text.selectNodeContents(link);
      const { right, width } = text.getBoundingClientRect();
      return right <= link.closest('td').getBoundingClientRect().right && width > 80;
    });
    assert.ok(fits, `at ${width} px`);
  }
});

test('console: refused work, app versions, late windows and a failed verification fit every screen', async (t) => {
  const user = 'google-oauth2|103547991597142817347';
  const crud = [{ op: 'PUT', table: 'todos', id: crypto.randomUUID(), op_data: { list_id: 'groceries' } }];
  assert.equal((await postAs(user, '/api/data', { transactions: [{ crud }] })).status, 200);
  await connect(t, user, 'beta', [], { app_version: `2.5.0+${'f'.repeat(90)}` });
  const page = await openConsole(t, '#overview');
  async function assertTablesFit() {
    for (const width of [390, 768, 1280]) {
      await page.setViewportSize({ width, height: 720 });
      const overflows = (boxes) => boxes.some((box) => box.scrollWidth > box.clientWidth);
      assert.ok(!(await page.locator('html, .scroll').evaluateAll(overflows)), `at ${width} px`);
    }
  }
  const verification = { verdict: '3 differences', is_sound: false, at_ms: Date.now() };
  await amendHealth(page, { window_lag_seconds: 42, verification });
  await page.locator('.busy', { hasText: '42 s late' }).waitFor();
  await page.locator('.facts div', { hasText: '3 differences' }).locator('.bad').waitFor();
  await page.getByRole('row', { name: /google-oauth2.*PUT todos.*does not allow/ }).waitFor();
  await assertTablesFit();
  await page.unrouteAll({ behavior: 'ignoreErrors' });
  await openTab(page, 'Devices');
  await ask(page, { User: user }, 'Find', /App versions[^]*2\.5\.0/);
  await assertTablesFit();
});

test('console: an outage leaves a gap in the plots, and its errors clear', async (t) => {
  const page = await openConsole(t, '#overview');
  const lines = page.locator('.plot', { hasText: 'Connections' }).locator('.line');
  await eventually(async () => assert.match(await lines.last().getAttribute('d'), /L.*L/));
  await page.context().setOffline(true);
  await openTab(page, 'Buckets');
  await page.locator('.failed').getByText('The service does not answer').waitFor();
  for (let poll = 0; poll < 7; poll++) await page.waitForEvent('requestfailed');
  await page.context().setOffline(false);
  await page.getByRole('heading', { name: 'Largest buckets' }).waitFor();
  await eventually(async () => assert.equal(await page.getByRole('alert').count(), 0));
  await openTab(page, 'Overview');
  await eventually(async () => {
    assert.ok((await lines.count()) >= 2);
    assert.match(await lines.last().getAttribute('d'), /L.*L/);
  });
  await screenshot(page, 'console-gap');
});

test('console: Back and a reload keep a trace and a filter', async (t) => {
  const page = await openConsole(t, '#devices');
  await ask(page, { User: 'nobody' }, 'Find', /No device of this user/);
  await openTab(page, 'Trace a document');
  await ask(page, { Collection: 'todos', _id: 'last', User: 'zoe' }, 'Trace', /gets this document/);
  await openTab(page, 'Rules');
  for (const [answer, user] of [
    ['The device gets this document', 'zoe'],
    ['No device of this user', 'nobody']
  ]) {
    for (const move of ['goBack', 'reload']) {
      await page[move]();
      await page.getByText(answer).waitFor();
      assert.equal(await page.getByLabel('User', { exact: true }).inputValue(), user);
    }
  }
});

test('console: a refresh that moves a row keeps the focus in it', async (t) => {
  const endFirst = await connect(t, 'pair', 'first');
  await connect(t, 'pair', 'second');
  const page = await openConsole(t, '#devices');
  await ask(page, { User: 'pair' }, 'Find', /2 connected/);
  const link = page.getByRole('row', { name: 'second' }).getByRole('link');
  await link.focus();
  endFirst();
  await page.getByText('1 connected, of 2 known').waitFor();
  assert.ok(await link.evaluate((element) => element === document.activeElement));
});
