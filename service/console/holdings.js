// "View as user": the buckets and rows that a device would download.
import * as api from './api.js';
import { deviceFields, fillDevice, linkCaveat, readDevice } from './device-form.js';
import { card, code, count, field, form, h, note, notice, textInput } from './dom.js';
import { ask } from './load.js';
import { rowTables } from './rows.js';

/**
 * @param {api.Holdings} holdings
 * @param {string} search
 * @param {(bucket: string) => void} open
 */
function bucketsCard({ buckets, bucket_count, bucket }, search, open) {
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
    search
      ? note(`${buckets.length ? 'Listed are those that hold' : 'None of them holds'} a row with that in its id.`)
      : bucket_count > buckets.length && note(`${buckets.length} are listed. A search for a row id covers them all.`),
    bucket_count === 0 &&
      note('No stream gives this device a bucket. Check the user’s spelling, claims and subscriptions.')
  );
}

function rowsCard(/** @type {api.Holdings} */ { rows, has_more }) {
  return card(
    `Rows (${count(rows.length)}${has_more ? ' and more' : ''})`,
    ...rowTables(rows),
    !rows.length && note('This bucket is empty.')
  );
}

/** @returns {import('./main.js').Page} */
export function holdings() {
  const result = h('div', 'stack');
  const search = textInput({ placeholder: 'part of a row’s id' });

  /** @param {Parameters<typeof api.holdings>[0]} question */
  async function contents(question) {
    const answer = await api.holdings(question);
    const open = (/** @type {string} */ bucket) => ask(result, { ...question, bucket }, contents);
    const buckets = bucketsCard(answer, question.search.trim(), open);
    return [
      linkCaveat(question.device),
      ...answer.warnings.map((warning) => notice('busy', warning)),
      h('div', 'split', buckets, answer.bucket !== null && rowsCard(answer))
    ];
  }

  // The service opens another bucket if the device lacks the one that was open.
  const view = () => ask(result, { device: readDevice(), bucket: history.state?.bucket, search: search.value }, contents);
  if (history.state) {
    fillDevice(history.state.device);
    search.value = history.state.search;
    view();
  }
  const asking = form('View', view, ...deviceFields(), field('Row id', search));
  return {
    element: h('div', 'stack', card('View as user', note('What this device would download now.'), asking), result)
  };
}
