// The JavaScript connector on the real SDK's queue, against a scripted server, which can give every answer of the
// contract. phones.test.mjs runs it against sakia.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { after, test } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { PowerSyncDatabase, Schema, Table, column } from '@powersync/node';
import { SakiaConnector, forgetRefusal, keptRefusals, signIn } from '../../connector/index.ts';

const folder = await mkdtemp(join(tmpdir(), 'sakia-connector-'));
const db = new PowerSyncDatabase({
  schema: new Schema({ items: new Table({ stock: column.integer, note: column.text }, { trackPrevious: true }) }),
  database: { dbLocation: folder, dbFilename: 'queue.db', implementation: { type: 'node:sqlite' }, readWorkerCount: 1 }
});
after(async () => {
  await db.close();
  await rm(folder, { recursive: true });
});

const SUCCESS = { status: 'success' };
const NOT_ATTEMPTED = { status: 'not_attempted' };
const fatal = (requires_client_handling) => ({
  status: 'fatal_error',
  requires_client_handling,
  failed_operation: { error_code: 'UNAUTHORIZED', message: 'not yours', operation_index: 0 }
});
const answer = (status, body) => (response) => response.writeHead(status).end(body);
const results = (...each) => answer(200, JSON.stringify({ results: each }));
const acceptAll = (response, { transactions }) => results(...transactions.map(() => SUCCESS))(response);

const insert = (id, note = '') => db.execute('INSERT INTO items (id, stock, note) VALUES (?, 5, ?)', [id, note]);
const queued = async () => (await db.getCrudBatch())?.crud.map(({ id }) => id) ?? [];

