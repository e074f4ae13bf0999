// "Trace a document": why a row is, or is not, on a device.
import * as api from './api.js';
import { deviceFields, fillDevice, linkCaveat, readDevice } from './device-form.js';
import { badge, card, code, count, field, form, h, note, notice, prose, textInput } from './dom.js';
import { ask } from './load.js';
import { rowTables } from './rows.js';

const collection = textInput({ placeholder: 'todos', required: true });
const id = textInput({ placeholder: 'text, a number, hex digits or extended JSON', required: true });

function placement(/** @type {api.Placement} */ { bucket, alike, is_granted, reasons, conditions, row }) {
  const access = is_granted ? badge('good', 'Granted') : badge('bad', 'Not granted');
  return h(
    'div',
    'placement',
    h('p', '', is_granted !== null && access, ' In bucket ', code(bucket), alike > 0 && ` and ${count(alike)} more like it`),
    ...reasons.map((reason) => h('p', '', prose(reason))),
    is_granted === null &&
      conditions.length > 0 &&
      h('p', 'note', 'A user gets it if ', code(conditions.join(' AND '))),
    ...rowTables([row])
  );
}

function streamCard(/** @type {api.StreamTrace} */ { name, placements, placement_count, lookups, obstacles }) {
  // With OR, one branch may hold the document while another does not.
  const keptOut = () => (placement_count > 0 ? badge('plain', 'Not by this branch') : badge('bad', 'Kept out'));
  const unlisted = placements.reduce((rest, { alike }) => rest - 1 - alike, placement_count);
  return card(
    `Stream ${name}`,
    ...placements.map(placement),
    unlisted > 0 && note(`And ${count(unlisted)} more. Granted buckets come first.`),
    ...lookups.map((lookup) => h('p', '', badge('plain', 'Subquery'), ' ', prose(lookup))),
    ...obstacles.map((obstacle) => h('p', '', keptOut(), ' ', prose(obstacle)))
  );
}

/** @param {Parameters<typeof api.trace>[0]} question */
async function contents(question) {
  const { is_sent, summary, notes, streams, document } = await api.trace(question);
  return [
    is_sent === null ? h('p', '', prose(summary)) : notice(is_sent ? 'good' : 'bad', summary),
    linkCaveat(question.device),
    ...notes.map((text) => notice('busy', text)),
    ...streams.map(streamCard),
    card('In MongoDB now', h('pre', '', document))
  ];
}

/** @returns {import('./main.js').Page} */
export function trace() {
  const result = h('div', 'stack');
  const about = note('Which streams hold a document, or what keeps it out. Name a user to see whether they get it.');
  const fields = [field('Collection', collection), field('_id', id), ...deviceFields()];
  const run = () => ask(result, { collection: collection.value, id: id.value, device: readDevice() }, contents);
  if (history.state) {
    collection.value = history.state.collection;
    id.value = history.state.id;
    fillDevice(history.state.device);
    run();
  }
  const asking = form('Trace', run, ...fields);
  return { element: h('div', 'stack', card('Trace a document', about, asking), result) };
}
