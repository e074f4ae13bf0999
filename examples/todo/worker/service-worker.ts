// Keeps a copy of the page's files, so that it opens with no network. The data is in SQLite, and never passes here.
declare const self: ServiceWorkerGlobalScope;
/** vite.config.ts fills this in. */
declare const BUILD: { id: string; files: string[] };

/** A network that hangs must not keep the page from opening. */
const PAGE_TIMEOUT_MS = 3_000;
const urls = new Set(BUILD.files.map((file) => new URL(file, location.href).href));

async function keepFiles(): Promise<void> {
  await (await caches.open(BUILD.id)).addAll(BUILD.files);
  await self.skipWaiting();
}

async function takeOver(): Promise<void> {
  for (const id of await caches.keys()) if (id !== BUILD.id) await caches.delete(id);
  await self.clients.claim();
}

/** The network comes first, so that a reload brings a new version of the app. */
async function loadPage(request: Request): Promise<Response> {
  const fresh = await fetch(request, { signal: AbortSignal.timeout(PAGE_TIMEOUT_MS) }).catch(() => undefined);
  if (fresh && fresh.status < 500) return fresh;
  return (await caches.match('index.html')) ?? fresh ?? Response.error();
}

/** The copy comes first, since a file's name changes with its contents. */
async function loadFile(request: Request): Promise<Response> {
  return (await caches.match(request)) ?? fetch(request);
}

self.addEventListener('install', (event) => event.waitUntil(keepFiles()));
self.addEventListener('activate', (event) => event.waitUntil(takeOver()));
self.addEventListener('fetch', (event) => {
  if (event.request.mode === 'navigate') event.respondWith(loadPage(event.request));
  else if (urls.has(event.request.url)) event.respondWith(loadFile(event.request));
});
