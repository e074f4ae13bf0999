// One to-do of the open list, with its checklist and its comments.
import type { Contents, Database } from './database.ts';
import { byline, find, onSingleClick, showAvatar, showItems } from './dom.ts';
import { showEntries } from './entries.ts';
import { showEditable, showForm } from './fields.ts';
import { noteLostName } from './notices.ts';
import { type List, type Step, type Todo, stepsOf } from './schema.ts';

export function showTodo(database: Database, item: HTMLElement, todo: Todo, contents: Contents): void {
  const box = find(item, '.done', HTMLInputElement);
  box.checked = todo.done === 1;
  box.ariaLabel = todo.title;
  box.onchange = () => database.setDone(todo, box.checked ? 1 : 0);

  showEditable(find(item, '.title', HTMLTextAreaElement), `title:${todo.id}`, todo.title, async (title) => {
    if (!(await database.rename(todo, title))) await noteLostName(database, todo, title);
  });
  showAvatar(item, todo.created_by);

  const remove = find(item, '.remove');
  remove.ariaLabel = `Delete ${todo.title}`;
  onSingleClick(remove, () => {
    hide(item);
    return database.remove(todo);
  });

  const steps = stepsOf(todo.checklist);
  const comments = contents.comments.filter((comment) => comment.todo_id === todo.id);
  const expand = find(item, '.expand');
  expand.ariaLabel = `Details of ${todo.title}`;
  expand.textContent = summary(steps, comments.length);
  expand.onclick = () => (expand.ariaExpanded = String(expand.ariaExpanded !== 'true'));

  showChecklist(database, item, todo, steps);
  showEntries(find(item, '.comments'), comments);
  showForm(find(item, '.new-comment'), `new-comment:${todo.id}`, (text) => database.addComment(todo, text));
  const { updated_by, updated_at } = todo;
  find(item, '.stamp').textContent = updated_by && updated_at && `Last changed by ${byline(updated_by, updated_at)}`;
  const others = contents.lists.filter((list) => list.id !== todo.list_id);
  showMove(find(item, 'select', HTMLSelectElement), others, (listId) => database.move(todo, listId));
}

/** The item goes before the database has answered, so that a quick next click finds the next item in its place. */
function hide(item: HTMLElement): void {
  const shown = [...document.querySelectorAll('#todos > li:not([hidden])')];
  const neighbour = shown[shown.indexOf(item) + 1] ?? shown[shown.indexOf(item) - 1];
  // The focus would otherwise go with the item, back to the top of the page.
  (neighbour ? find(neighbour, '.done') : find(document, '#list h1')).focus();
  item.hidden = true;
}

function summary(steps: Step[], comments: number): string {
  const progress = steps.length && `${steps.filter((step) => step.done).length}/${steps.length}`;
  return [progress, comments && `${comments} ${comments > 1 ? 'comments' : 'comment'}`].filter(Boolean).join(' · ');
}

function showChecklist(database: Database, item: HTMLElement, todo: Todo, steps: Step[]): void {
  const edit = (change: (steps: Step[]) => Step[]) => database.editChecklist(todo, change);
  showItems(find(item, '.steps'), steps, (line, { id, text, done }) => {
    find(line, '.text').textContent = text;
    const box = find(line, '.done', HTMLInputElement);
    box.checked = done;
    box.onchange = () => {
      const { checked } = box;
      return edit((all) => all.map((step) => (step.id === id ? { ...step, done: checked } : step)));
    };
    const remove = find(line, '.remove');
    remove.ariaLabel = `Delete ${text}`;
    onSingleClick(remove, () => {
      line.hidden = true;
      return edit((all) => all.filter((step) => step.id !== id));
    });
  });
  showForm(find(item, '.new-step'), `new-step:${todo.id}`, (text) =>
    edit((all) => [...all, { id: crypto.randomUUID(), text, done: false }])
  );
}

function showMove(select: HTMLSelectElement, lists: List[], move: (listId: string) => Promise<void>): void {
  select.hidden = lists.length === 0;
  select.onchange = () => move(select.value);
  // New options would close the menu under someone who is choosing.
  if (select === document.activeElement) return;
  select.replaceChildren(new Option('Move to…', ''), ...lists.map(({ id, name }) => new Option(name, id)));
}
