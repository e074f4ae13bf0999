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
  /** Only from tables with `trackPrevious`. Counters, objects and arrays need them in order to merge. */
  previous_values?: Record<string, unknown>;
  metadata?: string;
}

/** A transaction that sakia will never apply. */
export interface Refusal {
  /** Such as `UNAUTHORIZED` or `INVALID_DATA`. */
  code: string;
  message: string;
  /** The whole transaction, none of which was applied. */
  operations: Operation[];
  /** The one that was at fault, if sakia named one. */
  culprit: Operation | undefined;
}

export interface ConnectorOptions {
  /** Gets a fresh token from your back end. `null` means that nobody is signed in. */
  fetchCredentials(signal: AbortSignal): Promise<Credentials | null>;
  /**
   * Called before a refused transaction leaves the queue. The next sync undoes it on the device. If this throws, the
   * transaction stays queued and is reported again.
   */
  onRefused?(refusal: Refusal): void | Promise<void>;
  /** How long one request may take. By default 30 seconds. */
  timeoutMs?: number;
}

/** The part of an SDK's database that uploads use. */
export interface UploadQueue {
  getClientId(): Promise<string>;
  getCrudTransactions(): AsyncIterable<QueuedTransaction>;
}

interface QueuedTransaction {
  transactionId?: number;
  crud: QueuedChange[];
  /** Takes this transaction and all earlier ones off the queue. */
  complete(): Promise<void>;
}

interface QueuedChange {
  op: Operation['op'];
  table: string;
  id: string;
  opData?: Record<string, unknown>;
  previousValues?: Record<string, unknown>;
  metadata?: string;
}

interface FatalResult {
  status: 'fatal_error';
  requires_client_handling: boolean;
  message?: string;
  failed_operation: { error_code: string; message?: string; operation_index?: number };
}

type Result =
  | { status: 'success' | 'not_attempted' }
  | { status: 'retryable_error'; message?: string; retry_after_ms?: number }
  | FatalResult;

interface Reply {
  status: number;
  results?: Result[];
  message?: string;
}

/** The most that sakia takes in one request. */
const BATCH_TRANSACTIONS_MAX = 50;
/** So that a batch gets through a slow link within the timeout. A larger transaction travels alone. */
const BATCH_CHARACTERS_MAX = 200_000;

/**
 * Pass one to `db.connect()`. Whatever it throws appears as the status's `uploadError`, and the SDK tries again.
 * It keeps the last token, so make a new one for each sign-in.
 */
export class SakiaConnector {
  private readonly options: ConnectorOptions;
  private credentials: Credentials | null = null;
  private pausedUntilMs = 0;

  constructor(options: ConnectorOptions) {
    this.options = options;
  }

  async fetchCredentials(): Promise<Credentials | null> {
    this.credentials = await this.inTime('Fetching a token', (signal) => this.options.fetchCredentials(signal));
    return this.credentials;
  }

  /** Uploads the head of the queue. The SDK calls this until the queue is empty. */
  async uploadData(queue: UploadQueue): Promise<void> {
    const pauseMs = this.pausedUntilMs - Date.now();
    if (pauseMs > 0) await new Promise((resolve) => setTimeout(resolve, pauseMs));

    const batch = await nextBatch(queue);
    if (batch.length === 0) return;
    const body = JSON.stringify({ client_id: await queue.getClientId(), transactions: batch.map(encode) });
    const results = await this.send(body);

    const failedAt = batch.findIndex((_, index) => results[index]?.status !== 'success');
    const applied = failedAt < 0 ? batch : batch.slice(0, failedAt);
    await applied[applied.length - 1]?.complete();
    const failed = batch[failedAt];
    if (failed) await this.settle(failed, results[failedAt]);
  }

  private async settle(transaction: QueuedTransaction, result: Result | undefined): Promise<void> {
    if (result?.status === 'retryable_error') {
      this.pausedUntilMs = Date.now() + (result.retry_after_ms ?? 0);
      throw new Error(`The upload failed for now: ${result.message ?? 'no reason was given'}`);
    }
    if (result?.status !== 'fatal_error') throw new Error('The upload got no result');
    const refusal = refusalOf(transaction, result);
    if (result.requires_client_handling) throw new Error(`The upload needs the app's attention: ${refusal.message}`);
    await this.options.onRefused?.(refusal);
    await transaction.complete();
  }

  private async send(body: string): Promise<Result[]> {
    let reply = await this.post(body, this.credentials ?? (await this.fetchCredentials()));
    if (reply.status === 401) reply = await this.post(body, await this.fetchCredentials());
    if (reply.status === 200 && Array.isArray(reply.results)) return reply.results;
    throw new Error(`The upload failed with status ${reply.status}: ${reply.message ?? 'the reply is not from sakia'}`);
  }

  private async post(body: string, credentials: Credentials | null): Promise<Reply> {
    if (!credentials) throw new Error('The upload waits until someone signs in');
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

async function nextBatch(queue: UploadQueue): Promise<QueuedTransaction[]> {
  const batch: QueuedTransaction[] = [];
  let characters = 0;
  for await (const transaction of queue.getCrudTransactions()) {
    characters += JSON.stringify(encode(transaction)).length;
    if (batch.length > 0 && characters > BATCH_CHARACTERS_MAX) break;
    batch.push(transaction);
    if (batch.length === BATCH_TRANSACTIONS_MAX) break;
  }
  return batch;
}

function encode({ transactionId, crud }: QueuedTransaction): { transaction_id?: number; crud: Operation[] } {
  return {
    transaction_id: transactionId,
    crud: crud.map(({ op, table, id, opData, previousValues, metadata }) => ({
      op,
      table,
      id,
      op_data: opData,
      previous_values: previousValues,
      metadata
    }))
  };
}

function refusalOf(transaction: QueuedTransaction, { message, failed_operation: failure }: FatalResult): Refusal {
  const operations = encode(transaction).crud;
  return {
    code: failure.error_code,
    message: failure.message ?? message ?? failure.error_code,
    operations,
    culprit: operations[failure.operation_index ?? -1]
  };
}
