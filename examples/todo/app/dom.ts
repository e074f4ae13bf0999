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
  list: HTMLElement,
  rows: Row[],
  fill: (item: HTMLElement, row: Row) => void
): void {
  const template = find(list, ':scope > template', HTMLTemplateElement);
  const items = new Map([...list.querySelectorAll<HTMLElement>(':scope > li')].map((li) => [li.dataset.id, li]));
  const wanted = new Set<string | undefined>(rows.map(({ id }) => id));
  for (const [id, item] of items) {
    if (wanted.has(id)) continue;
    // A field hands in its typing when it loses the focus, and not every browser reports that of a removed one.
    item.querySelector<HTMLElement>(':focus')?.blur();
    item.remove();
  }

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

/** Says who did something, and when. */
export function byline(person: string, time: string): string {
  return `${person}, ${new Date(time).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'short' })}`;
}

/** The browser's own count of clicks is no guide: it also rises while someone deletes one item after another. */
const DOUBLE_CLICK_MS = 180;
let lastClickedAt = -Infinity;

/** Ignores the second half of a double click, which may land on whatever has moved under the pointer meanwhile. */
export function onSingleClick(button: HTMLElement, act: () => Promise<void>): void {
  button.onclick = async ({ detail: clicks, timeStamp }) => {
    // A key counts no clicks, and is neither half of a double click.
    if (clicks > 0) {
      if (timeStamp - lastClickedAt < DOUBLE_CLICK_MS) return;
      lastClickedAt = timeStamp;
    }
    await act();
  };
}
