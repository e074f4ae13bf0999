// Every read and write of the page, on the local SQLite database. None of them needs a network.
//
// Each thing that the user does is one transaction, which sakia applies or refuses whole. Its first statement is the one
// that a notice describes.
import { PowerSyncDatabase } from '@powersync/web';
import { type Entry, type List, type Member, type Notice, type Step, type Todo, schema, stepsOf } from './schema.ts';

export interface Contents {
  lists: List[];
  members: Member[];
  todos: Todo[];
  comments: (Entry & { todo_id: string })[];
  activity: (Entry & { list_id: string })[];
  notices: Notice[];
}

type Statement = [sql: string, ...parameters: unknown[]];

const ADD_MEMBER = "INSERT OR REPLACE INTO members (id, list_id, user_id, role) VALUES (?1 || ':' || ?2, ?1, ?2, ?3)";
/** A list that the user has left stays in its table until the next sync. */
const MY_LISTS = `
  SELECT * FROM lists WHERE deleted IS NOT 1 AND id IN (SELECT list_id FROM members WHERE user_id = ?) ORDER BY name, id`;

const now = () => new Date().toISOString();

export class Database {
  readonly sdk: PowerSyncDatabase;
  readonly user: string;

  /** Each user has a file of their own, so two tabs with different users behave as two devices. */
  constructor(user: string) {
    this.sdk = new PowerSyncDatabase({ schema, database: { dbFilename: `todo-${user}.db` } });
    this.user = user;
  }

  /** Calls `show` now, and after each change by any tab or by a sync. */
  watch(show: (contents: Contents) => void): void {
    const tables = schema.tables.map(({ name }) => name);
    this.sdk.onChange({ onChange: async () => show(await this.read()) }, { tables, triggerImmediate: true });
  }

  read(): Promise<Contents> {
    return this.sdk.readTransaction(async (transaction) => ({
      lists: await transaction.getAll(MY_LISTS, [this.user]),
      members: await transaction.getAll('SELECT * FROM members'),
      todos: await transaction.getAll('SELECT * FROM todos WHERE deleted IS NOT 1 ORDER BY created_at, id'),
      comments: await transaction.getAll('SELECT * FROM comments ORDER BY created_at, id'),
      activity: await transaction.getAll('SELECT * FROM activity ORDER BY created_at DESC, id DESC'),
      notices: await transaction.getAll('SELECT * FROM notices ORDER BY position')
    }));
  }

  findList(id: unknown): Promise<List | null> {
    return this.sdk.getOptional('SELECT * FROM lists WHERE id = ?', [id]);
  }

  findTodo(id: unknown): Promise<Todo | null> {
    return this.sdk.getOptional('SELECT * FROM todos WHERE id = ?', [id]);
  }

  async countWaitingChanges(): Promise<number> {
    return (await this.sdk.get<{ count: number }>('SELECT count(DISTINCT tx_id) AS count FROM ps_crud')).count;
  }

  /** Gives the new list's id. */
  async addList(name: string): Promise<string> {
    const id = crypto.randomUUID();
    await this.write(['INSERT INTO lists (id, name) VALUES (?, ?)', id, name], [ADD_MEMBER, id, this.user, 'creator']);
    return id;
  }

  renameList(list: List, name: string): Promise<boolean> {
    return this.setText('lists', list.id, 'name', name);
  }

  /** The user's own membership goes last, since it gives the right to remove the others. */
  deleteList(list: List): Promise<void> {
    return this.write(
      ['UPDATE lists SET deleted = 1 WHERE id = ?', list.id],
      ['DELETE FROM members WHERE list_id = ? AND user_id != ?', list.id, this.user],
      ['DELETE FROM members WHERE list_id = ?', list.id]
    );
  }

  share(list: List, person: string): Promise<void> {
    return this.write([ADD_MEMBER, list.id, person, 'member']);
  }

  unshare(list: List, person: string): Promise<void> {
    return this.write(['DELETE FROM members WHERE list_id = ? AND user_id = ?', list.id, person]);
  }

