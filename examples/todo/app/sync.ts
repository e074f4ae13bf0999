// The connection to sakia: the switch that turns it on, and the status beside the switch.
import type { SyncOptions, SyncStatus } from '@powersync/web';
import { type Credentials, SakiaConnector } from '../../../connector/index.ts';
import { CatchUp } from './catch-up.ts';
import type { Database } from './database.ts';
import { find } from './dom.ts';
import { noteRefusal } from './notices.ts';

const TIMEOUT_MS = 10_000;
/** `CatchUp` needs checkpoint requests. */
const OPTIONS: SyncOptions = { checkpointMode: 'requests', retryDelayMs: 2_000 };

export function startSync(database: Database): void {
  const { sdk, user } = database;
  const connector = new SakiaConnector({
    fetchCredentials: (signal) => fetchCredentials(user, signal),
    onRefused: (refusal) => noteRefusal(database, refusal),
    timeoutMs: TIMEOUT_MS
  });
  // A user's tabs share one connection, so they share the switch too.
  const switchKey = `sync-${user}`;
  const toggle = find(document, '#sync', HTMLInputElement);
  const wantsSync = () => toggle.checked && navigator.onLine;
  const catchUp = new CatchUp(sdk, { onChange: showStatus, onStall: followSwitch });

  async function showStatus(): Promise<void> {
    const count = await database.countWaitingChanges();
    catchUp.follow(wantsSync() && sdk.currentStatus.connected && count === 0);
    const state = wantsSync() ? stateOf(sdk.currentStatus, count, catchUp.isDone) : 'Offline';
    const waiting = count > 0 && state !== 'Syncing' ? ` · ${count} ${count > 1 ? 'changes' : 'change'} waiting` : '';
    const status = find(document, '#status');
    status.dataset.state = state;
    status.textContent = state + waiting;
  }

  async function followSwitch(): Promise<void> {
    toggle.checked = localStorage.getItem(switchKey) !== 'off';
    await Promise.all([showStatus(), wantsSync() ? sdk.connect(connector, OPTIONS) : sdk.disconnect()]);
  }

  toggle.onchange = () => {
    localStorage.setItem(switchKey, toggle.checked ? 'on' : 'off');
    return followSwitch();
  };
  addEventListener('storage', ({ key }) => key === switchKey && followSwitch());
  addEventListener('online', followSwitch);
  addEventListener('offline', followSwitch);
  sdk.onChange({ onChange: showStatus }, { tables: ['ps_crud'] });
  sdk.registerListener({ statusChanged: showStatus });
  void followSwitch();
}

async function fetchCredentials(user: string, signal: AbortSignal): Promise<Credentials> {
  const response = await fetch(`api/token?${new URLSearchParams({ user })}`, { method: 'POST', signal });
  if (!response.ok) throw new Error(`The back end refused a token, with status ${response.status}`);
  return response.json();
}

function stateOf({ connected, downloadError, uploadError }: SyncStatus, waiting: number, isCaughtUp: boolean): string {
  if (!connected) return downloadError ? 'No connection' : 'Connecting';
  if (uploadError && waiting > 0) return uploadError.name === 'TimeoutError' ? 'Upload timed out' : 'Upload failed';
  return isCaughtUp ? 'Synced' : 'Syncing';
}
