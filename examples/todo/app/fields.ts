// Text fields. What is typed in one is a draft until it is saved, and outlives a reload.
import { find } from './dom.ts';
import { user } from './user.ts';

type Field = HTMLInputElement | HTMLTextAreaElement;
type Save = (text: string) => Promise<void>;

/** Names a field by what it is for, and by the id of its list or to-do. */
export type FieldKey = 'new-list' | `${'name' | 'new-todo' | 'title' | 'new-step' | 'new-comment'}:${string}`;

// Unlike the database, `localStorage` is written at once, so it has the last key that was pressed before a reload.
const storageKey = (key: FieldKey) => `draft-${user}-${key}`;
const draftOf = (key: FieldKey) => localStorage.getItem(storageKey(key)) ?? '';

function keepDraft(key: FieldKey, text: string): void {
  if (text) localStorage.setItem(storageKey(key), text);
  else localStorage.removeItem(storageKey(key));
}

/** The draft goes only once its text is in the database, and stays if the user has typed on meanwhile. */
async function saveDraft(key: FieldKey, text: string, save: Save): Promise<void> {
  if (text.trim()) await save(text.trim());
  if (draftOf(key) === text) keepDraft(key, '');
}

/** Calls `submit` with the text of a form's one field, and empties it. */
export function showForm(form: HTMLElement, key: FieldKey, submit: Save): void {
  const field = find(form, 'input', HTMLInputElement);
  if (field.dataset.key !== key) field.value = draftOf(key);
  field.dataset.key = key;
  field.oninput = () => keepDraft(key, field.value);
  form.onsubmit = (event) => {
    event.preventDefault();
    const text = field.value;
    field.value = '';
    return saveDraft(key, text, submit);
  };
}

/** The field follows the stored text, except while it holds typing. It saves that when it loses the focus. */
export function showEditable(field: HTMLTextAreaElement, key: FieldKey, stored: string, save: Save): void {
  // Space around the text is no edit, and must not undo another user's.
  const hasTyping = () => field.value.trim() !== field.dataset.shown?.trim();
  function put(text: string, draft = ''): void {
    field.value = text;
    field.dataset.shown = field.value;
    if (draft) field.value = draft;
    field.toggleAttribute('data-unsaved', hasTyping());
  }

  if (field.dataset.key !== key) {
    field.blur();
    put(stored, draftOf(key));
  } else if (!hasTyping() && field.dataset.shown !== stored) {
    put(stored);
  }
  field.dataset.key = key;
  field.oninput = () => keepDraft(key, hasTyping() ? field.value : '');
  field.onblur = () => {
    const typed = hasTyping() ? field.value : '';
    put(typed.trim() || stored);
    return saveDraft(key, typed, save);
  };
  field.onkeydown = (event) => {
    if (event.key === 'Escape') {
      put(stored);
      keepDraft(key, '');
    }
    if (event.key !== 'Enter' || event.isComposing) return;
    event.preventDefault();
    (field.closest('h1') ?? find(field.parentElement ?? document, '.done')).focus();
  };
}

export function findField(key: string): Field | null {
  return document.querySelector(`[data-key="${CSS.escape(key)}"]`);
}

/** Puts text in a field as if it had been typed, after any draft that is there. */
export function typeInto(field: Field, text: string): void {
  field.focus();
  field.value = `${draftOf(field.dataset.key as FieldKey)} ${text}`.trim();
  field.dispatchEvent(new Event('input'));
}
