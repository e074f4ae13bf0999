// The lists at the side, and the one that is open. The address's fragment says which that is.
import type { Contents, Database, List, Member } from './database.ts';
import { find, onSingleClick, onSubmit, showAvatar, showItems } from './dom.ts';
import { showNotices } from './notices.ts';
import { PEOPLE } from './people.ts';
import { showTodo } from './todo.ts';

const linkTo = (listId: string) => `#${encodeURIComponent(listId)}`;

export class Lists {
  private readonly database: Database;
  private contents: Contents = { lists: [], members: [], todos: [], notices: [] };
  private openList: List | undefined;
  /** What has been typed but not yet added, by the id of its list. */
  private readonly drafts = new Map<string, string>();
  private readonly draftField = find(document, '#new-todo input', HTMLInputElement);

  constructor(database: Database) {
    this.database = database;
  }

  start(): void {
    onSubmit('#new-list', async (name) => {
      location.hash = linkTo(await this.database.addList(name));
    });
    onSubmit('#new-todo', async (title) => {
      if (this.openList) await this.database.addTodo(this.openList, title);
    });
    addEventListener('hashchange', () => this.show());
    this.database.watch((contents) => {
      this.contents = contents;
      this.show();
    });
    void this.database.sdk.waitForFirstSync().then(() => this.show());
  }

  private show(): void {
    const { lists, todos, notices } = this.contents;
    // The choice is pinned at once, so that a sync never swaps the list under someone's fingers.
    if (!location.hash && lists[0]) history.replaceState(null, '', linkTo(lists[0].id));
    this.open(lists.find(({ id }) => linkTo(id) === location.hash));

    showItems('#lists', lists, (item, { id, name }) => {
      const link = find(item, 'a', HTMLAnchorElement);
      link.href = linkTo(id);
      link.ariaCurrent = String(id === this.openList?.id);
      find(item, '.name').textContent = name;
      find(item, '.count').textContent = String(todos.filter((todo) => todo.list_id === id && !todo.done).length || '');
    });
    showNotices(this.database, notices);
    find(document, '#list').hidden = !this.openList;
    find(document, '#no-list').textContent = this.openList ? '' : this.whyNoList();
    if (this.openList) this.showList(this.openList);
  }

  private open(list: List | undefined): void {
    if (list?.id !== this.openList?.id) {
      if (this.openList) this.drafts.set(this.openList.id, this.draftField.value);
      this.draftField.value = (list && this.drafts.get(list.id)) ?? '';
    }
    this.openList = list;
  }

  private whyNoList(): string {
    if (!this.database.sdk.currentStatus.hasSynced) return 'Waiting for the first sync.';
    return location.hash
      ? 'This list is not shared with you.'
      : 'No lists yet. Make one, or have someone share theirs.';
  }

  private showList(list: List): void {
    const todos = this.contents.todos.filter((todo) => todo.list_id === list.id);
    const done = todos.filter((todo) => todo.done).length;
    find(document, '#list h1').textContent = list.name;
    find(document, '#progress').textContent = todos.length ? `${done} of ${todos.length} done` : 'Nothing to do yet';
    find(document, '#bar').style.width = `${(100 * done) / (todos.length || 1)}%`;
    showItems('#todos', todos, (item, todo) => showTodo(this.database, item, todo));

    const members = this.contents.members.filter((member) => member.list_id === list.id);
    const people = PEOPLE.map((id) => ({ id, role: members.find((member) => member.user_id === id)?.role }));
    showItems('#members', people, (item, { id, role }) => this.showPerson(item, list, id, role));
  }

  /** `role` is absent for someone who is no member. */
  private showPerson(item: HTMLElement, list: List, person: string, role: Member['role'] | undefined): void {
    const isMember = role !== undefined;
    const button = find(item, 'button', HTMLButtonElement);
    showAvatar(item, person);
    button.title = role === 'creator' ? `${person} made this list` : `Share with ${person}`;
    button.ariaLabel = button.title;
    button.ariaPressed = String(isMember);
    // Only a courtesy: it is the write rules that keep the creator in the list.
    button.disabled = role === 'creator' || person === this.database.user;
    onSingleClick(button, () => (isMember ? this.database.unshare(list, person) : this.database.share(list, person)));
  }
}
