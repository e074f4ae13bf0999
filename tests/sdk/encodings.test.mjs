// Compressed streams, as Node's own decoders read them.
import { once } from 'node:events';
import { BSON } from 'mongodb';
import { assert, makeToken, sharedServer, todosOf } from '#support';

const test = sharedServer();

/** Large bursts are compressed and small ones are not, so this switches between the two within one response. */
async function burstsOfAllSizes(app, user, arrived) {
  let total = 0;
  for (const count of [1500, 1, 300, 2, 1500]) {
    await app.todos.insertMany(todosOf(user, count, total));
    await arrived((total += count));
  }
}

for (const encoding of ['gzip', 'zstd']) {
  test(`zlib goes on decoding ${encoding} after the first burst`, async (app) => {
    const raw = app.raw(encoding, { headers: { 'accept-encoding': encoding }, reconnect: false });
    await burstsOfAllSizes(app, raw.user, () => raw.mirrorsTodos());
    assert.equal(raw.responseHeaders['content-encoding'], encoding);
  });

  test(`fetch goes on decoding ${encoding} after the first burst`, async (app) => {
    const user = `fetch-${encoding}`;
    const headers = { authorization: `Token ${await makeToken(user)}`, 'accept-encoding': encoding };
    const open = async () => {
      const response = await fetch(`${app.url}/sync/stream`, { method: 'POST', headers });
      return response.ok && response;
    };
    const response = await app.until('the stream opens', open);
    assert.equal(response.headers.get('content-encoding'), encoding);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let text = '';
    await burstsOfAllSizes(app, user, async (total) => {
      while (text.split('"PUT"').length <= total)
        text += (await reader.read()).value ?? assert.fail('the stream ended');
    });
    await reader.cancel();
  });
}

test('a WebSocket that offers permessage-deflate can read large and small lines', async (app) => {
  await app.raw('socket').synced();
  const socket = new WebSocket(`${app.url.replace('http', 'ws')}/sync/stream`);
  socket.binaryType = 'arraybuffer';
  const ops = [];
  socket.onmessage = ({ data }) => ops.push(...(BSON.deserialize(Buffer.from(data, 6)).data?.data ?? []));
  await once(socket, 'open');
  assert.match(socket.extensions, /permessage-deflate/);

  const mime = Buffer.from('\x10application/json').toString('hex');
  function send(head, metadata) {
    const json = Buffer.from(JSON.stringify(metadata));
    socket.send(Buffer.concat([Buffer.from(head + json.length.toString(16).padStart(6, '0'), 'hex'), json]));
  }
  send(`0000000005000001000000004e20000f4240${mime}${mime}`, { token: `Token ${await makeToken('socket')}` });
  send('0000000119007fffffff', { path: '/sync/stream' });
  await burstsOfAllSizes(app, 'socket', (total) => app.until('the rows arrive', () => ops.length === total));
  socket.close();
});
