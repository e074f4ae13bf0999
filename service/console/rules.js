// The rules' history.
import * as api from './api.js';
import { badge, card, date, duration, fill, h, load, note, notice, table } from './dom.js';

/** @type {Record<string, 'good' | 'busy' | 'bad'>} */
const TONES = { active: 'good', requested: 'busy', building: 'busy', failed: 'bad' };

/**
 * The text with its line numbers. Lines that the version before it lacks are marked.
 * @param {api.Deployment} deployment
 * @param {api.Deployment | undefined} before
 */
function listing({ version, rules, error }, before) {
  const known = new Set((before?.rules ?? rules).split(/\r?\n/));
  const lines = rules.trimEnd().split(/\r?\n/);
  return card(
    `Version ${version}`,
    error && notice('bad', error),
    h('ol', 'listing', ...lines.map((line) => h('li', known.has(line) ? '' : 'new', line))),
    before && note(`Marked lines are not in version ${before.version}.`)
  );
}

async function history() {
  const all = await api.deployments();
  if (!all.length) return [card('Deployments', note('No rules have been deployed.'))];
  const text = h('div', '', listing(all[0], all[1]));
  const rows = all.map((deployment, index) => {
    const { version, state, origin, requested_at_ms, activated_at_ms } = deployment;
    const onclick = () => fill(text, listing(deployment, all[index + 1]));
    return [
      h('button', { className: 'link', onclick }, `Version ${version}`),
      badge(TONES[state] ?? 'plain', state),
      origin,
      date(requested_at_ms),
      activated_at_ms === null ? '' : duration(activated_at_ms - requested_at_ms)
    ];
  });
  return [card('Deployments', table(['Rules', 'State', 'From', 'Requested', '#Built in'], rows)), text];
}

/** @returns {import('./main.js').Page} */
export function rules() {
  const element = h('div', 'stack');
  let shown = '';
  return {
    element,
    update({ deployment, next_deployment }) {
      const versions = `${deployment} ${next_deployment}`;
      if (versions !== shown) load(element, history);
      shown = versions;
    }
  };
}
