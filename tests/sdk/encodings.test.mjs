// Compressed streams, as Node's own decoders read them. The Node SDK depends on these, and they differ from Rust's.
import { once } from 'node:events';
import { request } from 'node:http';
import { Readable, pipeline } from 'node:stream';
import { createGunzip, createZstdDecompress } from 'node:zlib';
import { BSON } from 'mongodb';
import { assert, makeToken, range, sharedServer, todosOf } from '#support';

const test = sharedServer();

/** Large bursts are compressed and small ones are not, so this switches between the two within one response. */
async function burstsOfAllSizes(app, user, arrived) {
  let total = 0;
  for (const count of [1500, 1, 300, 2, 1500]) {
    await app.todos.insertMany(todosOf(user, count, total));
    await arrived((total += count));
  }
}

const titlesIn = (line) => JSON.parse(line).data?.data.map((op) => op.data.title) ?? [];

/** Each opens a sync stream, and gives its `content-encoding` and its decoded body. */
const DECODERS = {
  async zlib(url, headers) {
    const [response] = await once(request(url, { method: 'POST', headers }).end(), 'response');
    const encoding = response.headers['content-encoding'];
    const decoder = encoding === 'gzip' ? createGunzip() : createZstdDecompress();
    return [encoding, Readable.toWeb(pipeline(response, decoder, () => {}))];
  },
  async fetch(url, headers) {
    const response = await fetch(url, { method: 'POST', headers });
    return [response.headers.get('content-encoding'), response.body];
  }
};

for (const encoding of ['gzip', 'zstd']) {
  for (const [name, open] of Object.entries(DECODERS)) {
    test(`${name} goes on decoding ${encoding} after the first burst`, async (app) => {
      const user = `${name}-${encoding}`;
      const headers = { authorization: `Token ${await makeToken(user)}`, 'accept-encoding': encoding };
      const [used, body] = await open(`${app.url}/sync/stream`, headers);
      assert.equal(used, encoding);
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      let text = '';
      const titles = () => text.split('\n').slice(0, -1).flatMap(titlesIn);
      await burstsOfAllSizes(app, user, async (total) => {
        while (titles().length < total) text += (await reader.read()).value ?? assert.fail('the stream ended');
        assert.deepEqual(titles().sort(), range(total, (n) => `todo ${n}`).sort());
      });
      await reader.cancel();
    });
  }
}

test('a WebSocket that offers permessage-deflate can read large and small lines', async (app) => {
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
