// A to-do's comments and a list's activity, which look alike.
import { byline, find, showAvatar, showItems } from './dom.ts';
import type { Entry } from './schema.ts';

export function showEntries(list: HTMLElement, entries: Entry[]): void {
  showItems(list, entries, (item, { text, created_by, created_at }) => {
    showAvatar(item, created_by);
    find(item, '.text').textContent = text;
    find(item, 'small').textContent = byline(created_by, created_at);
  });
}
