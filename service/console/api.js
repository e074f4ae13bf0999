// The console's routes, and the admin token that opens them.

const TOKEN_KEY = 'sakia-admin-token';

/** Kept for the life of the tab, and never in a cookie, so no other site can send it for us. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  /** It may have been copied with its header's scheme, or with the quotes around it in the config. */
  set(/** @type {string} */ pasted) {
    const bare = pasted.trim().replace(/^(Bearer|Token) +/i, '');
    sessionStorage.setItem(TOKEN_KEY, bare.replace(/^(["'])(.*)\1$/, '$2'));
  },
  forget: () => sessionStorage.removeItem(TOKEN_KEY)
};

/** Thrown when the service does not accept the token. */
export class Refused extends Error {}

/** Thrown when no answer of the service arrives, so asking again may help. */
export class Unreachable extends Error {}

/** So that a service which hangs is noticed at once. */
const HEALTH_TIMEOUT_MS = 4000;

/**
 * @param {string} route
 * @param {{ question?: object, timeoutMs?: number }} options A question makes the call a POST.
 */
async function call(route, { question, timeoutMs = 60_000 } = {}) {
  if (/[^ -~]/.test(token.get() ?? '')) throw new Refused('The token has a character that is not plain ASCII.');
  const request = {
    method: question ? 'POST' : 'GET',
    headers: { authorization: `Bearer ${token.get()}`, 'content-type': 'application/json' },
    body: question && JSON.stringify(question),
    signal: AbortSignal.timeout(timeoutMs)
  };
  const response = await fetch(`console/api/${route}`, request).catch(() => {
    throw new Unreachable('The service does not answer');
  });
  const { data, error } = await response.json().catch(() => ({}));
  if (data) return data;
  const message = error ? [error.description, error.details].filter(Boolean).join(': ') : `HTTP ${response.status}`;
  if (response.status === 401) throw new Refused(message);
  throw error ? new Error(message) : new Unreachable(message);
}

/**
 * @typedef {object} Health
 * @property {string} version
 * @property {string | null} source
 * @property {string} storage
 * @property {string | null} read_replica That of this process.
 * @property {{ cause: string, description: string, age_seconds: number } | null} replica_bypass
 * @property {number} now_ms
 * @property {string | null} stall Why writes do not reach clients, if they do not.
 * @property {{ cause: string, description: string, age_seconds: number } | null} hold
 * @property {number} lag_seconds
 * @property {number} window_lag_seconds
 * @property {string | null} leader
 * @property {string | null} lsn
 * @property {string} checkpoint
 * @property {number | null} checkpoint_at_ms
 * @property {number | null} deployment
 * @property {{ version: number, state: string } | null} next_deployment
 * @property {number} skipped
 * @property {{ verdict: string, is_sound: boolean, at_ms: number } | null} verification The last one that finished.
 * @property {{ collection: string, scanned: number, estimate: number }[]} scans
 * @property {{ message: string, at_ms: number } | null} last_failure
 * @property {string[]} warnings
 * @property {number} documents Replicated by the present leader.
 * @property {{ connections: number, ops_sent: number }} process
 *
 * @typedef {{ version: string | null, devices: number, connected: number, seen_at_ms: number }} AppVersion
 *
 * @typedef {object} Device
 * @property {string} user
 * @property {string | null} client_id
 * @property {string | null} sdk
 * @property {Record<string, string>} app_metadata
 * @property {boolean} includes_defaults
 * @property {string[]} subscriptions The first few, each a name and then its parameters.
 * @property {number} subscription_count
 * @property {DeviceForm} form What to ask about this device.
 * @property {boolean} is_form_whole It is false if the subscriptions were too large to store.
 * @property {boolean} is_connected
 * @property {string | null} process
 * @property {number} connected_at_ms
 * @property {number} seen_at_ms
 * @property {number | null} behind_ms `null` until it has completed a checkpoint.
 * @property {string | null} pending_write_checkpoint
 * @property {{ message: string, at_ms: number } | null} last_error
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
 * @typedef {{ rule: string, count: number, last_at_ms: number, last_message: string }} RuleRefusals
 * @typedef {{ at: string, user: string, summary: string, message: string }} KeptWork
 * @typedef {{ collection: string, id: string, reason: string }} Skipped
 * @typedef {{ collection: string, id: string | null }} DocumentName
 * @typedef {{ example: DocumentName | null, parameters: string | null, conditions: string[] }} BucketOwner
 * @typedef {{ view: string, key: string, rows: number, ops: number, bytes: number, owner: BucketOwner }} BucketSize
 * @typedef {{ sizes: { segments: number, lookups: number, ledger: number }, buckets: BucketSize[] }} Stored
 *
 * @typedef {{ user: string, claims: string, parameters: string, subscriptions: string, include_defaults: boolean }} DeviceForm
 * @typedef {{ name: string, streams: string[], priority: number, ops: number }} Bucket
 * @typedef {{ table: string, id: string, columns: [string, string][] }} Row Each column's value is JSON.
 *
 * @typedef {object} Holdings
 * @property {Bucket[]} buckets The first few, and the open one.
 * @property {number} bucket_count
 * @property {string | null} bucket The one whose rows are given.
 * @property {Row[]} rows
 * @property {boolean} has_more
 * @property {string[]} warnings
 *
 * @typedef {object} Placement
 * @property {string} bucket
 * @property {number} alike How many more rows and buckets it stands for.
 * @property {boolean | null} is_granted
 * @property {string[]} reasons
 * @property {string[]} conditions
 * @property {Row} row
 *
 * @typedef {object} StreamTrace
 * @property {string} name
 * @property {boolean | null} is_sent
 * @property {Placement[]} placements One for each way in. Those that are granted come first.
 * @property {number} placement_count
 * @property {string[]} obstacles
 * @property {string[]} lookups
 *
 * @typedef {object} Trace
 * @property {boolean | null} is_sent `null` if no device was named.
 * @property {string} summary
 * @property {string[]} notes
 * @property {StreamTrace[]} streams
 * @property {string} document
 */

/** @returns {Promise<Health>} */
export const health = () => call('health', { timeoutMs: HEALTH_TIMEOUT_MS });
/** @returns {Promise<Deployment[]>} */
export const deployments = () => call('deployments');
/** @returns {Promise<{ report: { hours: number, rules: RuleRefusals[], latest: KeptWork[], error: string | null } | null }>} */
export const refusals = () => call('refusals');
/** @returns {Promise<Skipped[]>} */
export const skipped = () => call('skipped');
/** @returns {Promise<Stored>} */
export const stored = () => call('stored');

/**
 * @param {{ user: string }} question
 * @returns {Promise<{ now_ms: number, total: number, connected: number, app_versions: AppVersion[], devices: Device[] }>}
 */
export const devices = (question) => call('devices', { question });

/**
 * @param {{ device: DeviceForm, bucket: string | null, search: string }} question
 * @returns {Promise<Holdings>}
 */
export const holdings = (question) => call('holdings', { question });

/**
 * @param {{ device: DeviceForm, collection: string, id: string }} question
 * @returns {Promise<Trace>}
 */
export const trace = (question) => call('trace', { question });
