// What is stored. Finding the largest buckets visits them all, so this page loads once and does not poll.
import * as api from './api.js';
import { bytes, card, code, count, h, lines, note, table } from './dom.js';
import { askAt, load } from './load.js';

const NUMBERS = ['Rows', 'Ops', 'Stored'];

const ANYONE = { user: '', claims: '', parameters: '', subscriptions: '', include_defaults: true };

function whose(/** @type {api.BucketSize} */ { view, key, owner: { parameters, conditions, example } }) {
  const onclick = example?.id ? askAt('#document', { ...example, device: ANYONE }) : null;
  return lines(
    code(parameters ? view + parameters : `${view}, key ${key.slice(-12)}`),
    conditions.length > 0 && h('p', 'note', 'Granted if ', code(conditions.join(' AND '))),
    onclick && h('a', { className: 'link', href: '#document', onclick }, 'Trace one of its documents')
  );
}

async function contents() {
  const { sizes, buckets } = await api.stored();
  /** @type {[string, number][]} */
  const parts = [
    ['Buckets', sizes.segments],
    ['Lookups', sizes.lookups],
    ['Ledger', sizes.ledger]
  ];
  const figures = parts.map(([name, size]) => card(name, h('p', 'figure', h('strong', '', bytes(size)), ' on disk')));
  const rows = buckets.map((bucket) => [
    whose(bucket),
    h('progress', { max: Math.max(buckets[0].rows, 1), value: bucket.rows }),
    count(bucket.rows),
    count(bucket.ops),
    bytes(bucket.bytes)
  ]);
  return [
    h('div', 'plots', ...figures),
    card(
      'Largest buckets',
      rows.length > 0 && table(['Bucket', '', ...NUMBERS], rows, NUMBERS),
      rows.length === 0 && note('No bucket holds a row.')
    )
  ];
}

/** @returns {import('./main.js').Page} */
export function buckets() {
  const element = h('div', 'stack');
  load(element, contents);
  return { element };
}
