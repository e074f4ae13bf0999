// Finds out whether the device has everything that the server has.
//
// An open connection and an empty upload queue do not prove that: other users' edits may still be on their way, or the
// download may have stalled. So the device asks for a checkpoint every few seconds, and watches for it to arrive.
import type { PowerSyncDatabase } from '@powersync/web';

const INTERVAL_MS = 5_000;
/** A checkpoint that takes longer than this shows that the device is behind. */
const LATE_MS = 2_000;
const STALLED_MS = 15_000;

interface Listener {
  onChange(): void;
  /** Nothing arrives over the connection, so a new one is worth a try. */
  onStall(): void;
}

export class CatchUp {
  isDone = false;
  private readonly sdk: PowerSyncDatabase;
  private readonly listener: Listener;
  private asking: AbortController | undefined;

  constructor(sdk: PowerSyncDatabase, listener: Listener) {
    this.sdk = sdk;
    this.listener = listener;
  }

  /** A checkpoint can arrive only while the device is connected and has nothing to upload. */
  follow(canArrive: boolean): void {
    if (canArrive === (this.asking !== undefined)) return;
    this.isDone = false;
    this.asking?.abort();
    this.asking = canArrive ? new AbortController() : undefined;
    if (this.asking) void this.ask(this.asking.signal);
  }

  private async ask(signal: AbortSignal): Promise<void> {
    const after = (ms: number, act: () => void) => setTimeout(() => signal.aborted || act(), ms);
    const late = after(LATE_MS, () => this.report(false));
    const stalled = after(STALLED_MS, () => this.sdk.currentStatus.downloading || this.listener.onStall());
    // A request that fails is made again. If the connection is at fault, the SDK's status says so.
    const request = await this.sdk.requestCheckpoint().catch(() => undefined);
    if (request) await this.sdk.waitForStatus(() => request.hasSynced, signal);
    clearTimeout(late);
    clearTimeout(stalled);
    if (!signal.aborted) this.report(request !== undefined);
    after(INTERVAL_MS, () => this.ask(signal));
  }

  private report(isDone: boolean): void {
    if (isDone === this.isDone) return;
    this.isDone = isDone;
    this.listener.onChange();
  }
}
