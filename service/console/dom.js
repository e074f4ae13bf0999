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
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
const nodes = (children) =>
  children.flatMap((child) => (child ? [typeof child === 'string' ? new Text(child) : child] : []));

/** Nodes of one kind can stand in for each other. */
const kindOf = (/** @type {Node} */ node) =>
  node instanceof HTMLElement ? `${node.nodeName} ${node.classList[0]} ${node.dataset.key}` : node.nodeName;

/**
 * Makes the element's children look like these. It changes the nodes that are there, so the focus, a selection and
 * scroll positions outlive a redraw. Fields, which have state of their own, belong outside what is redrawn.
 * @param {Element} element
 * @param {Child[]} children
 */
export function redraw(element, ...children) {
  const wanted = nodes(children);
  const kinds = new Set(wanted.map(kindOf));
  for (const node of [...element.childNodes]) if (!kinds.has(kindOf(node))) node.remove();
  const focused = document.activeElement;
  for (const [index, node] of wanted.entries()) {
    const rest = [...element.childNodes].slice(index);
    const same = rest.find((present) => kindOf(present) === kindOf(node));
    if (!same || same !== rest[0]) element.insertBefore(same ?? node, rest[0] ?? null);
    if (same) copy(node, same);
  }
  // A node that has moved has lost the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
  for (const node of [...element.childNodes].slice(wanted.length)) node.remove();
}

/**
 * @param {Node} from
 * @param {Node} to
 */
function copy(from, to) {
  if (to.nodeValue !== from.nodeValue) to.nodeValue = from.nodeValue;
  if (!(from instanceof Element && to instanceof Element)) return;
  for (const name of to.getAttributeNames()) if (!from.hasAttribute(name)) to.removeAttribute(name);
  for (const { name, value } of from.attributes) if (to.getAttribute(name) !== value) to.setAttribute(name, value);
  if (from instanceof HTMLElement && to instanceof HTMLElement) to.onclick = from.onclick;
  redraw(to, ...from.childNodes);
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

/** A cell of several lines, which wraps even in the middle of a long id. */
export const lines = (/** @type {Child[]} */ ...children) => h('div', 'lines', ...children);

export const note = (/** @type {string} */ text) => h('p', 'note', text);
export const code = (/** @type {string} */ text) => h('code', { title: text }, text);

/**
 * @param {'good' | 'busy' | 'bad'} tone
 * @param {string} text
 */
export const notice = (tone, text) => h('p', { className: `notice ${tone}`, role: 'alert' }, prose(text));

/**
 * On a phone each row becomes a block, whose cells carry their headings.
 * @param {string[]} headings
 * @param {Child[][]} rows A row is known by its first cell.
 * @param {string[]} [numbers] The headings of the columns that hold numbers.
 */
export function table(headings, rows, numbers = []) {
  const align = (/** @type {string} */ heading) => (numbers.includes(heading) ? 'number' : '');
  const body = rows.map((values) => {
    const cells = headings.map((heading, column) => {
      const cell = h('td', align(heading), values[column]);
      cell.dataset.heading = heading;
      return cell;
    });
    const row = h('tr', '', ...cells);
    row.dataset.key = cells[0].textContent;
    return row;
  });
  const head = h('tr', '', ...headings.map((heading) => h('th', align(heading), heading)));
  return h('div', 'scroll', h('table', '', h('thead', '', head), h('tbody', '', ...body)));
}

/**
 * @param {string} name
 * @param {HTMLInputElement} input
 */
export const field = (name, input) => h('label', '', name, input);

/** A field for ids and JSON, which a phone must not correct or capitalise. */
export const textInput = (/** @type {Partial<HTMLInputElement>} */ properties) =>
  h('input', { spellcheck: false, autocomplete: 'off', autocapitalize: 'off', ...properties });

/**
 * @param {string} action
 * @param {() => void} submit
 * @param {Child[]} children
 */
export function form(action, submit, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return h('form', { onsubmit }, ...children, h('button', 'primary', action));
}

export const count = (/** @type {number} */ value) => Math.round(value).toLocaleString('en');
export const date = (/** @type {number} */ ms) => new Date(ms).toLocaleString('sv');
export const time = (/** @type {number} */ ms) => h('time', '', date(ms));

/**
 * @param {number} ms
 * @param {number} nowMs By the clock that `ms` was read from.
 */
export const ago = (ms, nowMs) => (nowMs - ms < 2000 ? 'just now' : `${duration(nowMs - ms)} ago`);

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
