// Health at a glance.
import * as api from './api.js';
import { badge, card, code, count, date, duration, fill, h, load, note, notice, prose, table } from './dom.js';
import { plot } from './plot.js';

const BEHIND_AFTER_SECONDS = 10;

/**
 * The one thing to know about replication, the worst first.
 * @param {api.Health} health
 * @returns {[tone: 'good' | 'busy' | 'bad', word: string, explanation: string | null]}
 */
export function verdict({ stall, lag_seconds, deployment, next_deployment }) {
  if (stall) return ['bad', 'Stalled', `Writes do not reach clients: ${stall}`];
  if (!deployment && !next_deployment) return ['busy', 'No rules', 'Clients are refused until rules are deployed.'];
  if (!deployment) return ['busy', 'First snapshot', 'Clients are refused until it is complete.'];
  if (lag_seconds > BEHIND_AFTER_SECONDS) return ['busy', 'Catching up', null];
  return ['good', next_deployment ? 'Deploying' : 'Replicating', null];
}

/**
 * @param {string} name
 * @param {import('./dom.js').Child} value
 * @param {string} detail
 */
const fact = (name, value, detail) => h('div', '', h('dt', '', name), h('dd', '', value), h('dd', 'note', detail));

function facts(/** @type {api.Health} */ health) {
  const { now_ms, lsn, report, checkpoint_at_ms, deployment, next_deployment } = health;
  const ago = (/** @type {number} */ ms) => (now_ms - ms < 2000 ? 'just now' : `${duration(now_ms - ms)} ago`);
  return h(
    'dl',
    'card facts',
    fact(
      'Source',
      code(health.source ?? 'not in this config'),
      report.moved_at_ms ? `heard ${ago(report.moved_at_ms)}` : ''
    ),
    fact(
      'Leader',
      code(health.leader ?? 'none'),
      health.leader ? `${count(report.documents)} documents replicated` : ''
    ),
    fact('LSN', code(lsn?.split('|')[0] ?? 'none'), lsn ? date(parseInt(lsn.slice(0, 8), 16) * 1000) : ''),
    fact('Storage', code(health.storage), `served by sakia ${health.version}`),
    fact(
      'Rules',
      deployment ? `version ${deployment}` : 'none',
      next_deployment ? `version ${next_deployment} is being built` : 'no deployment in progress'
    ),
    fact(
      'Checkpoint',
      code(checkpoint_at_ms ? health.checkpoint : 'none'),
      checkpoint_at_ms ? `published ${ago(checkpoint_at_ms)}` : ''
    )
  );
}

/** @param {api.Health[]} history */
function plots(history) {
  /** @param {(health: api.Health) => number} read */
  const level = (read) => history.map((health) => ({ at: health.now_ms, value: read(health) }));
  /** @param {(health: api.Health) => number} read A counter, which starts again with its process. */
  const rate = (read) =>
    level(read).flatMap(({ at, value }, index, totals) => {
      // Over a few samples, since the leader reports only when it commits.
      const before = totals[Math.max(0, index - 3)];
      return at > before.at ? [{ at, value: (Math.max(0, value - before.value) * 1000) / (at - before.at) }] : [];
    });
  return [
    plot(
      'Lag',
      's behind MongoDB',
      level(({ lag_seconds }) => lag_seconds)
    ),
    plot(
      'Replicated',
      'documents/s',
      rate(({ report }) => report.documents)
    ),
    plot(
      'Sent by this process',
      'ops/s',
      rate(({ process }) => process.ops_sent)
    ),
    plot(
      'Connections',
      'to this process',
      level(({ process }) => process.connections)
    )
  ];
}

function scans(/** @type {api.Health} */ { scans, next_deployment }) {
  if (!scans.length) return null;
  const rows = scans.map(({ collection, scanned, estimate }) => [
    code(collection),
    h('progress', { max: Math.max(estimate ?? 0, scanned, 1), value: scanned }),
    count(scanned),
    estimate === null ? 'unknown' : count(estimate)
  ]);
  const title = next_deployment ? `Snapshot for rules version ${next_deployment}` : 'Snapshot';
  return card(title, table(['Collection', 'Progress', '#Scanned', '#Estimated'], rows));
}

async function skippedList(/** @type {number} */ total) {
  if (!total) return [h('p', '', badge('good', 'None'), ' Every document that the rules select is synced.')];
  const skipped = await api.skipped();
  const rows = skipped.map(({ collection, id, reason }) => [code(collection), code(id), prose(reason)]);
  const shown = skipped.length < total ? `The first ${skipped.length} of ${count(total)}. ` : '';
  return [table(['Collection', '_id', 'Reason'], rows), note(`${shown}A document leaves this list when it is mended.`)];
}

/** @returns {import('./main.js').Page} */
export function overview() {
  const [notices, summary, graphs, progress, skipped] = ['stack', '', 'plots', '', ''].map((name) => h('div', name));
  let shown = { skipped: -1, at: 0 };
  return {
    element: h('div', 'stack', notices, summary, graphs, progress, card('Skipped documents', skipped)),
    update(health, history) {
      const [tone, , explanation] = verdict(health);
      const { error, last_error, warnings } = health.report;
      const messages = [
        explanation && notice(tone === 'bad' ? 'bad' : 'busy', explanation),
        ...warnings.map((warning) => notice('busy', warning)),
        !error && last_error && note(`Last error, at ${date(last_error[1])}: ${last_error[0]}`)
      ];
      // Each new alert is read aloud by a screen reader.
      const next = h('div', '', ...messages);
      if (next.textContent !== notices.textContent) fill(notices, ...next.childNodes);
      // Redrawing would undo the selection of someone who is copying a value.
      if (!getSelection()?.containsNode(summary, true)) fill(summary, facts(health));
      fill(graphs, ...plots(history));
      fill(progress, scans(health));
      if (shown.skipped !== health.skipped || health.now_ms - shown.at > 30_000) {
        shown = { skipped: health.skipped, at: health.now_ms };
        load(skipped, () => skippedList(health.skipped));
      }
    }
  };
}
