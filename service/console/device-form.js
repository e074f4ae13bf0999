// The fields that describe a device. They outlive the pages, so the user who was looked at is still there when a
// document is.
import { field, h, note, notice, textInput } from './dom.js';

const LINKED_KEY = 'sakia-linked-device';

const user = textInput({ placeholder: 'the sub of their token' });
const claims = textInput({ placeholder: '{"role": "admin"}, or a token' });
const parameters = textInput({ placeholder: '{"store": 7}' });
const subscriptions = textInput({ placeholder: 'news, list={"id": "a"}' });
const defaults = h('input', { type: 'checkbox', checked: true });

export const deviceFields = () => [
  field('User', user),
  field('Other claims', claims),
  field('Connection parameters', parameters),
  field('Subscriptions', subscriptions),
  h('label', 'check', defaults, 'Default streams')
];

/**
 * The JSON travels as it was typed, since JavaScript would round a large integer.
 * @returns {import('./api.js').DeviceForm}
 */
export const readDevice = () => ({
  user: user.value,
  claims: claims.value,
  parameters: parameters.value,
  subscriptions: subscriptions.value,
  include_defaults: defaults.checked
});

export function fillDevice(/** @type {import('./api.js').DeviceForm} */ device) {
  user.value = device.user;
  claims.value = device.claims;
  parameters.value = device.parameters;
  subscriptions.value = device.subscriptions;
  defaults.checked = device.include_defaults;
}

/** A device's link cannot bring all that the device has said, and an answer must not pass for more than it is. */
export function linkCaveat(/** @type {import('./api.js').DeviceForm} */ device) {
  const linked = JSON.parse(sessionStorage.getItem(LINKED_KEY) ?? 'null');
  if (JSON.stringify(linked?.form) !== JSON.stringify(device)) return null;
  return linked.isWhole
    ? note('The device’s other claims and its connection parameters are not stored. Add them if the rules read any.')
    : notice('busy', 'This device’s subscriptions are too large to store, so this answer leaves them out. Add them.');
}

export function noteLink(/** @type {import('./api.js').Device} */ { form, is_form_whole }) {
  sessionStorage.setItem(LINKED_KEY, JSON.stringify({ form, isWhole: is_form_whole }));
}
