// The frame of the console: signing in, the tabs, and the poll of the service's health that every page shares.
import * as api from './api.js';
import { buckets } from './buckets.js';
import { badge, fill, h, note, notice } from './dom.js';
import { trace, user } from './inspect.js';
import { overview, verdict } from './overview.js';
import { WINDOW_MS } from './plot.js';
import { rules } from './rules.js';

/** @typedef {{ element: HTMLElement, update?: (health: api.Health, history: api.Health[]) => void }} Page */

const POLL_MS = 1000;

/** @type {[hash: string, title: string, open: () => Page][]} */
const PAGES = [
  ['#overview', 'Overview', overview],
  ['#rules', 'Rules', rules],
  ['#buckets', 'Buckets', buckets],
  ['#user', 'View as user', user],
  ['#document', 'Trace a document', trace]
];

const brand = () => h('h1', '', h('img', { src: 'console/icon.svg', alt: '' }), 'sakia');

/** @param {string} [refusal] */
function signIn(refusal) {
  api.token.forget();
  onhashchange = null;
  const input = h('input', { type: 'password', required: true, autocomplete: 'current-password' });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    api.token.set(input.value.trim());
    run();
  };
  const form = h(
    'form',
    { className: 'card sign-in', onsubmit },
    brand(),
    h('label', '', 'Admin token', input),
    refusal ? notice('bad', refusal) : note('One of api.tokens in the config. It is kept until this tab closes.'),
    h('button', 'primary', 'Sign in')
  );
  fill(document.body, form);
  input.focus();
}

async function run() {
  const [tabs, state, failure, content] = [h('nav'), h('span', { role: 'status' }), h('div'), h('div')];
  const signOut = () => {
    api.token.forget();
    location.reload();
  };
  const header = h(
    'header',
    '',
    brand(),
    tabs,
    state,
    h('button', { className: 'link', onclick: signOut }, 'Sign out')
  );
  fill(document.body, header, h('main', 'stack', failure, content));

  /** @type {api.Health[]} */
  let samples = [];
  let page = open();

  function open() {
    const [current, , build] = PAGES.find(([hash]) => hash === location.hash) ?? PAGES[0];
    fill(tabs, ...PAGES.map(([href, title]) => h('a', { href, ariaCurrent: href === current ? 'page' : null }, title)));
    const opened = build();
    fill(content, opened.element);
    const latest = samples.at(-1);
    if (latest) opened.update?.(latest, samples);
    return opened;
  }
  onhashchange = () => (page = open());

  for (; ; await new Promise((resolve) => setTimeout(resolve, POLL_MS))) {
    try {
      const health = await api.health();
      samples = [...samples.filter(({ now_ms }) => now_ms >= health.now_ms - WINDOW_MS), health];
      const [tone, word] = verdict(health);
      if (state.textContent !== word) fill(state, badge(tone, word));
      fill(failure);
      page.update?.(health, samples);
    } catch (error) {
      if (error instanceof api.Refused) return signIn(error.message);
      fill(state, badge('bad', 'Unknown'));
      fill(
        failure,
        notice('bad', `${error instanceof Error ? error.message : error}. What is shown may be out of date.`)
      );
    }
  }
}

// A link may bring the token in its fragment, which browsers do not send. It leaves the address bar at once.
if (location.hash.startsWith('#token=')) {
  api.token.set(decodeURIComponent(location.hash.slice('#token='.length)));
  history.replaceState(null, '', location.pathname);
}
if (api.token.get()) run();
else signIn();
