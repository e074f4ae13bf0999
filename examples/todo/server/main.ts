// The back end: it serves the page and issues tokens. Downloads and uploads go straight to sakia.
import { readFileSync, readdirSync } from 'node:fs';
import { type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { extname, join, relative, sep } from 'node:path';
import { SignJWT, base64url } from 'jose';
import { PEOPLE } from '../app/people.ts';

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

const dist = join(import.meta.dirname, '../dist');
const files = new Map(
  readdirSync(dist, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .map((path) => [`/${relative(dist, path).replaceAll(sep, '/')}`, readFileSync(path)])
);

function sendJson(response: ServerResponse, status: number, body: object): void {
  response.writeHead(status, { 'content-type': 'application/json', 'cache-control': 'no-store' });
  response.end(JSON.stringify(body));
}

/** A real app takes the user from its own session here. This one believes whatever name it is given. */
async function issueToken(response: ServerResponse, user: string): Promise<void> {
  if (!PEOPLE.includes(user))
    return sendJson(response, 403, { error: `The user must be one of ${PEOPLE.join(', ')}.` });
  const token = await new SignJWT({ sub: user, aud: audience })
    .setProtectedHeader({ alg: 'HS256', kid })
    .setIssuedAt()
    .setExpirationTime('1h')
    .sign(key);
  sendJson(response, 200, { endpoint, token });
}

function sendFile(response: ServerResponse, path: string): void {
  const file = files.get(path);
  if (!file) return sendJson(response, 404, { error: 'There is no such page.' });
  response.writeHead(200, { 'content-type': CONTENT_TYPES[extname(path)] ?? 'text/plain' }).end(file);
}

const server = createServer(async (request, response) => {
  const url = URL.parse(request.url ?? '/', 'http://localhost');
  if (!url) return sendJson(response, 400, { error: 'The address is not valid.' });
  if (request.method === 'POST' && url.pathname === '/api/token') {
    return issueToken(response, url.searchParams.get('user') ?? '');
  }
  sendFile(response, url.pathname === '/' ? '/index.html' : url.pathname);
});

server.on('error', (error) => {
  console.error(`Cannot serve the app: ${error.message}. Set PORT to a free port.`);
  process.exit(1);
});
server.listen(Number(process.env.PORT ?? 3000), process.env.HOST ?? '127.0.0.1', () => {
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  console.log(`The to-do app is at ${url}/?user=ann\nOpen ${url}/?user=bob beside it.`);
});
