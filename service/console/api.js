// The console's routes, and the admin token that opens them.

const TOKEN_KEY = 'sakia-admin-token';

/** Kept for the life of the tab, and never in a cookie, so no other site can send it for us. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY)
};

/** Thrown when the service does not accept the token. */
export class Refused extends Error {}

/**
 * @param {string} route
 * @param {string} [body] JSON, which makes the call a POST.
 */
async function call(route, body) {
  const headers = { authorization: `Bearer ${token.get()}`, 'content-type': 'application/json' };
  const request = { method: body ? 'POST' : 'GET', headers, body, signal: AbortSignal.timeout(60_000) };
  const response = await fetch(`console/api/${route}`, request).catch(() => {
    throw new Error('The service does not answer');
  });
  const { data, error } = await response.json().catch(() => ({}));
  if (data) return data;
  const message = error ? [error.description, error.details].filter(Boolean).join(': ') : `HTTP ${response.status}`;
  throw response.status === 401 ? new Refused(message) : new Error(message);
}

/**
 * @typedef {object} Health
 * @property {string} version
 * @property {string | null} source
 * @property {string} storage
 * @property {number} now_ms
 * @property {string | null} stall Why writes do not reach clients, if they do not.
 * @property {number} lag_seconds
 * @property {string | null} leader
 * @property {string | null} lsn
 * @property {string} checkpoint
 * @property {number | null} checkpoint_at_ms
 * @property {number | null} deployment
 * @property {number | null} next_deployment
 * @property {number} skipped
 * @property {{ collection: string, scanned: number, estimate: number | null }[]} scans
 * @property {Report} report
 * @property {{ connections: number, ops_sent: number }} process
 *
 * @typedef {object} Report
 * @property {string | null} error
 * @property {[string, number] | null} last_error
 * @property {string[]} warnings
 * @property {number} moved_at_ms
 * @property {number} documents
 *
 * @typedef {object} Deployment
 * @property {number} version
 * @property {string} state
 * @property {string} origin
 * @property {string} rules
 * @property {string | null} error
 * @property {number} requested_at_ms
 * @property {number | null} activated_at_ms
 *
 * @typedef {{ collection: string, id: string, reason: string }} Skipped
 * @typedef {{ view: string, key: string, rows: number, ops: number, bytes: number }} BucketSize
 * @typedef {{ sizes: { segments: number, lookups: number, ledger: number }, buckets: BucketSize[] }} Stored
 *
 * @typedef {{ name: string, streams: string[], priority: number, ops: number }} Bucket
 * @typedef {{ table: string, id: string, columns: [string, string][] }} Row Each column's value is JSON.
 * @typedef {{ buckets: Bucket[], warnings: string[], bucket: string | null, rows: Row[], has_more: boolean }} Holdings
 *
 * @typedef {{ bucket: string, is_held: boolean | null, conditions: string[], row: Row }} Placement
 * @typedef {{ name: string, placements: Placement[], lookups: string[], obstacles: string[] }} Verdict
 * @typedef {{ document: string, streams: Verdict[] }} Explanation
 */

/** @returns {Promise<Health>} */
export const health = () => call('health');
/** @returns {Promise<Deployment[]>} */
export const deployments = () => call('deployments');
/** @returns {Promise<Skipped[]>} */
export const skipped = () => call('skipped');
/** @returns {Promise<Stored>} */
export const stored = () => call('stored');
/** @returns {Promise<Holdings>} */
export const holdings = (/** @type {string} */ body) => call('holdings', body);
/** @returns {Promise<Explanation>} */
export const explain = (/** @type {string} */ body) => call('explain', body);