  addTodo(list: List, title: string): Promise<void> {
    const sql = 'INSERT INTO todos (id, list_id, title, done, created_by, created_at) VALUES (uuid(), ?, ?, 0, ?, ?)';
    return this.write([sql, list.id, title, this.user, now()], this.activity(list.id, `Added “${title}”`));
  }

  rename(todo: Todo, title: string): Promise<boolean> {
    return this.setText('todos', todo.id, 'title', title);
  }

  setDone(todo: Todo, done: Todo['done']): Promise<void> {
    const activity = this.activity(todo.list_id, `${done ? 'Ticked' : 'Unticked'} “${todo.title}”`);
    return this.write(['UPDATE todos SET done = ? WHERE id = ?', done, todo.id], activity);
  }

  /** The comments need no write: the rules send them wherever their to-do goes. */
  move(todo: Todo, listId: string): Promise<void> {
    const activity = this.activity(listId, `Moved “${todo.title}” here`);
    return this.write(['UPDATE todos SET list_id = ? WHERE id = ?', listId, todo.id], activity);
  }

  /** The to-do is only marked, so that its id stays taken. The next sync removes the row from every device. */
  remove(todo: Todo): Promise<void> {
    const activity = this.activity(todo.list_id, `Deleted “${todo.title}”`);
    return this.write(['UPDATE todos SET deleted = 1 WHERE id = ?', todo.id], activity);
  }

  /** Writes the whole checklist. sakia compares it with the previous one, and applies only the difference. */
  editChecklist({ id }: Todo, edit: (steps: Step[]) => Step[]): Promise<void> {
    return this.sdk.writeTransaction(async (transaction) => {
      const todo = await transaction.getOptional<Todo>('SELECT * FROM todos WHERE id = ?', [id]);
      const checklist = JSON.stringify(edit(stepsOf(todo?.checklist)));
      await transaction.execute('UPDATE todos SET checklist = ? WHERE id = ?', [checklist, id]);
    });
  }

  addComment(todo: Todo, text: string): Promise<void> {
    const sql = 'INSERT INTO comments (id, todo_id, text, created_by, created_at) VALUES (uuid(), ?, ?, ?, ?)';
    const activity = this.activity(todo.list_id, `Commented on “${todo.title}”`);
    return this.write([sql, todo.id, text, this.user, now()], activity);
  }

  /** Does nothing if there is a notice with that id already. */
  addNotice({ id, list_id, text, typed = null, field = null }: Notice): Promise<void> {
    const sql = `INSERT INTO notices (id, position, list_id, text, typed, field)
      SELECT ?1, (SELECT ifnull(max(position), 0) + 1 FROM notices), ?2, ?3, ?4, ?5
      WHERE ?1 NOT IN (SELECT id FROM notices)`;
    return this.write([sql, id, list_id, text, typed, field]);
  }

  dismiss(notice: Notice): Promise<void> {
    return this.write(['DELETE FROM notices WHERE id = ?', notice.id]);
  }

  /** The author and the time only serve until the next sync, since the rules set their own. */
  private activity(listId: string, text: string): Statement {
    const sql = 'INSERT INTO activity (id, list_id, text, created_by, created_at) VALUES (uuid(), ?, ?, ?, ?)';
    return [sql, listId, text, this.user, now()];
  }

  /** Gives false if a sync took the row away while the user was typing. */
  private setText(table: 'lists' | 'todos', id: string, column: 'name' | 'title', text: string): Promise<boolean> {
    return this.sdk.writeTransaction(async (transaction) => {
      await transaction.execute(`UPDATE ${table} SET ${column} = ? WHERE id = ?`, [text, id]);
      return (await transaction.getOptional(`SELECT 1 FROM ${table} WHERE id = ?`, [id])) !== null;
    });
  }

  private write(...statements: Statement[]): Promise<void> {
    return this.sdk.writeTransaction(async (transaction) => {
      for (const [sql, ...parameters] of statements) await transaction.execute(sql, parameters);
    });
  }
}
