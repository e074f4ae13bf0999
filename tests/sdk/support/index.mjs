export { default as assert } from 'node:assert/strict';
export { ADMIN_TOKEN, AUDIENCE, SHARED_KEY, makeToken } from './tokens.mjs';
export { SIMPLE_RULES, STREAM_RULES, range, todosOf } from './fixtures.mjs';
export { assertSameRows } from './rows.mjs';
export { OldServer } from './old-server.mjs';
export { freePort } from './process.mjs';
export { ownServer, sharedServer } from './harness.mjs';
