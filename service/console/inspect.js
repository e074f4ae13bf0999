// Why a row is, or is not, on a device: what a user gets, and where a document goes.
import * as api from './api.js';
import { badge, card, code, count, h, load, note, notice, prose, table } from './dom.js';

const BUCKETS_SHOWN = 200;

/** The fields outlive the pages, so that the user who was looked at is still there when a document is. */
const fields = {
  user: h('input', { placeholder: 'the sub of their token' }),
  claims: h('input', { placeholder: '{"role": "admin"}' }),
  parameters: h('input', { placeholder: '{"store": 7}' }),
  subscriptions: h('input', { placeholder: '[{"stream": "list", "parameters": {"id": "a"}}]' }),
  collection: h('input', { placeholder: 'todos', required: true }),
  id: h('input', { placeholder: 'text, a number, hex digits or extended JSON', required: true })
};
for (const input of Object.values(fields)) Object.assign(input, { spellcheck: false, autocomplete: 'off' });

/**
 * @param {string} name
 * @param {HTMLInputElement} input
 */
const field = (name, input) => h('label', '', name, input);

const userFields = () => [
  field('User', fields.user),
  field('Other claims', fields.claims),
  field('Connection parameters', fields.parameters),
  field('Subscriptions', fields.subscriptions)
];

/** The JSON fields travel as they were typed, since JavaScript would round a large integer. */
function device() {
  const { user, claims, parameters, subscriptions } = fields;
  return { user: user.value, claims: claims.value, parameters: parameters.value, subscriptions: subscriptions.value };
}

/**
 * @param {string} action
 * @param {() => void} submit
 * @param {Node[]} children
 */
function form(action, submit, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return h('form', { onsubmit }, ...children, h('button', 'primary', action));
}

/** @param {string | undefined} json */
function cell(json) {
  if (json === undefined) return '';
  const isText = json.startsWith('"');
  const text = isText ? JSON.parse(json) : json;
  return h('span', { className: isText ? 'value' : 'value literal', title: text }, text);
}

/** One table for each of the device's tables. */
function rowTables(/** @type {api.Row[]} */ rows) {
  return [...Map.groupBy(rows, (row) => row.table)].flatMap(([name, rows]) => {
    const columns = [...new Set(rows.flatMap((row) => row.columns.map(([column]) => column)))];
    const others = columns.filter((column) => column !== 'id');
    const cells = rows.map((row) => {
      const values = new Map(row.columns);
      return [code(row.id), ...others.map((column) => cell(values.get(column)))];
    });
    // The space keeps a column's own name from being read as an alignment.
    return [h('h3', '', name), table(['id', ...others.map((column) => ` ${column}`)], cells)];
  });
}

/** @returns {import('./main.js').Page} */
export function user() {
  const result = h('div', 'stack');
  const search = h('input', { type: 'search', placeholder: 'Find a row by id', ariaLabel: 'Find a row by id' });

  /** @param {string | null} wanted */
  async function holdings(wanted) {
    const asked = JSON.stringify({ device: device(), bucket: wanted, search: search.value });
    const { buckets, warnings, bucket, rows, has_more } = await api.holdings(asked);
    const list = buckets.slice(0, BUCKETS_SHOWN).map(({ name, streams, priority, ops }) => {
      const onclick = () => load(result, () => holdings(name));
      return h(
        'button',
        { className: 'bucket', ariaCurrent: String(name === bucket), onclick },
        code(name),
        h('span', 'note', `${streams.join(', ')} · priority ${priority} · ${count(ops)} ops`)
      );
    });
    return [
      ...warnings.map((warning) => notice('busy', warning)),
      h(
        'div',
        'split',
        card(
          `Buckets (${count(buckets.length)})`,
          h('div', 'buckets', ...list),
          buckets.length > list.length && note(`The first ${list.length} are listed.`),
          !buckets.length && note('No stream gives this user a bucket.')
        ),
        bucket !== null &&
          card(
            `Rows (${count(rows.length)}${has_more ? ' and more' : ''})`,
            form('Find', () => load(result, () => holdings(bucket)), search),
            ...rowTables(rows),
            !rows.length && note(search.value ? 'No row of this bucket has that in its id.' : 'This bucket is empty.')
          )
      )
    ];
  }

  function submit() {
    search.value = '';
    load(result, () => holdings(null));
  }
  const about = note(
    'What a device with this token would download now. Streams that subscribe by default are included.'
  );
  return { element: h('div', 'stack', card('View as user', about, form('View', submit, ...userFields())), result) };
}

function streamCard(/** @type {api.Verdict} */ { name, placements, lookups, obstacles }) {
  const holder = (/** @type {boolean | null} */ isHeld) =>
    isHeld !== null &&
    (isHeld ? badge('good', 'The user holds this bucket') : badge('bad', 'The user does not hold this bucket'));
  return card(
    `Stream ${name}`,
    ...placements.flatMap(({ bucket, is_held, conditions, row }) => [
      h('p', '', 'In bucket ', code(bucket), ' ', holder(is_held)),
      conditions.length > 0 && h('p', 'note', 'A user gets it if ', code(conditions.join(' AND '))),
      ...rowTables([row])
    ]),
    ...lookups.map((lookup) => h('p', '', badge('plain', 'Lookup'), ' ', code(lookup))),
    // With OR, one branch may hold the document while another does not.
    ...obstacles.map((obstacle) =>
      h(
        'p',
        '',
        placements.length ? badge('plain', 'Not by this branch') : badge('bad', 'Kept out'),
        ' ',
        prose(obstacle)
      )
    )
  );
}

/** @returns {import('./main.js').Page} */
export function trace() {
  const result = h('div', 'stack');
  async function explanation() {
    const asked = { collection: fields.collection.value.trim(), id: fields.id.value };
    const hasDevice = Object.values(device()).some(Boolean);
    const { document, streams } = await api.explain(JSON.stringify({ ...asked, device: hasDevice ? device() : null }));
    return [...streams.map(streamCard), card('In MongoDB now', h('pre', '', document))];
  }
  const about = note('Which streams hold a document, or what keeps it out. Name a user to see whether they get it.');
  const inputs = [field('Collection', fields.collection), field('_id', fields.id), ...userFields()];
  const asking = form('Trace', () => load(result, explanation), ...inputs);
  return { element: h('div', 'stack', card('Trace a document', about, asking), result) };
}
