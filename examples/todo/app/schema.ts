// The tables of the local SQLite database, and their rows.
import { Schema, Table, column } from '@powersync/web';
import type { FieldKey } from './fields.ts';

export interface List {
  id: string;
  name: string;
}

export interface Member {
  list_id: string;
  user_id: string;
  role: 'creator' | 'member';
}

export interface Todo {
  id: string;
  list_id: string;
  title: string;
  done: 0 | 1;
  /** JSON, which `stepsOf` reads. */
  checklist: string | null;
  created_by: string;
  /** sakia stamps these two, so they are null until a new to-do has synced. */
  updated_by: string | null;
  updated_at: string | null;
}

/** One line of a checklist. sakia matches steps by their `id` when it merges two users' edits. */
export interface Step {
  id: string;
  text: string;
  done: boolean;
}

/** A comment, or a line of a list's activity. */
export interface Entry {
  id: string;
  text: string;
  created_by: string;
  created_at: string;
}

/** Tells the user of a change that was not saved. */
export interface Notice {
  id: string;
  list_id: string;
  text: string;
  /** What the user had typed, if anything, and where. */
  typed?: string | null;
  field?: FieldKey | null;
}

/** The rules let a member store any JSON as a checklist, so whatever is no step is left out. */
export function stepsOf(checklist: unknown): Step[] {
  const steps: unknown = JSON.parse(String(checklist ?? '[]'));
  return Array.isArray(steps)
    ? steps.filter((step) => typeof step?.id === 'string' && typeof step.text === 'string')
    : [];
}

const { text, integer } = column;
// Previous values let sakia merge checklists, and let a notice name the row that a refused change was about.
const synced = { trackPrevious: true, ignoreEmptyUpdates: true };
const created = { created_by: text, created_at: text };
const updated = { updated_by: text, updated_at: text };

export const schema = new Schema({
  lists: new Table({ name: text, deleted: integer }, synced),
  members: new Table({ list_id: text, user_id: text, role: text }, synced),
  todos: new Table(
    { list_id: text, title: text, done: integer, checklist: text, deleted: integer, ...created, ...updated },
    synced
  ),
  comments: new Table({ todo_id: text, text, ...created }),
  activity: new Table({ list_id: text, text, ...created }),
  // Notices are in the database so that every tab shows them and they outlive the page.
  notices: new Table({ position: integer, list_id: text, text, typed: text, field: text }, { localOnly: true })
});
