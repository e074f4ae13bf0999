// "View as user": the buckets and rows that a device would download.
import * as api from './api.js';
import { deviceFields, readDevice } from './device-form.js';
import { card, code, count, field, form, h, load, note, notice, textInput } from './dom.js';
import { rowTables } from './rows.js';

/**
 * @param {api.Holdings} holdings
 * @param {(bucket: string) => void} open
 */
function bucketsCard({ buckets, bucket_count, bucket }, open) {
  const buttons = buckets.map(({ name, streams, priority, ops }) =>
    h(
      'button',
      { className: 'bucket', ariaCurrent: String(name === bucket), onclick: () => open(name) },
      code(name),
      h('span', 'note', `${streams.join(', ')} · priority ${priority} · ${count(ops)} ops`)
    )
  );
  return card(
    `Buckets (${count(bucket_count)})`,
    h('div', 'buckets', ...buttons),
    bucket_count > buckets.length && note(`${buckets.length} are listed. To find a row in any of them, trace it.`),
    bucket_count === 0 &&
      note('No stream gives this device a bucket. Check the user’s spelling, claims and subscriptions.')
  );
}

/**
 * @param {api.Holdings} holdings
 * @param {string} search
 */
function rowsCard({ rows, has_more }, search) {
  return card(
    `Rows (${count(rows.length)}${has_more ? ' and more' : ''})`,
    ...rowTables(rows),
    !rows.length && note(search ? 'No row of this bucket has that in its id.' : 'This bucket is empty.')
  );
}

/** @returns {import('./main.js').Page} */
export function holdings() {
  const result = h('div', 'stack');
  const search = textInput({ placeholder: 'part of a row’s id' });
  /** @type {string | null} The service opens another if the device lacks this one. */
  let bucket = null;

  /** @param {string} name */
  function open(name) {
    bucket = name;
    load(result, contents);
  }

  async function contents() {
    const question = { device: readDevice(), bucket, search: search.value };
    const answer = await api.holdings(question);
    return [
      ...answer.warnings.map((warning) => notice('busy', warning)),
      h('div', 'split', bucketsCard(answer, open), answer.bucket !== null && rowsCard(answer, question.search))
    ];
  }

  const asking = form('View', () => load(result, contents), ...deviceFields(), field('Row id', search));
  return {
    element: h('div', 'stack', card('View as user', note('What this device would download now.'), asking), result)
  };
}
