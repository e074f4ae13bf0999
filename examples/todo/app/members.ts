// Who shares the open list.
import type { Database } from './database.ts';
import { find, onSingleClick, showAvatar, showItems } from './dom.ts';
import { PEOPLE } from './people.ts';
import type { List, Member } from './schema.ts';

export function showMembers(database: Database, list: List, members: Member[]): void {
  // The role is absent for someone who is no member.
  const people = PEOPLE.map((id) => ({ id, role: members.find((member) => member.user_id === id)?.role }));
  showItems(find(document, '#members'), people, (item, { id: person, role }) => {
    const isUser = person === database.user;
    const button = find(item, 'button', HTMLButtonElement);
    showAvatar(item, person);
    button.title = label(person, role, isUser);
    button.ariaLabel = button.title;
    button.classList.toggle('outsider', !role);
    // This is only a courtesy: it is the write rules that keep the creator in the list.
    button.disabled = role === 'creator' || isUser;
    onSingleClick(button, () => (role ? database.unshare(list, person) : database.share(list, person)));
  });
}

function label(person: string, role: Member['role'] | undefined, isUser: boolean): string {
  if (role === 'creator') return `${person} made this list`;
  if (isUser) return 'You are a member';
  return role ? `Remove ${person}` : `Share with ${person}`;
}
