// Building blocks of the pages. Strings become text nodes: nothing here parses markup, and the CSP forbids it.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> | string} properties A string is the class.
 * @param {Child[]} children
 */
export function h(tag, properties = '', ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === 'string' ? { className: properties } : properties);
  fill(element, ...children);
  return element;
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export const card = (title, ...children) => h('section', 'card', h('h2', '', title), ...children);

/**
 * @param {'good' | 'busy' | 'bad' | 'plain'} tone
 * @param {string} text
 */
export const badge = (tone, text) => h('span', `badge ${tone}`, text);

/** A message of the service, which quotes code in backticks. */
export const prose = (/** @type {string} */ text) =>
  h('span', '', ...text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h('code', '', part) : part)));

export const note = (/** @type {string} */ text) => h('p', 'note', text);
export const code = (/** @type {string} */ text) => h('code', { title: text }, text);

/**
 * @param {'busy' | 'bad'} tone
 * @param {string} text
 */
export const notice = (tone, text) => h('p', { className: `notice ${tone}`, role: 'alert' }, prose(text));

/**
 * @param {string[]} headings One that starts with # heads a column of numbers.
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const align = (/** @type {number} */ column) => (headings[column].startsWith('#') ? 'number' : '');
  const head = h('tr', '', ...headings.map((heading, column) => h('th', align(column), heading.replace(/^#/, ''))));
  const body = rows.map((cells) => h('tr', '', ...cells.map((cell, column) => h('td', align(column), cell))));
  return h('div', 'scroll', h('table', '', h('thead', '', head), h('tbody', '', ...body)));
}

/** @type {WeakMap<Element, object>} */
const latestLoads = new WeakMap();

/**
 * Shows what `render` gives, or why it failed. An answer that a later call has overtaken is dropped.
 * @param {HTMLElement} element
 * @param {() => Promise<Child[]>} render
 */
export async function load(element, render) {
  const call = {};
  latestLoads.set(element, call);
  element.ariaBusy = 'true';
  const children = await render().catch((error) => [notice('bad', error.message)]);
  if (latestLoads.get(element) !== call) return;
  element.ariaBusy = null;
  fill(element, ...children);
}

export const count = (/** @type {number} */ value) => Math.round(value).toLocaleString('en');
export const date = (/** @type {number} */ ms) => new Date(ms).toLocaleString('sv');

export function bytes(/** @type {number} */ value) {
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), 4);
  return `${(value / 1000 ** power).toFixed(power ? 1 : 0)} ${['B', 'kB', 'MB', 'GB', 'TB'][power]}`;
}

export function duration(/** @type {number} */ ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}
