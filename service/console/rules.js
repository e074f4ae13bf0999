// The rules' history.
import * as api from './api.js';
import { badge, card, date, duration, h, note, notice, redraw, table } from './dom.js';
import { load } from './load.js';

/** @type {Record<string, 'good' | 'busy' | 'bad'>} */
const TONES = { active: 'good', requested: 'busy', building: 'busy', switching: 'busy', failed: 'bad' };

const REFRESH_MS = 10_000;

/**
 * The text with its line numbers. Lines that were not in force before it are marked.
 * @param {api.Deployment} deployment
 * @param {api.Deployment[]} all Newest first.
 */
function listing({ version, state, rules, error }, all) {
  const before = all.find((other) => other.version < version && other.activated_at_ms !== null);
  const known = new Set((before?.rules ?? rules).split(/\r?\n/));
  const lines = rules.trimEnd().split(/\r?\n/);
  return card(
    `Version ${version}, ${state === 'active' ? 'in force' : 'not in force'}`,
    error && notice('bad', error),
    h('ol', 'listing', ...lines.map((line) => h('li', known.has(line) ? '' : 'new', line))),
    before && note(`Marked lines are not in version ${before.version}.`)
  );
}

/** @returns {import('./main.js').Page} */
export function rules() {
  const element = h('div', 'stack');
  /** @type {number | undefined} Until someone picks a version, the page follows the one in force. */
  let picked;

  /** @param {api.Deployment[]} all */
  function contents(all) {
    const opened =
      all.find(({ version }) => version === picked) ?? all.find(({ state }) => state === 'active') ?? all[0];
    if (!opened) return [card('Deployments', note('No rules have been deployed.'))];
    const rows = all.map(({ version, state, origin, requested_at_ms, activated_at_ms }) => {
      function onclick() {
        picked = version;
        redraw(element, ...contents(all));
      }
      const ariaCurrent = String(version === opened.version);
      return [
        h('button', { className: 'link', ariaCurrent, onclick }, `Version ${version}`),
        badge(TONES[state] ?? 'plain', state),
        origin,
        date(requested_at_ms),
        activated_at_ms !== null && duration(activated_at_ms - requested_at_ms)
      ];
    });
    const headings = ['Rules', 'State', 'From', 'Requested', 'Built in'];
    return [card('Deployments', table(headings, rows, ['Built in'])), listing(opened, all)];
  }

  let shown = { versions: '', at: 0 };
  return {
    element,
    update({ deployment, next_deployment, now_ms }) {
      const versions = JSON.stringify([deployment, next_deployment]);
      if (versions === shown.versions && now_ms - shown.at < REFRESH_MS) return;
      shown = { versions, at: now_ms };
      load(element, async () => contents(await api.deployments()));
    }
  };
}
