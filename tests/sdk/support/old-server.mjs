import { createHash, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

const checksumOf = (text) => createHash('sha256').update(text).digest().readUInt32LE();

/**
 * Plays the server that a deployment ran before sakia, on the same port. It serves one user's todos as they are in
 * MongoDB when it starts, with that server's kind of bucket names, op ids and checksums. It hands out write checkpoints
 * but replicates nothing more, so it acknowledges none.
 */
export class OldServer {
  /** The last write checkpoint that a device was given. */
  writeCheckpoint;
  // A device may hang up in the middle of a request.
  #server = createServer((request, response) => this.#answer(request, response).catch(() => response.destroy()));

  /** Op ids and write checkpoints count on from `lastOpId` and `lastWriteCheckpoint`. */
  static async start(app, user, { lastOpId = 1000n, lastWriteCheckpoint = 56n } = {}) {
    const todos = await app.todos.find({ owner: user }).toArray();
    const ops = todos.map(({ _id: id, ...fields }) => {
      const data = JSON.stringify({ id, ...fields });
      const op = { op_id: String(++lastOpId), op: 'PUT', object_type: 'todos', object_id: id, subkey: randomUUID() };
      return { ...op, data, checksum: checksumOf(`put.todos.${id}.${data}`) };
    });
    const old = Object.assign(new OldServer(), { bucket: `1#mine["${user}"]`, ops, lastOpId, lastWriteCheckpoint });
    await once(old.#server.listen(app.port, '127.0.0.1'), 'listening');
    return old;
  }

  close() {
    return new Promise((resolve) => this.#server.close(resolve).closeAllConnections());
  }

  async #answer(request, response) {
    const reply = (data) => response.setHeader('content-type', 'application/json').end(JSON.stringify({ data }));
    if (request.url.startsWith('/write-checkpoint2.json')) {
      this.writeCheckpoint = ++this.lastWriteCheckpoint;
      return reply({ write_checkpoint: String(this.writeCheckpoint) });
    }
    const { checkpoint_request_id, buckets } = await json(request);
    if (request.url === '/sync/checkpoint-request') {
      const asked = BigInt(checkpoint_request_id);
      if (asked > this.lastWriteCheckpoint) this.writeCheckpoint = this.lastWriteCheckpoint = asked;
      return reply({ checkpoint_request_id: String(this.lastWriteCheckpoint) });
    }

    const { bucket, ops } = this;
    const last_op_id = String(this.lastOpId);
    const checksum = ops.reduce((sum, op) => (sum + op.checksum) | 0, 0);
    const announced = { bucket, checksum, count: ops.length, priority: 3, subscriptions: [{ default: 0 }] };
    const lines = [
      { checkpoint: { last_op_id, buckets: [announced], streams: [{ name: 'mine', is_default: true, errors: [] }] } },
      !buckets.some(({ name }) => name === bucket) && {
        data: { bucket, after: '0', has_more: false, data: ops, next_after: last_op_id }
      },
      { checkpoint_complete: { last_op_id } }
    ];
    response.setHeader('content-type', 'application/x-ndjson');
    for (const line of lines.filter(Boolean)) response.write(`${JSON.stringify(line)}\n`);
  }
}
