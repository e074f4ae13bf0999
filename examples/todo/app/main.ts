// Opens the lists of the person whom the address names, or asks who is there.
import { signIn } from '../../../connector/index.ts';
import { Database } from './database.ts';
import { find, showAvatar, showItems } from './dom.ts';
import { Lists } from './lists.ts';
import { PEOPLE } from './people.ts';
import { startSync } from './sync.ts';
import { user } from './user.ts';

// The service worker lets the page open with no network. Some private windows have none.
navigator.serviceWorker?.register('service-worker.js').catch(console.warn);

showItems(
  find(document, '#people'),
  PEOPLE.map((id) => ({ id })),
  (item, { id }) => {
    const link = find(item, 'a', HTMLAnchorElement);
    link.href = `?user=${id}`;
    link.ariaCurrent = String(id === user);
    showAvatar(item, id);
    find(item, '.name').textContent = id;
  }
);

if (PEOPLE.includes(user)) {
  document.title = `${user}’s lists`;
  document.body.dataset.view = 'lists';
  const database = new Database(user);
  // Each user has a file of their own, so no writes of another can be waiting.
  await signIn(database.sdk, user);
  new Lists(database).start();
  startSync(database);
} else {
  document.body.dataset.view = 'sign-in';
  find(document, 'footer h2').textContent = user ? `There is nobody called “${user}”. Who are you?` : 'Who are you?';
}
