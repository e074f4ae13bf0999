// Connects a PowerSync JavaScript SDK (web, React Native, Node, Capacitor) to sakia, for downloads and uploads.
// It imports nothing, so this one file can be copied into an app.

export interface Credentials {
  /** Where sakia is, such as `https://sync.example.com`. */
  endpoint: string;
  token: string;
}

/** One changed row, as it is sent. */
export interface Operation {
  op: 'PUT' | 'PATCH' | 'DELETE';
  table: string;
  id: string;
  op_data?: Record<string, unknown>;
  /** From tables with `trackPrevious`, and from saved rows. Counters, objects and arrays need them in order to merge. */
  previous_values?: Record<string, unknown>;
  metadata?: string;
}

/** Work that sakia will never apply. */
export interface Refusal {
  /** Such as `UNAUTHORIZED`, `INVALID_DATA` or `NOT_FOUND`. After `OFFBOARDED`, sakia empties the device. */
  code: string;
  message: string;
  /** All that was not applied: the whole transaction, or with `NOT_FOUND` the edit of one missing row. */
  operations: Operation[];
  /** The one that was at fault, if sakia named one. */
  culprit: Operation | undefined;
  /** Set if the server does not keep the work. It is then among the device's `keptRefusals`. */
  keptAs?: string;
}

export interface ConnectorOptions {
  /** Gets a fresh token from your back end. `null` means that nobody is signed in. */
  fetchCredentials(signal: AbortSignal): Promise<Credentials | null>;
  /**
   * Called before refused work leaves the queue. The next sync undoes it on the device. If this throws, the
   * transaction stays queued and is reported again.
   */
  onRefused?(refusal: Refusal): void | Promise<void>;
  /** How long one request may take. By default 30 seconds. */
  timeoutMs?: number;
}

interface Sql {
  execute(sql: string, parameters?: unknown[]): Promise<unknown>;
  getAll<Row>(sql: string, parameters?: unknown[]): Promise<Row[]>;
}

/** The part of an SDK's database that the connector uses. */
export interface UploadQueue extends Sql {
  getClientId(): Promise<string>;
  getCrudTransactions(): AsyncIterable<QueuedTransaction>;
  writeTransaction<T>(work: (transaction: Sql) => Promise<T>): Promise<T>;
}

interface QueuedTransaction {
  transactionId?: number;
  crud: QueuedChange[];
  /** Takes this transaction and all earlier ones off the queue. */
  complete(): Promise<void>;
}

interface QueuedChange {
  /** Its `id` in the table `ps_crud`. */
  clientId: number;
  op: Operation['op'];
  table: string;
  id: string;
  opData?: Record<string, unknown>;
  previousValues?: Record<string, unknown>;
  metadata?: string;
}

/** A queued transaction, ready to be sent. */
interface Pending {
  queued: QueuedTransaction;
  crud: Operation[];
  characters: number;
}

interface Failure {
  error_code: string;
  message?: string;
  operation_index?: number;
}

type Result =
  | { status: 'success'; dropped?: Failure[]; kept?: boolean }
  | { status: 'not_attempted' }
  | { status: 'retryable_error'; message?: string; retry_after_ms?: number }
  | {
      status: 'fatal_error';
      requires_client_handling: boolean;
      message?: string;
      failed_operation: Failure;
      kept?: boolean;
    };

/** What a request says of its device. */
interface Sender {
  client_id: string;
  /** Absent until the app has called `signIn`. */
  user_id: string | undefined;
  synced_at: string;
}

interface Reply {
  status: number;
  results?: Result[];
  message?: string;
}

/** The most that sakia takes in one request. */
const BATCH_TRANSACTIONS_MAX = 50;
/** So that a batch gets through a slow link within the timeout. A larger transaction travels alone. */
const BATCH_CHARACTERS_MAX = 200_000;
/** sakia takes no transaction of more bytes, and a proxy may cut one off with no answer, so it is not sent. */
const TRANSACTION_CHARACTERS_MAX = 8 * 1024 * 1024;

