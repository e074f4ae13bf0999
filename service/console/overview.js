// Health at a glance.
import * as api from './api.js';
import { ago, badge, card, code, count, date, duration, h, lines, note, notice, prose, redraw, table, time } from './dom.js';
import { load } from './load.js';
import { plot, runs } from './plot.js';

const BEHIND_AFTER_SECONDS = 10;
/** Shorter holds are part of normal work. */
const HELD_AFTER_SECONDS = 3;
const LISTS_REFRESH_MS = 15_000;

/**
 * The one thing to know about replication, the worst first.
 * @param {api.Health} health
 * @returns {{ tone: 'good' | 'busy' | 'bad', word: string, explanation?: string }}
 */
export function verdict({ stall, hold, lag_seconds, deployment, next_deployment }) {
  if (stall) return { tone: 'bad', word: 'Stalled', explanation: `Writes do not reach clients: ${stall}` };
  if (!deployment) {
    return next_deployment
      ? { tone: 'busy', word: 'First snapshot', explanation: 'Clients are refused until it is complete.' }
      : { tone: 'busy', word: 'No rules', explanation: 'Clients are refused until rules are deployed.' };
  }
  if (hold && hold.age_seconds >= HELD_AFTER_SECONDS) return { tone: 'busy', word: 'Held back' };
  if (lag_seconds > BEHIND_AFTER_SECONDS) return { tone: 'busy', word: 'Catching up' };
  return { tone: 'good', word: next_deployment ? 'Deploying' : 'Replicating' };
}

/**
 * @param {string} name
 * @param {import('./dom.js').Child} value
 * @param {string} detail
 */
const fact = (name, value, detail) => h('div', '', h('dt', '', name), h('dd', '', value), h('dd', 'note', detail));

function replicaFacts(/** @type {api.Health} */ { read_replica, replica_bypass: bypass }) {
  if (!read_replica) return [];
  const detail = bypass
    ? `bypassed for ${duration(bypass.age_seconds * 1000)}, because ${bypass.description}`
    : 'this process reads from it';
  return [fact('Read replica', code(read_replica), detail)];
}

function windowFacts(/** @type {api.Health} */ { window_lag_seconds: lag }) {
  if (lag === 0) return [];
  return [fact('Time windows', badge('busy', `${duration(lag * 1000)} late`), 'many rows cross an edge at once')];
}

function verificationFact(/** @type {api.Health} */ { verification: last, now_ms }) {
  if (!last) return fact('Verified', 'never', 'sakia verify compares MongoDB with the buckets');
  const when = ago(last.at_ms, now_ms);
  return fact('Verified', last.is_sound ? when : badge('bad', `Failed ${when}`), last.verdict);
}

function facts(/** @type {api.Health} */ health) {
  const { now_ms, lsn, lag_seconds, checkpoint_at_ms, deployment, next_deployment } = health;
  return h(
    'dl',
    'card facts',
    fact(
      'Source',
      code(health.source ?? 'not in this config'),
      lag_seconds > 0 ? `devices see it as of ${duration(lag_seconds * 1000)} ago` : 'devices see it as it is'
    ),
    fact(
      'Leader',
      code(health.leader ?? 'none'),
      health.leader ? `${count(health.documents)} documents replicated` : ''
    ),
    fact('LSN', code(lsn?.split('|')[0] ?? 'none'), lsn ? date(parseInt(lsn.slice(0, 8), 16) * 1000) : ''),
    fact('Storage', code(health.storage), `served by sakia ${health.version}`),
    ...replicaFacts(health),
    ...windowFacts(health),
    fact(
      'Rules',
      deployment ? `version ${deployment}` : 'none',
      next_deployment ? `version ${next_deployment.version} is ${next_deployment.state}` : 'no deployment in progress'
    ),
    fact(
      'Checkpoint',
      code(checkpoint_at_ms ? health.checkpoint : 'none'),
      checkpoint_at_ms ? `published ${ago(checkpoint_at_ms, now_ms)}` : ''
    ),
    verificationFact(health)
  );
}

