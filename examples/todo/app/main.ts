// The page reads and writes only the local database, so it works the same with and without a network.
import { type List, type Member, type Todo, connector, openDatabase } from './database.ts';
import { find, onSubmit, showAvatar, showItems } from './dom.ts';

const PEOPLE = ['ann', 'bob', 'cleo'];
const user = PEOPLE.find((name) => name === new URLSearchParams(location.search).get('user')) ?? 'ann';
const db = openDatabase(user);
const backend = connector(user, showRefusal);
const syncSwitch = find(document, '#sync', HTMLInputElement);
let shownList: List | undefined;

// Writing

async function addList(name: string): Promise<void> {
  const id = crypto.randomUUID();
  await db.writeTransaction(async (transaction) => {
    await transaction.execute('INSERT INTO lists (id, name) VALUES (?, ?)', [id, name]);
    await transaction.execute(ADD_MEMBER, [id, user]);
  });
  location.hash = id;
}

const ADD_MEMBER = "INSERT INTO members (id, list_id, user_id) VALUES (?1 || ':' || ?2, ?1, ?2)";
const REMOVE_MEMBER = 'DELETE FROM members WHERE list_id = ? AND user_id = ?';

async function addTodo(title: string): Promise<void> {
  await db.execute(
    'INSERT INTO todos (id, list_id, title, done, created_by, created_at) VALUES (uuid(), ?, ?, 0, ?, ?)',
    [shownList?.id, title, user, new Date().toISOString()]
  );
}

// Showing

async function show(): Promise<void> {
  const { lists, members, todos } = await db.readTransaction(async (transaction) => ({
    lists: await transaction.getAll<List>('SELECT * FROM lists ORDER BY name, id'),
    members: await transaction.getAll<Member>('SELECT * FROM members'),
    todos: await transaction.getAll<Todo>('SELECT * FROM todos ORDER BY created_at, id')
  }));
  const list = (shownList = lists.find(({ id }) => `#${encodeURIComponent(id)}` === location.hash) ?? lists[0]);

  showItems('#lists', lists, (item, { id, name }) => {
    const link = find(item, 'a', HTMLAnchorElement);
    link.href = `#${encodeURIComponent(id)}`;
    link.ariaCurrent = String(id === list?.id);
    find(item, '.name').textContent = name;
    find(item, '.count').textContent = String(todos.filter((todo) => todo.list_id === id && !todo.done).length || '');
  });
  find(document, '#list').hidden = !list;
  find(document, '#no-list').hidden = !!list || !db.currentStatus.hasSynced;
  if (!list) return;

  const own = todos.filter((todo) => todo.list_id === list.id);
  const done = own.filter((todo) => todo.done).length;
  find(document, 'h1').textContent = list.name;
  find(document, '#progress').textContent = own.length ? `${done} of ${own.length} done` : 'Nothing to do yet';
  find(document, '#bar').style.width = `${(100 * done) / (own.length || 1)}%`;
  showItems('#todos', own, showTodo);
  showPeople('#members', (item, person) => {
    const isMember = members.some((member) => member.list_id === list.id && member.user_id === person);
    const button = find(item, 'button', HTMLButtonElement);
    button.ariaLabel = button.title = `Share with ${person}`;
    button.ariaPressed = String(isMember);
    button.disabled = person === user;
    button.onclick = () => db.execute(isMember ? REMOVE_MEMBER : ADD_MEMBER, [list.id, person]);
  });
}

function showTodo(item: HTMLElement, todo: Todo): void {
  const [box, title] = [find(item, '.done', HTMLInputElement), find(item, '.title', HTMLInputElement)];
  box.checked = todo.done === 1;
  box.ariaLabel = todo.title;
  box.onchange = () => db.execute('UPDATE todos SET done = ? WHERE id = ?', [Number(box.checked), todo.id]);

  // A field follows its default value until someone types in it, so a sync never overwrites their typing.
  title.defaultValue = todo.title;
  title.onchange = async () => {
    const text = title.value.trim();
    if (text) await db.execute('UPDATE todos SET title = ? WHERE id = ?', [(title.defaultValue = text), todo.id]);
    title.form?.reset();
  };
  find(item, 'form').onsubmit = (event) => {
    event.preventDefault();
    title.blur();
  };

  showAvatar(item, todo.created_by);
  const remove = find(item, '.remove');
  remove.ariaLabel = `Delete ${todo.title}`;
  remove.onclick = () => db.execute('DELETE FROM todos WHERE id = ?', [todo.id]);
}

function showPeople(selector: string, fill: (item: HTMLElement, person: string) => void): void {
  const people = PEOPLE.map((id) => ({ id }));
  showItems(selector, people, (item, { id }) => {
    showAvatar(item, id);
    fill(item, id);
  });
}

async function showStatus(): Promise<void> {
  const { count } = await db.getUploadQueueStats();
  const { connected, hasSynced } = db.currentStatus;
  const busy = connected ? (count || !hasSynced ? 'Syncing' : 'Synced') : 'Connecting';
  const state = wantsSync() ? busy : 'Offline';
  const status = find(document, '#status');
  status.dataset.state = state;
  status.textContent = count && !connected ? `${state} · ${count} ${count > 1 ? 'changes' : 'change'} waiting` : state;
}

function showRefusal(reason: string): void {
  find(document, '#refusal span').textContent = `A change was undone. ${reason}`;
  find(document, '#refusal').hidden = false;
}

// Connecting

function wantsSync(): boolean {
  return syncSwitch.checked && navigator.onLine;
}

async function connectOrDisconnect(): Promise<void> {
  sessionStorage.setItem(`sync-${user}`, String(syncSwitch.checked));
  await Promise.all([showStatus(), wantsSync() ? db.connect(backend) : db.disconnect()]);
}

document.title = `${user}'s lists`;
showPeople('#people', (item, person) => {
  const link = find(item, 'a', HTMLAnchorElement);
  link.href = `?user=${person}`;
  link.ariaCurrent = String(person === user);
  find(item, '.name').textContent = person;
});
onSubmit('#new-list', addList);
onSubmit('#new-todo', addTodo);
find(document, '#refusal button').onclick = () => (find(document, '#refusal').hidden = true);
syncSwitch.checked = sessionStorage.getItem(`sync-${user}`) !== 'false';
syncSwitch.onchange = window.ononline = window.onoffline = connectOrDisconnect;
window.onhashchange = show;

db.onChange({ onChange: show }, { tables: ['lists', 'members', 'todos'], triggerImmediate: true });
db.onChange({ onChange: showStatus }, { tables: ['ps_crud'] });
db.registerListener({ statusChanged: showStatus });
await connectOrDisconnect();
await db.waitForFirstSync();
await show();