const TOO_LARGE: Result = {
  status: 'fatal_error',
  requires_client_handling: false,
  failed_operation: {
    error_code: 'INVALID_DATA',
    message: 'The transaction is too large for sakia, or for a proxy before it. Write less in one transaction'
  },
  kept: false
};

// The connector's state is in the SDK's own tables, so it is backed up and cleared together with the queue.
const USER = "(SELECT value FROM ps_kv WHERE key = 'sakia_user')";
/** An entry of the queue gets an `author` only when another user signs in. Until then it is the present user's. */
const IS_ANOTHER_USERS = `data ->> 'author' != ${USER}`;
const IS_OWN_REFUSAL = `key GLOB 'sakia_kept:*' AND ifnull(value ->> 'author' = ${USER}, true)`;

/**
 * Gives the statements that create the triggers which are missing.
 *
 * `INSERT OR REPLACE` queues a PUT with no NULLs and no previous values, and by the time of the upload the device no
 * longer knows what the row held. So a trigger on each table notes the row before and after, and one on the queue adds
 * that to the entry. Under `INSERT OR IGNORE` only the first of the two notes is written, which says that nothing changed.
 */
const MISSING_TRIGGERS = `
SELECT statement FROM (
  SELECT 'sakia_' || name AS name, format('
    CREATE TRIGGER "sakia_%w" BEFORE INSERT ON "%w" WHEN NOT powersync_in_sync_operation() BEGIN
      DELETE FROM ps_kv WHERE key = ''sakia_saved'';
      INSERT INTO ps_kv SELECT ''sakia_saved'', json_array(id, NEW.data, NEW.data) FROM "%w" WHERE id = NEW.id;
      INSERT OR REPLACE INTO ps_kv SELECT ''sakia_saved'', json_array(id, data, NEW.data) FROM "%w" WHERE id = NEW.id;
    END', name, name, name, name) AS statement
  FROM sqlite_master WHERE type = 'table' AND name GLOB 'ps_data__*'
  UNION ALL SELECT 'sakia_queue', '
    CREATE TRIGGER sakia_queue AFTER INSERT ON ps_crud WHEN (SELECT 1 FROM ps_kv WHERE key = ''sakia_saved'') BEGIN
      UPDATE ps_crud SET data = (
        SELECT json_set(NEW.data,
          ''$.old'', json_group_object(key, json(was -> fullkey)),
          ''$.data'', json_group_object(key, json(now -> fullkey)) FILTER (WHERE coalesce(atom, was ->> fullkey) NOTNULL))
        FROM (SELECT value ->> 1 AS was, value ->> 2 AS now FROM ps_kv WHERE key = ''sakia_saved''), json_each(now)
      ) WHERE id = NEW.id AND data ->> ''op'' = ''PUT''
        AND data ->> ''id'' = (SELECT value ->> 0 FROM ps_kv WHERE key = ''sakia_saved'');
      DELETE FROM ps_kv WHERE key = ''sakia_saved'';
    END'
) WHERE name NOT IN (SELECT name FROM sqlite_master)`;

/**
 * Records whose writes follow. Call it before the user writes anything: at each sign-in, and when the app starts.
 * `user` is the `sub` of that user's tokens.
 *
 * Gives true if writes of another user are still queued. Nothing behind them is uploaded, and nothing is downloaded,
 * until that user signs in again or the app calls `adoptWrites` or `discardWrites`.
 */
export async function signIn(db: UploadQueue, user: string): Promise<boolean> {
  if (typeof user !== 'string' || !user) throw new TypeError("signIn needs the user's id: the `sub` of their tokens");
  return db.writeTransaction(async (transaction) => {
    await createTriggers(transaction);
    await transaction.execute(
      `UPDATE ps_crud SET data = json_set(data, '$.author', ${USER}) WHERE ${USER} != ? AND data ->> 'author' IS NULL`,
      [user]
    );
    await transaction.execute("REPLACE INTO ps_kv VALUES ('sakia_user', ?)", [user]);
    return (await transaction.getAll(`SELECT 1 FROM ps_crud WHERE ${IS_ANOTHER_USERS} LIMIT 1`)).length > 0;
  });
}