/** @param {api.Health[]} history */
function plots(history) {
  /** @param {(health: api.Health) => number} read */
  const level = (read) => history.map((health) => ({ at: health.now_ms, value: read(health) }));
  /** @param {(health: api.Health) => number} read A counter, which starts again with its process. */
  const rate = (read) =>
    runs(level(read)).flatMap((totals) =>
      totals.flatMap(({ at, value }, index) => {
        // The rate is taken over a few samples, since the leader reports only when it commits.
        const before = totals[Math.max(0, index - 3)];
        return at > before.at ? [{ at, value: (Math.max(0, value - before.value) * 1000) / (at - before.at) }] : [];
      })
    );
  return [
    plot(
      'Lag',
      's behind MongoDB',
      level(({ lag_seconds }) => lag_seconds)
    ),
    plot(
      'Replicated',
      'documents/s',
      rate(({ documents }) => documents)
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

function holdCard(/** @type {api.Health} */ { hold }) {
  const title = 'What holds the checkpoint back';
  if (!hold) return card(title, h('p', '', badge('good', 'Nothing'), ' Changes are published as they arrive.'));
  const tone = hold.age_seconds >= HELD_AFTER_SECONDS ? 'busy' : 'plain';
  const age = badge(tone, `For ${duration(hold.age_seconds * 1000)}`);
  return card(title, h('p', '', age, ` Because ${hold.description} (`, code(hold.cause), ').'));
}

async function refusalList() {
  const { report } = await api.refusals();
  if (!report) return [note('This process takes no uploads. They need a writes section in the rules.')];
  const { hours, rules, latest, error } = report;
  if (error) return [notice('bad', `They cannot be read: ${error}`)];
  if (!rules.length) return [h('p', '', badge('good', 'None'), ` No upload was refused in the last ${hours} hours.`)];
  const rows = rules.map((each) => [
    code(each.rule),
    count(each.count),
    time(each.last_at_ms),
    lines(prose(each.last_message))
  ]);
  const work = latest.map((each) => [
    time(Date.parse(each.at)),
    lines(h('p', '', each.user)),
    lines(code(each.summary), prose(each.message))
  ]);
  return [
    h('h3', '', `By rule, in the last ${hours} hours`),
    table(['Rule', 'Refused', 'Latest', 'Its reason'], rows, ['Refused']),
    h('h3', '', 'The latest'),
    table(['When', 'User', 'Edit'], work),
    h('p', 'note', prose('The work is kept. `sakia uploads list` shows all of it, and `sakia uploads replay` applies it again.'))
  ];
}

function scans(/** @type {api.Health} */ { scans, next_deployment }) {
  if (!scans.length) return null;
  const rows = scans.map(({ collection, scanned, estimate }) => [
    code(collection),
    h('progress', { max: Math.max(estimate, 1), value: scanned }),
    count(scanned),
    count(estimate)
  ]);
  const title = next_deployment ? `Snapshot for rules version ${next_deployment.version}` : 'Snapshot';
  return card(title, table(['Collection', 'Progress', 'Scanned', 'Estimated'], rows, ['Scanned', 'Estimated']));
}

async function skippedList(/** @type {number} */ total) {
  if (!total) return [h('p', '', badge('good', 'None'), ' Every document that the rules select is synced.')];
  const skipped = await api.skipped();
  const rows = skipped.map(({ collection, id, reason }) => [code(collection), code(id), prose(reason)]);
  const shown = skipped.length < total ? `The first ${skipped.length} of ${count(total)}. ` : '';
  return [table(['Collection', '_id', 'Reason'], rows), note(`${shown}A document leaves this list when it is mended.`)];
}

function notices(/** @type {api.Health} */ health) {
  const { tone, explanation } = verdict(health);
  const { stall, last_failure, warnings } = health;
  return [
    explanation && notice(tone, explanation),
    ...warnings.map((warning) => notice('busy', warning)),
    !stall && last_failure && note(`Last error, at ${date(last_failure.at_ms)}: ${last_failure.message}`)
  ];
}

/** @returns {import('./main.js').Page} */
export function overview() {
  const alerts = h('div', 'stack');
  const figures = h('div', 'stack');
  const refusals = h('div', 'stack');
  const skipped = h('div', 'stack');
  let shown = { skipped: -1, at: 0 };
  return {
    element: h('div', 'stack', alerts, figures, card('Refused uploads', refusals), card('Skipped documents', skipped)),
    update(health, history) {
      redraw(alerts, ...notices(health));
      redraw(figures, facts(health), h('div', 'plots', ...plots(history)), holdCard(health), scans(health));
      if (shown.skipped !== health.skipped || health.now_ms - shown.at > LISTS_REFRESH_MS) {
        shown = { skipped: health.skipped, at: health.now_ms };
        load(refusals, refusalList);
        load(skipped, () => skippedList(health.skipped));
      }
    }
  };
}
