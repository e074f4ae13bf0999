// The lists at the side, and the one that is open. The address's fragment says which that is.
import type { Contents, Database } from './database.ts';
import { find, showItems } from './dom.ts';
import { showEntries } from './entries.ts';
import { findField, showEditable, showForm, typeInto } from './fields.ts';
import { showMembers } from './members.ts';
import { noteLostName, showNotices } from './notices.ts';
import type { List, Notice } from './schema.ts';
import { showTodo } from './todo.ts';

/** This is the limit in the rules. The table also holds the user's own entries until they have synced. */
const ACTIVITY_SHOWN = 5;

const linkTo = (listId: string) => `#${encodeURIComponent(listId)}`;

export class Lists {
  private readonly database: Database;
  private contents: Contents = { lists: [], members: [], todos: [], comments: [], activity: [], notices: [] };

  constructor(database: Database) {
    this.database = database;
  }

  start(): void {
    showForm(find(document, '#new-list'), 'new-list', async (name) => {
      const id = await this.database.addList(name);
      // The list must be known before it is opened, or it would seem for a moment not to be shared.
      this.contents = await this.database.read();
      location.hash = linkTo(id);
    });
    addEventListener('hashchange', () => this.show());
    this.database.watch((contents) => {
      this.contents = contents;
      this.show();
    });
    void this.database.sdk.waitForFirstSync().then(() => this.show());
  }

  private get openList(): List | undefined {
    return this.contents.lists.find(({ id }) => linkTo(id) === location.hash);
  }

  private show(): void {
    const { lists, todos, notices } = this.contents;
    // The choice is pinned at once, so that a sync never swaps the list under someone's fingers.
    if (!location.hash && lists[0]) history.replaceState(null, '', linkTo(lists[0].id));
    const { openList } = this;

    showItems(find(document, '#lists'), lists, (item, { id, name }) => {
      const link = find(item, 'a', HTMLAnchorElement);
      link.href = linkTo(id);
      link.ariaCurrent = String(id === openList?.id);
      find(item, '.name').textContent = name;
      find(item, '.count').textContent = String(todos.filter((todo) => todo.list_id === id && !todo.done).length || '');
    });
    showNotices(this.database, notices, (notice) => this.putBack(notice));
    this.showTodos(openList);
    if (openList) this.showList(openList);
    find(document, '#list').hidden = !openList;
    find(document, '#no-list').textContent = openList ? '' : this.whyNoList();
  }

  private whyNoList(): string {
    if (!this.database.sdk.currentStatus.hasSynced) return 'Waiting for the first sync.';
    return this.contents.lists.length > 0
      ? 'This list is not shared with you.'
      : 'You have no lists. Make one, or have someone share theirs.';
  }

  private showTodos(list: List | undefined): void {
    const todos = this.contents.todos.filter((todo) => todo.list_id === list?.id);
    const done = todos.filter((todo) => todo.done).length;
    find(document, '#progress').textContent = todos.length ? `${done} of ${todos.length} done` : 'Nothing to do yet';
    find(document, '#bar').style.width = `${(100 * done) / (todos.length || 1)}%`;
    showItems(find(document, '#todos'), todos, (item, todo) => showTodo(this.database, item, todo, this.contents));
  }

  private showList(list: List): void {
    const { database } = this;
    const nameField = find(document, '#list h1 textarea', HTMLTextAreaElement);
    showEditable(nameField, `name:${list.id}`, list.name, async (name) => {
      if (!(await database.renameList(list, name))) await noteLostName(database, list, name);
    });
    showForm(find(document, '#new-todo'), `new-todo:${list.id}`, (title) => database.addTodo(list, title));

    const activity = this.contents.activity.filter((entry) => entry.list_id === list.id);
    showEntries(find(document, '#activity'), activity.slice(0, ACTIVITY_SHOWN));
    find(document, '#latest').hidden = activity.length === 0;

    const members = this.contents.members.filter((member) => member.list_id === list.id);
    showMembers(database, list, members);
    const isCreator = members.some(({ user_id, role }) => user_id === database.user && role === 'creator');
    const leave = find(document, '#leave');
    leave.textContent = isCreator ? 'Delete list' : 'Leave list';
    leave.onclick = () => this.leave(list, isCreator);
  }

  /** When its creator leaves a list, it is deleted. */
  private async leave(list: List, isCreator: boolean): Promise<void> {
    if (!confirm(isCreator ? `Delete “${list.name}” for everyone?` : `Leave “${list.name}”?`)) return;
    const next = this.contents.lists.find(({ id }) => id !== list.id);
    if (next) location.hash = linkTo(next.id);
    await (isCreator ? this.database.deleteList(list) : this.database.unshare(list, this.database.user));
  }

  /** The text returns to the field that it was typed in. If that is gone, it is offered as a new to-do or a new list. */
  private putBack({ list_id, field: key, typed }: Notice): void {
    const { lists } = this.contents;
    const list = lists.find(({ id }) => id === list_id) ?? this.openList ?? lists[0];
    if (list) location.hash = linkTo(list.id);
    this.show();
    const substitute = find(document, list ? '#new-todo input' : '#new-list input', HTMLInputElement);
    const field = (list?.id === list_id && key && findField(key)) || substitute;
    field.closest('.details')?.parentElement?.querySelector('.expand')?.setAttribute('aria-expanded', 'true');
    typeInto(field, typed ?? '');
  }
}