/** Makes the queued writes of other users those of the one who is signed in, as when a guest gets an account. */
export async function adoptWrites(db: UploadQueue): Promise<void> {
  await db.execute(`UPDATE ps_crud SET data = json_remove(data, '$.author') WHERE ${IS_ANOTHER_USERS}`);
}

/** Deletes the queued writes of other users for good. The next sync undoes them on the device. */
export async function discardWrites(db: UploadQueue): Promise<void> {
  await db.execute(`DELETE FROM ps_crud WHERE ${IS_ANOTHER_USERS}`);
}

/** The refused work of the signed-in user that the server does not keep, oldest first. */
export async function keptRefusals(db: UploadQueue): Promise<Refusal[]> {
  const rows = await db.getAll<{ refusal: string }>(
    `SELECT value ->> 'refusal' AS refusal FROM ps_kv WHERE ${IS_OWN_REFUSAL} ORDER BY rowid`
  );
  return rows.map(({ refusal }) => JSON.parse(refusal) as Refusal);
}

/** Deletes one of the `keptRefusals`. */
export async function forgetRefusal(db: UploadQueue, { keptAs }: Refusal): Promise<void> {
  await db.execute("DELETE FROM ps_kv WHERE key = 'sakia_kept:' || ?", [keptAs ?? null]);
}

/** Pass one to `db.connect()`. Whatever it throws appears as the status's `uploadError`, and the SDK tries again. */
export class SakiaConnector {
  private readonly options: ConnectorOptions;
  /** What the latest fetch gives, so that asking for a new token drops the old one at once. */
  private latest: Promise<Credentials | null> | undefined;
  private pausedUntilMs = 0;

  constructor(options: ConnectorOptions) {
    this.options = options;
  }

  fetchCredentials(): Promise<Credentials | null> {
    const fetching = this.inTime('Fetching a token', (signal) => this.options.fetchCredentials(signal));
    this.latest = fetching.catch(() => null);
    return fetching;
  }

  /** Uploads the head of the queue. The SDK calls this until the queue is empty. */
  async uploadData(db: UploadQueue): Promise<void> {
    const pauseMs = this.pausedUntilMs - Date.now();
    if (pauseMs > 0) await new Promise((resolve) => setTimeout(resolve, pauseMs));
    // A newer version of the app may have added tables since the user signed in.
    await createTriggers(db);

    const head = await nextBatch(db);
    if (head.length === 0) return;
    const { sender, batch } = await ownPart(db, head);
    const results = await this.send(sender, batch);

    let settled: Pending | undefined;
    try {
      for (const [index, pending] of batch.entries()) {
        const result = results[index];
        if (settled && (!result || result.status === 'not_attempted')) break;
        await this.settle(db, sender, pending, result);
        settled = pending;
      }
    } finally {
      await settled?.queued.complete();
    }
  }

  /** Reports what was not applied. It throws unless the transaction may leave the queue. */
  private async settle(db: UploadQueue, sender: Sender, pending: Pending, result: Result | undefined): Promise<void> {
    if (result?.status === 'retryable_error') {
      this.pausedUntilMs = Date.now() + (result.retry_after_ms ?? 0);
      throw new Error(`The upload failed for now: ${result.message ?? 'no reason was given'}`);
    }
    if (result?.status !== 'success' && result?.status !== 'fatal_error') throw new Error('The upload got no result');
    const isWhole = result.status === 'fatal_error';
    for (const failure of isWhole ? [{ message: result.message, ...result.failed_operation }] : (result.dropped ?? [])) {
      const { error_code: code, message = code, operation_index: index = -1 } = failure;
      if (isWhole && result.requires_client_handling) throw new Error(`The upload needs the app's attention: ${message}`);
      const operations = isWhole ? pending.crud : pending.crud.slice(index, index + 1);
      const refusal: Refusal = { code, message, operations, culprit: pending.crud[index] };
      if (code === 'OFFBOARDED') await db.execute(`DELETE FROM ps_kv WHERE ${IS_OWN_REFUSAL}`);
      if (result.kept === false) {
        refusal.keptAs = String(pending.queued.crud[Math.max(index, 0)]?.clientId);
        const kept = JSON.stringify({ author: sender.user_id, refusal });
        await db.execute("REPLACE INTO ps_kv VALUES ('sakia_kept:' || ?, ?)", [refusal.keptAs, kept]);
      }
      await this.options.onRefused?.(refusal);
    }
  }

