// The back end: it serves the page, issues tokens and takes uploads. Downloads never pass through it.
import { readFileSync, readdirSync } from 'node:fs';
import { type IncomingMessage, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { extname, join, relative, sep } from 'node:path';
import { SignJWT, base64url, jwtVerify } from 'jose';
import { MongoClient } from 'mongodb';
import { Refusal, applyUpload, isName } from './uploads.ts';

const BODY_BYTES_MAX = 1 << 20;
const CONTENT_TYPES: Record<string, string> = {
  '.html': 'text/html; charset=utf-8',
  '.css': 'text/css',
  '.js': 'text/javascript',
  '.wasm': 'application/wasm'
};

function setting(name: string): string {
  const value = process.env[name];
  if (value) return value;
  console.error(`${name} is not set. Start the app with ./run, or see README.md for its settings.`);
  process.exit(1);
}

const endpoint = setting('SAKIA_URL');
const audience = setting('JWT_AUDIENCE');
const kid = setting('JWT_KEY_ID');
const key = base64url.decode(setting('JWT_KEY'));
const db = new MongoClient(setting('MONGO_URL')).db();
await db.collection('members').createIndex({ list_id: 1, user_id: 1 });

const dist = join(import.meta.dirname, '../dist');
const files = new Map(
  readdirSync(dist, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .map((path) => [`/${relative(dist, path).replaceAll(sep, '/')}`, readFileSync(path)])
);

/** A real app checks its own session here. This one believes whatever name it is given. */
async function issueToken(request: IncomingMessage): Promise<object> {
  const { user } = await readJson(request);
  if (!isName(user)) throw new Refusal(400, 'A user name has 1 to 30 lower-case letters, digits or dashes.');
  const token = await new SignJWT({ sub: user, aud: audience })
    .setProtectedHeader({ alg: 'HS256', kid })
    .setIssuedAt()
    .setExpirationTime('1h')
    .sign(key);
  return { endpoint, token };
}

async function upload(request: IncomingMessage): Promise<object> {
  const token = request.headers.authorization?.replace(/^Bearer /, '') ?? '';
  const verified = await jwtVerify(token, key, { audience, algorithms: ['HS256'] }).catch(() => undefined);
  if (!verified?.payload.sub) throw new Refusal(401, 'The token is missing, expired or not ours.');
  await applyUpload(db, verified.payload.sub, (await readJson(request)).changes);
  return {};
}

async function readJson(request: IncomingMessage): Promise<Record<string, unknown>> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of request as AsyncIterable<Buffer>) {
    if ((bytes += chunk.length) <= BODY_BYTES_MAX) chunks.push(chunk);
  }
  if (bytes > BODY_BYTES_MAX) throw new Refusal(413, 'The request is larger than 1 MiB.');
  try {
    return { ...JSON.parse(Buffer.concat(chunks).toString()) };
  } catch {
    throw new Refusal(400, 'The request is not JSON.');
  }
}

const routes = new Map([
  ['POST /api/token', issueToken],
  ['POST /api/upload', upload]
]);

const server = createServer(async (request, response) => {
  const send = (status: number, body: object) =>
    response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
  const path = (request.url ?? '/').replace(/\?.*/, '').replace(/^\/$/, '/index.html');
  const [file, route] = [files.get(path), routes.get(`${request.method} ${path}`)];
  try {
    if (file) response.writeHead(200, { 'content-type': CONTENT_TYPES[extname(path)] ?? 'text/plain' }).end(file);
    else if (route) send(200, await route(request));
    else send(404, { error: 'There is no such page.' });
  } catch (error) {
    if (error instanceof Refusal) return send(error.status, { error: error.message });
    console.error(error);
    send(500, { error: 'The back end failed. The device will try again.' });
  }
});

server.on('error', (error) => {
  console.error(`Cannot serve the app: ${error.message}. Set PORT to a free port.`);
  process.exit(1);
});
server.listen(Number(process.env.PORT ?? 3000), process.env.HOST ?? '127.0.0.1', () => {
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  console.log(`The to-do app is at ${url}/?user=ann\nOpen ${url}/?user=bob beside it.`);
});
