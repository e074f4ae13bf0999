// The fields that describe a device. They outlive the pages, so the user who was looked at is still there when a
// document is.
import { field, h, textInput } from './dom.js';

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

/**
 * A device's claims and parameters are not stored.
 * @param {Omit<import('./api.js').DeviceForm, 'claims' | 'parameters'>} device
 */
export function fillDevice(device) {
  user.value = device.user;
  claims.value = '';
  parameters.value = '';
  subscriptions.value = device.subscriptions;
  defaults.checked = device.include_defaults;
}