  /** Gives the results of the first transactions, or of all. */
  private async send(sender: Sender, batch: Pending[]): Promise<Result[]> {
    if (batch.some(({ characters }) => characters > TRANSACTION_CHARACTERS_MAX)) return [TOO_LARGE];
    const transactions = batch.map(({ queued, crud }) => ({ transaction_id: queued.transactionId, crud }));
    const reply = await this.postAs(sender.user_id, JSON.stringify({ ...sender, transactions }));
    if (reply.status === 413) return batch.length > 1 ? this.send(sender, batch.slice(0, batch.length / 2)) : [TOO_LARGE];
    if (reply.status === 200 && Array.isArray(reply.results)) return reply.results;
    throw new Error(`The upload failed with status ${reply.status}: ${reply.message ?? 'the reply is not from sakia'}`);
  }

  private async postAs(user: string | undefined, body: string): Promise<Reply> {
    const latest = await this.latest;
    const cached = latest && isFor(user, latest) ? latest : undefined;
    const reply = await this.post(body, cached ?? (await this.freshCredentials(user)));
    if (reply.status === 401) return this.post(body, await this.freshCredentials(user));
    // The user may have been given a right since the cached token was issued. Under other claims, sakia judges again.
    if (cached && Array.isArray(reply.results) && reply.results.some(mayPassWithOtherClaims)) {
      const fresh = await this.freshCredentials(user);
      if (JSON.stringify(claimsOf(fresh)) !== JSON.stringify(claimsOf(cached))) return this.post(body, fresh);
    }
    return reply;
  }

  private async freshCredentials(user: string | undefined): Promise<Credentials> {
    const credentials = await this.fetchCredentials();
    if (!credentials) throw new Error('The upload waits until someone signs in');
    if (isFor(user, credentials)) return credentials;
    throw new Error("The upload waits for a token of its author: the `sub` is not the user that `signIn` was given");
  }

  private async post(body: string, credentials: Credentials): Promise<Reply> {
    const url = `${credentials.endpoint.replace(/\/+$/, '')}/api/data`;
    const headers = { authorization: `Bearer ${credentials.token}`, 'content-type': 'application/json' };
    return this.inTime('The upload', async (signal) => {
      const response = await fetch(url, { method: 'POST', headers, body, signal });
      // A proxy may answer with a page of its own.
      const json: unknown = await response.json().catch(() => ({}));
      return { ...(json as object), status: response.status };
    });
  }

  /** Gives up even on work that ignores the signal. React Native has no `AbortSignal.timeout`. */
  private inTime<T>(name: string, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const timeoutMs = this.options.timeoutMs ?? 30_000;
    const controller = new AbortController();
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        const error = new Error(`${name} timed out after ${timeoutMs / 1000} s`);
        reject(Object.assign(error, { name: 'TimeoutError' }));
        controller.abort();
      }, timeoutMs);
      work(controller.signal)
        .then(resolve, reject)
        .finally(() => clearTimeout(timer));
    });
  }
}

/** An offboarded user may get no fresh token, and waiting for one would keep her device from being emptied. */
function mayPassWithOtherClaims(result: Result): boolean {
  return result.status === 'fatal_error' && result.failed_operation.error_code !== 'OFFBOARDED';
}

async function createTriggers(db: Sql): Promise<void> {
  for (const { statement } of await db.getAll<{ statement: string }>(MISSING_TRIGGERS)) await db.execute(statement);
}

