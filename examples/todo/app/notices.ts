// What the user is told when sakia refuses a change.
import type { Operation, Refusal } from '../../../connector/index.ts';
import type { Database, Notice } from './database.ts';
import { find, showItems } from './dom.ts';

const REASONS: Record<string, string> = {
  UNAUTHORIZED: 'You are not allowed to change that.',
  NOT_FOUND: 'It has been deleted.'
};

export async function noteRefusal(database: Database, { code, message, culprit, operations }: Refusal): Promise<void> {
  const operation = culprit ?? operations[0];
  if (!operation) return;
  const row = { ...operation.previous_values, ...operation.op_data };
  const listId = operation.table === 'lists' ? operation.id : String(row.list_id);
  const list = await database.sdk.getOptional<{ name: string }>('SELECT name FROM lists WHERE id = ?', [listId]);
  const change = describe(operation, list ? `“${list.name}”` : 'a list');
  const reason = REASONS[code] ?? 'It could not be saved.';
  await database.addNotice({ list_id: listId, text: `${change} was undone. ${reason}`, detail: message });
}

function describe({ op, table, op_data: changed = {}, previous_values: before = {} }: Operation, list: string): string {
  if (table === 'lists') return `Making ${list}`;
  if (table === 'members') {
    return op === 'DELETE' ? `Removing ${before.user_id} from ${list}` : `Sharing ${list} with ${changed.user_id}`;
  }
  if (op === 'PUT') return `Adding “${changed.title}” to ${list}`;
  if (op === 'DELETE') return `Deleting “${before.title}” from ${list}`;
  if ('title' in changed) return `Renaming “${before.title}” to “${changed.title}” in ${list}`;
  return `${changed.done ? 'Ticking' : 'Unticking'} “${before.title}” in ${list}`;
}

export function showNotices(database: Database, notices: Notice[]): void {
  showItems('#notices', notices, (item, notice) => {
    find(item, '.text').textContent = notice.text;
    find(item, '.detail').textContent = notice.detail;
    find(item, 'button').onclick = () => database.dismiss(notice);
  });
}
