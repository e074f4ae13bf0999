// Who is connected to any process, or was lately.
import * as api from './api.js';
import { noteLink } from './device-form.js';
import { ago, badge, card, code, count, duration, field, form, h, lines, note, table, textInput } from './dom.js';
import { ask, askAt, load } from './load.js';

const REFRESH_MS = 5000;
const SUBSCRIPTIONS_SHOWN = 3;

function who(/** @type {api.Device} */ device) {
  function onclick(/** @type {Event} */ click) {
    noteLink(device);
    askAt('#user', { device: device.form, bucket: null, search: '' })(click);
  }
  const link = h('a', { className: 'link', href: '#user', title: 'View as this user', onclick }, device.user);
  return lines(link, note(device.client_id ?? 'no client id'));
}

function streams(/** @type {api.Device} */ { includes_defaults, subscriptions, subscription_count }) {
  const shown = subscriptions.slice(0, SUBSCRIPTIONS_SHOWN);
  const unlisted = subscription_count - shown.length;
  return lines(
    includes_defaults && h('p', '', 'the defaults'),
    ...shown.map((subscription) => h('p', '', code(subscription))),
    unlisted > 0 && note(`and ${count(unlisted)} more`)
  );
}

/**
 * @param {api.Device} device
 * @param {number} nowMs
 */
function connection({ is_connected, process, connected_at_ms, seen_at_ms }, nowMs) {
  if (!is_connected) return lines(badge('plain', 'Away'), note(`last seen ${ago(seen_at_ms, nowMs)}`));
  return lines(
    badge('good', 'Connected'),
    note(`${ago(connected_at_ms, nowMs)}, to ${process ?? 'an unknown process'}`)
  );
}

function standing(/** @type {api.Device} */ { behind_ms, pending_write_checkpoint: pending }) {
  const waiting = pending !== null && note(`waits for write checkpoint ${pending}`);
  if (behind_ms === null) return lines(badge('busy', 'No checkpoint yet'), waiting);
  return lines(behind_ms > 0 ? badge('busy', `${duration(behind_ms)} behind`) : badge('good', 'Up to date'), waiting);
}

/**
 * @param {api.AppVersion[]} versions
 * @param {number} nowMs
 */
function appVersions(versions, nowMs) {
  const rows = versions.map(({ version, devices, connected, seen_at_ms }) => [
    lines(h('p', '', version ?? 'not given')),
    count(devices),
    count(connected),
    ago(seen_at_ms, nowMs)
  ]);
  return card('App versions', table(['Version', 'Devices', 'Connected', 'Last seen'], rows, ['Devices', 'Connected']));
}

async function contents(/** @type {{ user: string }} */ { user }) {
  const { now_ms, total, connected, app_versions, devices } = await api.devices({ user });
  if (total === 0) {
    const none = user.trim()
      ? 'No device of this user is known. Give the whole sub of their token; capitals count.'
      : '';
    return [note(none || 'No device has connected lately.')];
  }
  // The service sorts by time, which would shuffle the rows at each refresh.
  const rank = (/** @type {api.Device} */ { is_connected, user, client_id }) =>
    `${is_connected ? 0 : 1} ${user} ${client_id}`;
  const rows = devices
    .toSorted((a, b) => rank(a).localeCompare(rank(b)))
    .map((device) => [
      who(device),
      lines(
        h('p', '', device.sdk ?? 'unknown'),
        ...Object.entries(device.app_metadata).map(([key, value]) => note(`${key}: ${value}`))
      ),
      connection(device, now_ms),
      streams(device),
      standing(device),
      device.last_error && lines(h('p', '', device.last_error.message), note(ago(device.last_error.at_ms, now_ms)))
    ]);
  return [
    card(
      `${count(connected)} connected, of ${count(total)} known`,
      table(['User', 'SDK', 'Connection', 'Streams', 'Sync', 'Last error'], rows),
      total > devices.length && note(`${devices.length} are listed. Name a user to find theirs.`)
    ),
    ...(app_versions.some(({ version }) => version !== null) ? [appVersions(app_versions, now_ms)] : [])
  ];
}

/** @returns {import('./main.js').Page} */
export function devices() {
  const result = h('div', 'stack');
  /** @type {{ user: string }} */
  let question = history.state ?? { user: '' };
  const input = textInput({ placeholder: 'the sub of their token, or blank for everyone', value: question.user });
  let loadedAt = 0;

  function find() {
    question = { user: input.value };
    ask(result, question, contents);
  }
  return {
    element: h('div', 'stack', card('Devices', form('Find', find, field('User', input))), result),
    update({ now_ms }) {
      if (now_ms - loadedAt < REFRESH_MS || result.ariaBusy) return;
      loadedAt = now_ms;
      load(result, () => contents(question));
    }
  };
}