async function nextBatch(db: UploadQueue): Promise<Pending[]> {
  const batch: Pending[] = [];
  let total = 0;
  for await (const queued of db.getCrudTransactions()) {
    const crud: Operation[] = [];
    for (const change of queued.crud) crud.push(await encode(db, change));
    const characters = JSON.stringify(crud).length;
    total += characters;
    if (batch.length > 0 && total > BATCH_CHARACTERS_MAX) break;
    batch.push({ queued, crud, characters });
    if (batch.length === BATCH_TRANSACTIONS_MAX) break;
  }
  return batch;
}

/**
 * The transactions before the first one of another user. One query reads all that a sign-in meanwhile would change,
 * and gives none if the queue has been cleared since it was read.
 */
async function ownPart(db: UploadQueue, head: Pending[]): Promise<{ sender: Sender; batch: Pending[] }> {
  const idOf = (pending: Pending | undefined) => pending?.queued.crud[0]?.clientId ?? 0;
  const [state] = await db.getAll<{ user: string | null; synced_at: string | null; own_until: number | null }>(
    `SELECT ${USER} AS user,
       (SELECT CAST(last_synced_at AS TEXT) FROM ps_sync_state WHERE priority = 2147483647) AS synced_at,
       CASE WHEN EXISTS (SELECT 1 FROM ps_crud WHERE id = ?)
         THEN (SELECT min(id) FROM ps_crud WHERE id <= ? AND ${IS_ANOTHER_USERS}) ELSE 0 END AS own_until`,
    [idOf(head[0]), idOf(head[head.length - 1])]
  );
  const batch = head.filter((pending) => idOf(pending) < (state?.own_until ?? Infinity));
  if (batch.length === 0) {
    const message = "Another user's writes are queued. They wait for that user, `adoptWrites` or `discardWrites`";
    throw Object.assign(new Error(message), { name: 'OtherUserError' });
  }
  const client_id = await db.getClientId();
  return { sender: { client_id, user_id: state?.user ?? undefined, synced_at: state?.synced_at ?? '' }, batch };
}

async function encode(db: Sql, change: QueuedChange): Promise<Operation> {
  const { op, table, id, opData, previousValues, metadata } = change;
  const op_data = await withExactIntegers(db, change, '$.data', opData);
  const previous_values = await withExactIntegers(db, change, '$.old', previousValues);
  return { op, table, id, op_data, previous_values, metadata };
}

/** The SDK has rounded whole numbers past 2^53. Their digits are still in the queue's table, and go as strings. */
async function withExactIntegers(
  db: Sql,
  { clientId }: QueuedChange,
  path: string,
  values: Record<string, unknown> | undefined
): Promise<Record<string, unknown> | undefined> {
  const isLarge = (value: unknown) => typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  if (!values || !Object.values(values).some(isLarge)) return values;
  const integers = await db.getAll<{ key: string; digits: string }>(
    `SELECT key, CAST(value AS TEXT) AS digits FROM ps_crud, json_each(data, ?)
     WHERE ps_crud.id = ? AND type = 'integer' AND value NOT BETWEEN -9007199254740991 AND 9007199254740991`,
    [path, clientId]
  );
  return { ...values, ...Object.fromEntries(integers.map(({ key, digits }) => [key, digits])) };
}

/** Where the token cannot be read here, sakia still compares it with `user_id`. */
function isFor(user: string | undefined, credentials: Credentials): boolean {
  const { sub } = claimsOf(credentials);
  return user === undefined || typeof sub !== 'string' || sub === user;
}

/** The token's claims, without those that differ each time it is issued. */
function claimsOf({ token }: Credentials): Record<string, unknown> {
  try {
    const bytes = atob((token.split('.')[1] ?? '').replace(/-/g, '+').replace(/_/g, '/'));
    const escaped = bytes.replace(/[^]/g, (byte) => `%${byte.charCodeAt(0).toString(16).padStart(2, '0')}`);
    const claims = JSON.parse(decodeURIComponent(escaped)) as object;
    return { ...claims, iat: undefined, exp: undefined, nbf: undefined, jti: undefined };
  } catch {
    return {};
  }
}
