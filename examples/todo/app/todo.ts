// One to-do of the open list.
import type { Database, Todo } from './database.ts';
import { find, onSingleClick, showAvatar } from './dom.ts';

export function showTodo(database: Database, item: HTMLElement, todo: Todo): void {
  const box = find(item, '.done', HTMLInputElement);
  box.checked = todo.done === 1;
  box.ariaLabel = todo.title;
  box.onchange = () => database.setDone(todo, box.checked ? 1 : 0);

  showTitle(find(item, '.title', HTMLTextAreaElement), todo.title, (title) => database.rename(todo, title));
  showAvatar(item, todo.created_by);

  const remove = find(item, '.remove');
  remove.ariaLabel = `Delete ${todo.title}`;
  onSingleClick(remove, () => {
    // The focus would otherwise go with the item, back to the top of the page.
    const neighbour = item.nextElementSibling ?? item.previousElementSibling;
    (neighbour?.querySelector<HTMLElement>('.done') ?? find(document, '#list h1')).focus();
    return database.remove(todo);
  });
}

/** The field follows the stored title, except while it holds typing that is not saved yet. */
function showTitle(field: HTMLTextAreaElement, stored: string, save: (title: string) => Promise<void>): void {
  const hasTyping = () => field.value !== (field.dataset.shown ?? '');
  function put(title: string): void {
    field.value = title;
    field.dataset.shown = field.value;
  }

  if (!hasTyping()) put(stored);
  field.onblur = async () => {
    const typed = hasTyping() ? field.value.trim() : '';
    put(typed || stored);
    if (typed) await save(typed);
  };
  field.onkeydown = (event) => {
    if (event.key === 'Escape') put(stored);
    if (event.key !== 'Enter' || event.isComposing) return;
    event.preventDefault();
    find(field.parentElement ?? document, '.done').focus();
  };
}
