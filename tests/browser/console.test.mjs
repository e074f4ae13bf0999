// The operator's console, against `sakia demo`.
import assert from 'node:assert/strict';
import { appendFile } from 'node:fs/promises';
import { test } from 'node:test';
import { ServiceProcess } from '../sdk/support/process.mjs';
import { eventually, openPage, screenshot, startDemo } from './support.mjs';

const MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>';
const demo = await startDemo();

async function open(t, tab) {
  const viewport = { width: 1240, height: 720 };
  const page = await openPage(t, `${demo.consoleUrl.split('#')[0]}#token=${demo.adminToken}`, { viewport });
  await page.getByRole('link', { name: tab }).click();
  return page;
}

/** Fills in the page's form, and submits it again until the text appears. */
async function ask(page, fields, button, expected) {
  for (const [label, value] of Object.entries(fields)) await page.getByLabel(label, { exact: true }).fill(value);
  await eventually(async () => {
    await page.getByRole('button', { name: button, exact: true }).click();
    await page.locator('[aria-busy]').waitFor({ state: 'detached' });
    assert.match(await page.locator('main').innerText(), expected);
  });
}

test('nothing is shown without the admin token', async (t) => {
  const routes = ['health', 'deployments', 'skipped', 'stored', 'holdings', 'explain'];
  for (const [index, route] of routes.entries()) {
    const request = { method: index < 4 ? 'GET' : 'POST', headers: { authorization: `Bearer ${demo.token}` } };
    assert.equal((await fetch(`${demo.url}/console/api/${route}`, request)).status, 401, route);
  }
  const page = await openPage(t, `${demo.url}/console/`);
  for (const [token, outcome] of [
    ['wrong', 'not one of api.tokens'],
    [demo.adminToken, 'Replicating']
  ]) {
    await page.getByLabel('Admin token').fill(token);
    await page.getByRole('button', { name: 'Sign in' }).click();
    await page.getByText(outcome).waitFor();
  }
  await assert.rejects(
    page.evaluate((markup) => (document.body.innerHTML = markup), MARKUP),
    /Trusted/
  );
});

test('the overview follows writes, connections and skipped documents', async (t) => {
  const page = await open(t, 'Overview');
  assert.ok(!page.url().includes(demo.adminToken));
  const figure = async (title) => Number(await page.locator('.plot', { hasText: title }).locator('strong').innerText());
  const abort = new AbortController();
  t.after(() => abort.abort());
  const headers = { authorization: `Token ${demo.token}` };
  const stream = await fetch(`${demo.url}/sync/stream`, { method: 'POST', headers, signal: abort.signal });
  await eventually(async () => assert.ok((await figure('Replicated')) > 0 && (await figure('Connections')) > 0));
  assert.equal(stream.status, 200);

  // Escaping makes this row larger than any client can be sent.
  await demo.db.collection('todos').insertOne({ _id: MARKUP, list_id: 'nowhere', title: '\x01'.repeat(3 << 20) });
  await page.getByRole('cell', { name: MARKUP }).waitFor();
  await screenshot(page, 'console-overview');
  await demo.db.collection('todos').deleteOne({ _id: MARKUP });
  await page.getByText('Every document that the rules select is synced').waitFor();
});

test('view as user shows what is stored for that user, as text', async (t) => {
  await demo.db.collection('members').insertOne({ _id: 'zoe-own', list_id: 'own', user_id: 'zoe' });
  await demo.db.collection('todos').insertMany([
    { _id: 'removed', list_id: 'own', title: 'soon gone' },
    { _id: 'marked', list_id: 'own', title: MARKUP, created_at: 9007199254740993n }
  ]);
  const page = await open(t, 'View as user');
  await ask(page, { User: 'zoe' }, 'View', /soon gone/);
  await page.getByRole('cell', { name: MARKUP }).waitFor();
  await page.getByRole('cell', { name: '9007199254740993' }).waitFor();
  await demo.db.collection('todos').deleteOne({ _id: 'removed' });
  await ask(page, {}, 'View', /Rows \(2\)/);
  await ask(page, { 'Find a row by id': 'mark' }, 'Find', /Rows \(1\)/);
  await ask(
    page,
    { User: 'nobody', Subscriptions: '[{"stream":"nope"}]' },
    'View',
    /no stream "nope"[^]*Buckets \(0\)/
  );
  await ask(page, { 'Other claims': '{role' }, 'View', /claims must be a JSON object/);
  await ask(page, { User: 'ann', 'Other claims': '', Subscriptions: '' }, 'View', /todos/);
  await screenshot(page, 'console-user');
});

test('a traced document shows its bucket, who holds it, and the condition that keeps it out', async (t) => {
  const { insertedId } = await demo.db.collection('todos').insertOne({ list_id: 'traced', title: 'Call', done: false });
  await demo.db.collection('members').insertOne({ _id: 'yan-traced', list_id: 'traced', user_id: 'yan' });
  const page = await open(t, 'Trace a document');
  await ask(page, { Collection: 'todos', _id: `${insertedId}`, User: 'yan' }, 'Trace', /\["traced"\]\s+The user holds/);
  await ask(page, { User: 'ann' }, 'Trace', /The user does not hold/);
  await ask(page, { Collection: 'secrets' }, 'Trace', /No stream of the active rules reads "secrets"/);
  await ask(page, { Collection: 'todos', _id: '7' }, 'Trace', /no document with the _id 7/);

  const added = '  finished:\n    query: SELECT _id AS id, title FROM todos WHERE done = true\n';
  const file = await demo.printed(/^Sync rules +(\S+)\n/m);
  await appendFile(file, added);
  const deploy = new ServiceProcess(['rules', 'deploy', file, '-c', demo.config], {});
  assert.equal(await deploy.exited, 0, deploy.log);
  await ask(page, { _id: `${insertedId}` }, 'Trace', /Stream finished\s+Kept out.*done = true/);
  await screenshot(page, 'console-document');

  await page.getByRole('link', { name: 'Rules' }).click();
  await page.getByRole('row', { name: 'Version 2 active' }).waitFor();
  assert.match(await page.locator('.listing .new').first().innerText(), /finished:/);
  await screenshot(page, 'console-rules');
  await page.getByRole('link', { name: 'Buckets' }).click();
  await page.getByRole('cell', { name: /finished/ }).waitFor();
  await screenshot(page, 'console-buckets');
});
