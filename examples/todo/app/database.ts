// The local SQLite database: its schema, and every read and write of the page. None of them needs a network.
import { PowerSyncDatabase, Schema, Table, column } from '@powersync/web';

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
  created_by: string;
}

/** Tells the user of a change that sakia refused. */
export interface Notice {
  id: string;
  list_id: string;
  text: string;
  /** sakia's own words, which name the rule. */
  detail: string;
}

export interface Contents {
  lists: List[];
  members: Member[];
  todos: Todo[];
  notices: Notice[];
}

const { text, integer } = column;
// Previous values let a notice name the row that a refused edit or deletion was about.
const synced = { trackPrevious: true, ignoreEmptyUpdates: true };
const schema = new Schema({
  lists: new Table({ name: text }, synced),
  members: new Table({ list_id: text, user_id: text, role: text }, synced),
  todos: new Table({ list_id: text, title: text, done: integer, created_by: text, created_at: text }, synced),
  // In the database, so that every tab shows them and they outlive the page.
  notices: new Table({ list_id: text, text, detail: text, list_was_lost: integer }, { localOnly: true })
});

const ADD_MEMBER = "INSERT OR REPLACE INTO members (id, list_id, user_id, role) VALUES (?1 || ':' || ?2, ?1, ?2, ?3)";

export class Database {
  readonly sdk: PowerSyncDatabase;
  readonly user: string;

  /** Each user has a file of their own, so two tabs with different users behave as two devices. */
  constructor(user: string) {
    this.sdk = new PowerSyncDatabase({ schema, database: { dbFilename: `todo-${user}.db` } });
    this.user = user;
    this.sdk.onChange({ onChange: () => this.dropOutdatedNotices() }, { tables: ['lists'] });
  }

  /** Calls `show` now, and after each change by any tab or by a sync. */
  watch(show: (contents: Contents) => void): void {
    const tables = ['lists', 'members', 'todos', 'notices'];
    this.sdk.onChange({ onChange: async () => show(await this.read()) }, { tables, triggerImmediate: true });
  }

  /** Gives the new list's id. The list and its first member reach MongoDB together, as one transaction. */
  async addList(name: string): Promise<string> {
    const id = crypto.randomUUID();
    await this.sdk.writeTransaction(async (transaction) => {
      await transaction.execute('INSERT INTO lists (id, name) VALUES (?, ?)', [id, name]);
      await transaction.execute(ADD_MEMBER, [id, this.user, 'creator']);
    });
    return id;
  }

  share(list: List, person: string): Promise<void> {
    return this.change(list.id, ADD_MEMBER, [list.id, person, 'member']);
  }

  unshare(list: List, person: string): Promise<void> {
    return this.change(list.id, 'DELETE FROM members WHERE list_id = ? AND user_id = ?', [list.id, person]);
  }

  addTodo(list: List, title: string): Promise<void> {
    const sql = 'INSERT INTO todos (id, list_id, title, done, created_by, created_at) VALUES (uuid(), ?, ?, 0, ?, ?)';
    return this.change(list.id, sql, [list.id, title, this.user, new Date().toISOString()]);
  }

  rename(todo: Todo, title: string): Promise<void> {
    return this.change(todo.list_id, 'UPDATE todos SET title = ? WHERE id = ?', [title, todo.id]);
  }

  setDone(todo: Todo, done: Todo['done']): Promise<void> {
    return this.change(todo.list_id, 'UPDATE todos SET done = ? WHERE id = ?', [done, todo.id]);
  }

  remove(todo: Todo): Promise<void> {
    return this.change(todo.list_id, 'DELETE FROM todos WHERE id = ?', [todo.id]);
  }

  async addNotice({ list_id, text, detail }: Omit<Notice, 'id'>): Promise<void> {
    const sql = 'INSERT INTO notices (id, list_id, text, detail, list_was_lost) VALUES (uuid(), ?, ?, ?, 0)';
    await this.sdk.execute(sql, [list_id, text, detail]);
  }

  async dismiss(notice: Notice): Promise<void> {
    await this.sdk.execute('DELETE FROM notices WHERE id = ?', [notice.id]);
  }

  private read(): Promise<Contents> {
    return this.sdk.readTransaction(async (transaction) => ({
      lists: await transaction.getAll<List>('SELECT * FROM lists ORDER BY name, id'),
      members: await transaction.getAll<Member>('SELECT * FROM members'),
      todos: await transaction.getAll<Todo>('SELECT * FROM todos ORDER BY created_at, id'),
      notices: await transaction.getAll<Notice>('SELECT * FROM notices ORDER BY text')
    }));
  }

  /** A new attempt on a list takes the place of the refused ones. */
  private change(listId: string, sql: string, parameters: unknown[]): Promise<void> {
    return this.sdk.writeTransaction(async (transaction) => {
      await transaction.execute(sql, parameters);
      await transaction.execute('DELETE FROM notices WHERE list_id = ?', [listId]);
    });
  }

  /** A refusal arrives before the news that its list is lost, so only the list's return makes its notice outdated. */
  private dropOutdatedNotices(): Promise<void> {
    return this.sdk.writeTransaction(async (transaction) => {
      await transaction.execute('DELETE FROM notices WHERE list_was_lost AND list_id IN (SELECT id FROM lists)');
      await transaction.execute('UPDATE notices SET list_was_lost = 1 WHERE list_id NOT IN (SELECT id FROM lists)');
    });
  }
}
