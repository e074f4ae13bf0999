// What is stored. Finding the largest buckets visits them all, so this page loads once and does not poll.
import * as api from './api.js';
import { bytes, card, code, count, h, load, note, table } from './dom.js';

const NUMBERS = ['Rows', 'Ops', 'Stored'];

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
    code(bucket.view),
    code(bucket.key.slice(-12)),
    h('progress', { max: Math.max(buckets[0].rows, 1), value: bucket.rows }),
    count(bucket.rows),
    count(bucket.ops),
    bytes(bucket.bytes)
  ]);
  return [
    h('div', 'plots', ...figures),
    card(
      'Largest buckets',
      rows.length > 0 && table(['View', 'Key', '', ...NUMBERS], rows, NUMBERS),
      note(rows.length ? 'A bucket’s parameters are stored only as a hash, its key.' : 'No bucket holds a row.')
    )
  ];
}

/** @returns {import('./main.js').Page} */
export function buckets() {
  const element = h('div', 'stack');
  load(element, contents);
  return { element };
}
