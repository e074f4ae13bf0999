// A browser's way to the network, which a test can cut. It is a proxy, since Playwright's own offline mode leaves open
// connections and shared workers alone.
import { once } from 'node:events';
import { createServer, request as send } from 'node:http';

/** With these headers, the proxy can tell where a line of a sync stream ends. */
const AS_PLAIN_LINES = { accept: 'application/x-ndjson', 'accept-encoding': 'identity' };

export class Network {
  #server = createServer((request, response) => this.#forward(request, response));
  /** The answers to sync requests that are under way. */
  #downloads = new Set();
  #isCut = false;
  #isStalled = false;

  /** Gives a network that lasts until test `t` ends. */
  static async start(t) {
    const network = new Network();
    await once(network.#server.listen(0, '127.0.0.1'), 'listening');
    t.after(() => network.#server.close().closeAllConnections());
    return network;
  }

  get url() {
    return `http://127.0.0.1:${this.#server.address().port}`;
  }

  cut() {
    this.#isCut = true;
    this.#server.closeAllConnections();
  }

  /** Sync streams stay open but bring nothing more, and a new one stops after its first line. All other requests pass. */
  stallDownloads() {
    this.#isCut = false;
    this.#isStalled = true;
    for (const download of this.#downloads) download.pause();
  }

  restore() {
    this.#isCut = false;
    this.#isStalled = false;
    for (const download of this.#downloads) download.resume();
  }

  #forward(request, response) {
    const { url, method, headers } = request;
    if (this.#isCut || !url.startsWith('http://127.0.0.1:')) return response.destroy();
    const isDownload = method === 'POST' && url.endsWith('/sync/stream');
    const asked = isDownload ? { ...headers, ...AS_PLAIN_LINES } : headers;
    const onward = send(url, { method, headers: asked, agent: false }, (answer) => {
      response.writeHead(answer.statusCode, answer.headers).flushHeaders();
      answer.on('end', () => response.end()).on('error', () => response.destroy());
      if (isDownload) this.#forwardDownload(answer, response);
      else answer.on('data', (chunk) => response.write(chunk));
    });
    onward.on('error', () => response.destroy());
    response.on('close', () => onward.destroy());
    request.pipe(onward);
  }

  /** The first line always passes, since the SDK resumes its uploads when that arrives. */
  #forwardDownload(answer, response) {
    this.#downloads.add(answer);
    answer.on('close', () => this.#downloads.delete(answer));
    let hasPassedLine = false;
    answer.on('data', (chunk) => {
      const lineEnd = hasPassedLine ? 0 : chunk.indexOf('\n') + 1;
      hasPassedLine ||= lineEnd > 0;
      if (!this.#isStalled || lineEnd === 0) return response.write(chunk);
      // How many lines share a chunk depends on the machine's speed, so the rest is put back.
      response.write(chunk.subarray(0, lineEnd));
      answer.pause().unshift(chunk.subarray(lineEnd));
    });
  }
}
