// The little that the page needs in place of a framework.

export function find(parent: ParentNode, selector: string): HTMLElement;
export function find<T extends HTMLElement>(parent: ParentNode, selector: string, type: new () => T): T;
export function find(parent: ParentNode, selector: string, type = HTMLElement): HTMLElement {
  const element = parent.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

/** Gives a list one copy of its `<template>` for each row. Items stay in place, so that they keep the focus. */
export function showItems<Row extends { id: string }>(
  selector: string,
  rows: Row[],
  fill: (item: HTMLElement, row: Row) => void
): void {
  const template = find(document, `${selector} > template`, HTMLTemplateElement);
  const items = new Map(
    [...document.querySelectorAll<HTMLElement>(`${selector} > li`)].map((li) => [li.dataset.id, li])
  );
  const wanted = new Set<string | undefined>(rows.map(({ id }) => id));
  for (const [id, item] of items) if (!wanted.has(id)) item.remove();

  let previous: Element = template;
  for (const row of rows) {
    const item = items.get(row.id) ?? document.importNode(find(template.content, 'li'), true);
    item.dataset.id = row.id;
    fill(item, row);
    if (previous.nextElementSibling !== item) previous.after(item);
    previous = item;
  }
}

export function showAvatar(item: HTMLElement, person: string): void {
  const avatar = find(item, '.avatar');
  avatar.textContent = person.charAt(0);
  avatar.title = person;
  avatar.dataset.person = person;
}

/** Some phones count each tap of a double tap as a first click, so the time between them is checked too. */
const DOUBLE_TAP_MS = 300;
let lastClickAt = -Infinity;

/** Ignores the second half of a double click, which may land on whatever has moved under the pointer meanwhile. */
export function onSingleClick(button: HTMLElement, act: () => Promise<void>): void {
  button.onclick = async ({ detail: clicks, timeStamp }) => {
    const isSecond = clicks > 1 || (clicks === 1 && timeStamp - lastClickAt < DOUBLE_TAP_MS);
    lastClickAt = timeStamp;
    if (!isSecond) await act();
  };
}

/** Calls `submit` with the text of a form's one field, and empties it. */
export function onSubmit(selector: string, submit: (text: string) => Promise<void>): void {
  const form = find(document, selector, HTMLFormElement);
  form.onsubmit = async (event) => {
    event.preventDefault();
    const text = find(form, 'input', HTMLInputElement).value.trim();
    form.reset();
    if (text) await submit(text);
  };
}
