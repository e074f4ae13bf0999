// What the user is told when a change is not saved. A notice stays until the user has dealt with it.
import type { Operation, Refusal } from '../../../connector/index.ts';
import type { Database } from './database.ts';
import { find, showItems } from './dom.ts';
import type { FieldKey } from './fields.ts';
import { type List, type Notice, type Todo, stepsOf } from './schema.ts';

/** What the user did, in words, with any text that they typed for it. */
type Change = Omit<Notice, 'id' | 'list_id'>;

export async function noteRefusal(database: Database, refusal: Refusal): Promise<void> {
  const [operation] = refusal.operations;
  // An offboarded user's device is about to be emptied, so no copy of the work may stay in a notice.
  if (!operation || refusal.code === 'OFFBOARDED') return;
  // No sync is applied while changes are queued, so the device still has the rows that this one was about.
  const row = { ...operation.op_data, ...operation.previous_values };
  const parent = operation.table === 'comments' ? await database.findTodo(row.todo_id) : null;
  const list_id = operation.table === 'lists' ? operation.id : String(parent?.list_id ?? row.list_id);
  const list = await database.findList(list_id);
  const change = describe(operation, list ? `“${list.name}”` : 'a list', parent);
  const text = `${change.text} was undone. ${reason(refusal, operation)}`;
  // A refusal is reported again if its upload is interrupted, so the id comes from the change itself.
  await database.addNotice({ ...change, id: JSON.stringify(refusal.operations), list_id, text });
}

/** Keeps a name that was being typed when a sync took its to-do or its list away. */
export function noteLostName(database: Database, row: Todo | List, typed: string): Promise<void> {
  const [list_id, name, field]: [string, string, FieldKey] =
    'title' in row ? [row.list_id, row.title, `title:${row.id}`] : [row.id, row.name, `name:${row.id}`];
  const text = `Renaming “${name}” to “${typed}” was not saved. It is no longer in your lists.`;
  return database.addNotice({ id: crypto.randomUUID(), list_id, text, typed, field });
}

function reason({ code, message }: Refusal, { table }: Operation): string {
  if (code === 'NOT_FOUND') return 'It has been deleted.';
  // A check's message is written for users, in the rules.
  if (code === 'INVALID_DATA') return message;
  if (code !== 'UNAUTHORIZED') return 'The server could not store it.';
  // The page offers only what a member may do, so a right can only be missing because it was taken away.
  return table === 'comments' ? 'The to-do is no longer in your lists.' : 'You are no longer a member of the list.';
}

function describe(operation: Operation, list: string, parent: Todo | null): Change {
  const { op, table, id, op_data: changed = {}, previous_values: before = {} } = operation;
  if (table === 'todos') return describeTodo(operation, list);
  if (table === 'members') {
    return {
      text: op === 'DELETE' ? `Removing ${before.user_id} from ${list}` : `Sharing ${list} with ${changed.user_id}`
    };
  }
  if (table === 'comments') {
    const typed = String(changed.text);
    const text = `Your comment “${typed}” on ${parent ? `“${parent.title}”` : 'a to-do'}`;
    return { text, typed, field: `new-comment:${changed.todo_id}` };
  }
  if (changed.deleted) return { text: `Deleting ${list}` };
  const typed = String(changed.name);
  if (op === 'PUT') return { text: `Making ${list}`, typed, field: 'new-list' };
  return { text: `Renaming the list “${before.name}” to “${typed}”`, typed, field: `name:${id}` };
}

function describeTodo(
  { op, id, op_data: changed = {}, previous_values: before = {} }: Operation,
  list: string
): Change {
  const todo = `“${before.title}”`;
  if (changed.deleted) return { text: `Deleting ${todo} from ${list}` };
  if ('title' in changed) {
    const typed = String(changed.title);
    if (op === 'PUT') return { text: `Adding “${typed}” to ${list}`, typed, field: `new-todo:${changed.list_id}` };
    return { text: `Renaming ${todo} to “${typed}” in ${list}`, typed, field: `title:${id}` };
  }
  if ('checklist' in changed) {
    const known = new Set(stepsOf(before.checklist).map((step) => step.id));
    const typed = stepsOf(changed.checklist).find((step) => !known.has(step.id))?.text;
    if (typed) return { text: `Adding the step “${typed}” to ${todo}`, typed, field: `new-step:${id}` };
    return { text: `Changing the checklist of ${todo} in ${list}` };
  }
  if ('list_id' in changed) return { text: `Moving ${todo} from ${list}` };
  return { text: `${changed.done ? 'Ticking' : 'Unticking'} ${todo} in ${list}` };
}

export function showNotices(database: Database, notices: Notice[], putBack: (notice: Notice) => void): void {
  showItems(find(document, '#notices'), notices, (item, notice) => {
    find(item, '.text').textContent = notice.text;
    find(item, '.dismiss').onclick = () => database.dismiss(notice);
    const button = find(item, '.put-back');
    button.hidden = !notice.typed;
    button.onclick = () => {
      putBack(notice);
      return database.dismiss(notice);
    };
  });
}
