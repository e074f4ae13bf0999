// The frame of the console: signing in, the tabs, and the poll of the service's health that every page shares.
import * as api from './api.js';
import { buckets } from './buckets.js';
import { devices } from './devices.js';
import { badge, date, field, form, h, note, notice, redraw } from './dom.js';
import { holdings } from './holdings.js';
import { retry } from './load.js';
import { overview, verdict } from './overview.js';
import { WINDOW_MS } from './plot.js';
import { rules } from './rules.js';
import { trace } from './trace.js';

/** @typedef {{ element: HTMLElement, update?: (health: api.Health, history: api.Health[]) => void }} Page */

const POLL_MS = 1000;

const PAGES = [
  { hash: '#overview', title: 'Overview', open: overview },
  { hash: '#rules', title: 'Rules', open: rules },
  { hash: '#buckets', title: 'Buckets', open: buckets },
  { hash: '#devices', title: 'Devices', open: devices },
  { hash: '#user', title: 'View as user', open: holdings },
  { hash: '#document', title: 'Trace a document', open: trace }
];

const brand = () => h('h1', '', h('img', { src: 'console/icon.svg', alt: '' }), 'sakia');

/** @param {string} [refusal] */
function signIn(refusal) {
  api.token.forget();
  onhashchange = null;
  const input = h('input', { type: 'password', required: true, autocomplete: 'current-password' });
  function submit() {
    api.token.set(input.value);
    run();
  }
  const hint = refusal
    ? notice('bad', refusal)
    : note('One of api.tokens in the config. It is kept until this tab closes.');
  const box = form('Sign in', submit, brand(), field('Admin token', input), hint);
  box.className = 'card sign-in';
  document.body.replaceChildren(box);
  input.focus();
}

function signOut() {
  api.token.forget();
  location.reload();
}

async function run() {
  const tabs = h('nav');
  const state = h('span', { role: 'status' });
  const failure = h('div');
  const content = h('div', { tabIndex: -1 });
  const header = h(
    'header',
    '',
    brand(),
    tabs,
    state,
    h('button', { className: 'link', onclick: signOut }, 'Sign out')
  );
  document.body.replaceChildren(header, h('main', 'stack', failure, content));

  /** @type {api.Health[]} */
  let samples = [];
  let page = open();

  function open() {
    const current = PAGES.find(({ hash }) => hash === location.hash) ?? PAGES[0];
    const links = PAGES.map((each) =>
      h('a', { href: each.hash, ariaCurrent: each === current ? 'page' : null }, each.title)
    );
    redraw(tabs, ...links);
    document.title = `${current.title} · sakia`;
    const hadFocus = content.contains(document.activeElement);
    const opened = current.open();
    content.replaceChildren(opened.element);
    if (hadFocus) content.focus();
    const latest = samples.at(-1);
    if (latest) opened.update?.(latest, samples);
    return opened;
  }
  onhashchange = () => (page = open());

  /** @param {api.Health} health */
  function showHealth(health) {
    samples = [...samples.filter(({ now_ms }) => now_ms >= health.now_ms - WINDOW_MS), health];
    const { tone, word } = verdict(health);
    redraw(state, badge(tone, word));
    redraw(failure);
    retry(content, content.classList.contains('stale'));
    content.classList.remove('stale');
    page.update?.(health, samples);
  }

  /** @param {string} cause */
  function showSilence(cause) {
    const latest = samples.at(-1);
    redraw(state, badge('bad', 'No answer'));
    redraw(failure, notice('bad', latest ? `${cause}. What is shown is from ${date(latest.now_ms)}.` : cause));
    content.classList.add('stale');
  }

  for (; ; await new Promise((resolve) => setTimeout(resolve, POLL_MS))) {
    const answer = await api.health().catch((/** @type {Error} */ error) => error);
    if (answer instanceof api.Refused) return signIn(answer.message);
    if (answer instanceof Error) showSilence(answer.message);
    else showHealth(answer);
  }
}

/** A link may bring the token in its fragment, which browsers do not send. It leaves the address bar at once. */
function takeTokenFromLink() {
  // A token's `+` is no space.
  const token = new URLSearchParams(location.hash.slice(1).replaceAll('+', '%2B')).get('token');
  if (token === null) return false;
  api.token.set(token);
  history.replaceState(null, '', location.pathname);
  return true;
}

addEventListener('hashchange', () => takeTokenFromLink() && location.reload());
takeTokenFromLink();
if (api.token.get()) run();
else signIn();