/** Queues one transaction for each id, and starts a server that gives the answers in turn. */
async function arrange(t, ids, answers, options) {
  await db.disconnectAndClear();
  for (const id of ids) await insert(id);
  const requests = [];
  const server = createServer(async (request, response) => {
    const body = await json(request);
    requests.push({ path: request.url, authorization: request.headers.authorization, body, at: Date.now() });
    answers[requests.length - 1](response, body);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close().closeAllConnections());
  let tokens = 0;
  const endpoint = `http://127.0.0.1:${server.address().port}/`;
  const fetchCredentials = () => setTimeout(20, { endpoint, token: `token-${++tokens}` });
  const connector = new SakiaConnector({ fetchCredentials, ...options });
  return { connector, requests, upload: () => connector.uploadData(db) };
}

test('connector: it sends the device id and previous values, and empties the queue', async (t) => {
  const { requests, upload } = await arrange(t, ['a'], [acceptAll]);
  await db.execute('UPDATE items SET stock = 4');
  await upload();
  const [{ path, authorization, body }] = requests;
  assert.deepEqual([path, authorization, body.client_id], ['/api/data', 'Bearer token-1', await db.getClientId()]);
  const [first, second] = body.transactions;
  assert.ok(first.transaction_id < second.transaction_id);
  assert.deepEqual(first.crud, [{ op: 'PUT', table: 'items', id: 'a', op_data: { stock: 5, note: '' } }]);
  assert.deepEqual(second.crud, [
    { op: 'PATCH', table: 'items', id: 'a', op_data: { stock: 4 }, previous_values: { stock: 5, note: '' } }
  ]);
  assert.deepEqual(await queued(), []);
});

test('connector: a batch has at most 50 transactions, and a large one travels alone', async (t) => {
  const ids = Array.from({ length: 52 }, (_, index) => `row-${index}`);
  const { requests, upload } = await arrange(t, ids, Array(4).fill(acceptAll));
  await insert('large', 'x'.repeat(300_000));
  await insert('last');
  while ((await queued()).length > 0) await upload();
  assert.deepEqual(
    requests.map(({ body }) => body.transactions.length),
    [50, 2, 1, 1]
  );
});

test('connector: a refusal is reported, and only then leaves the queue', async (t) => {
  const refusals = [];
  function onRefused(refusal) {
    if (refusals.push(refusal) === 1) throw new Error('the disk is full');
  }
  const answers = [results(SUCCESS, fatal(false), NOT_ATTEMPTED), results(fatal(false), NOT_ATTEMPTED)];
  const { upload } = await arrange(t, ['a', 'b', 'c'], answers, { onRefused });
  await assert.rejects(upload(), /the disk is full/);
  assert.deepEqual(await queued(), ['b', 'c']);
  await upload();
  assert.deepEqual(await queued(), ['c']);
  const { code, message, culprit } = refusals[1];
  assert.deepEqual([code, message, culprit.id], ['UNAUTHORIZED', 'not yours', 'b']);
});

test('connector: what a proxy refuses or the server has no room for is kept on the device, for its author', async (t) => {
  const tooLarge = answer(413, '<h1>Request Entity Too Large</h1>');
  const dropped = [{ operation_index: 0, error_code: 'NOT_FOUND', message: 'gone' }];
  const answers = [tooLarge, acceptAll, tooLarge, tooLarge, results({ ...SUCCESS, dropped, kept: false })];
  const { requests, upload } = await arrange(t, ['a', 'b', 'c'], answers);
  await signIn(db, 'ann');
  while ((await queued()).length > 0) await upload();
  assert.deepEqual(
    requests.map(({ body }) => body.transactions.length),
    [3, 1, 2, 1, 1]
  );
  const kept = async () => (await keptRefusals(db)).map(({ code, operations }) => `${code} ${operations[0].id}`);
  assert.deepEqual(await kept(), ['INVALID_DATA b', 'NOT_FOUND c']);
  await forgetRefusal(db, (await keptRefusals(db))[0]);
  assert.deepEqual(await kept(), ['NOT_FOUND c']);
  await signIn(db, 'bo');
  assert.deepEqual(await kept(), []);
});

test('connector: an upload never takes a token that the SDK has asked to replace', async (t) => {
  const { connector, requests, upload } = await arrange(t, ['a'], [acceptAll]);
  await connector.fetchCredentials();
  await Promise.all([connector.fetchCredentials(), upload()]);
  assert.equal(requests[0].authorization, 'Bearer token-2');
});

test('connector: nothing leaves the queue without a result that says so', async (t) => {
  const cases = [
    [results({ status: 'retryable_error', message: 'no primary' }), /no primary/],
    [results(fatal(true)), /needs the app's attention: not yours/],
    [results(NOT_ATTEMPTED), /no result/],
    [results(), /no result/],
    [answer(500, '{"message":"broken"}'), /status 500: broken/],
    [answer(200, '<h1>Welcome to the hotel network</h1>'), /not from sakia/],
    [answer(200, 'null'), /not from sakia/]
  ];
  const answers = cases.map(([given]) => given);
  const { upload } = await arrange(t, ['a'], answers);
  for (const [, expected] of cases) await assert.rejects(upload(), expected);
  assert.deepEqual(await queued(), ['a']);
});

test('connector: it fetches a new token on 401, and waits as long as it is told to', async (t) => {
  const later = results({ status: 'retryable_error', retry_after_ms: 200 });
  const { requests, upload } = await arrange(t, ['a'], [answer(401, '{}'), later, acceptAll]);
  await assert.rejects(upload(), /failed for now/);
  await upload();
  assert.deepEqual(
    requests.map(({ authorization }) => authorization),
    ['Bearer token-1', 'Bearer token-2', 'Bearer token-2']
  );
  assert.ok(requests[2].at - requests[1].at >= 195);
});

test('connector: a silent server, half a reply and a hanging token each time out', async (t) => {
  // The time runs out only once the server has the request, however slow the machine is.
  const runOut = () => t.mock.timers.tick(200);
  const half = (response) => response.writeHead(200).write('{"results":', runOut);
  const { connector, upload } = await arrange(t, ['a'], [runOut, half], { timeoutMs: 200 });
  await connector.fetchCredentials();
  t.mock.timers.enable({ apis: ['setTimeout'] });
  const timedOut = { name: 'TimeoutError', message: 'The upload timed out after 0.2 s' };
  await assert.rejects(upload(), timedOut);
  await assert.rejects(upload(), timedOut);
  t.mock.timers.reset();
  const hanging = new SakiaConnector({ fetchCredentials: () => new Promise(() => {}), timeoutMs: 10 });
  await assert.rejects(hanging.uploadData(db), /Fetching a token timed out/);
  assert.deepEqual(await queued(), ['a']);
});
