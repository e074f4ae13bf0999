// A live plot of one number.
import { count, h } from './dom.js';

/** @typedef {{ at: number, value: number }} Point */

export const WINDOW_MS = 120_000;
/** A poll that succeeds comes at most five seconds after the one before. */
const GAP_MS = 6000;
const WIDTH = 300;
const HEIGHT = 80;

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function svg(tag, attributes) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** The least of 1, 2, 5, 10, 20, … that is at least `value`. */
function roundUp(/** @type {number} */ value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * ([1, 2, 5].find((step) => step * unit >= value) ?? 10);
}

/** Cuts the points where samples are missing, since nothing is known of that time. */
export function runs(/** @type {Point[]} */ points) {
  /** @type {Point[][]} */
  const all = [];
  for (const [index, point] of points.entries()) {
    if (index === 0 || point.at - points[index - 1].at > GAP_MS) all.push([]);
    all[all.length - 1].push(point);
  }
  return all;
}

/**
 * @param {string} title
 * @param {string} unit
 * @param {Point[]} points Oldest first.
 */
export function plot(title, unit, points) {
  const last = points.at(-1);
  const top = roundUp(Math.max(0, ...points.map(({ value }) => value)));
  const picture = svg('svg', { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' });
  picture.append(svg('path', { class: 'grid', d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join('') }));
  // The axis grows with the history, so that a page which has just opened shows more than a sliver.
  const span = Math.max(last ? last.at - points[0].at : 0, 10_000);
  const x = (/** @type {Point} */ { at }) => WIDTH * (1 - ((last?.at ?? at) - at) / span);
  for (const run of runs(points)) {
    const line = `M${run.map((point) => `${x(point)} ${HEIGHT * (1 - point.value / top)}`).join('L')}`;
    picture.append(svg('path', { class: 'area', d: `${line}V${HEIGHT}H${x(run[0])}Z` }));
    picture.append(svg('path', { class: 'line', d: line }));
  }
  return h(
    'section',
    'card plot',
    h('h2', '', title),
    h('p', 'figure', h('strong', '', last ? count(last.value) : '–'), ` ${unit}`),
    h('p', 'axis', count(top)),
    picture,
    h('p', 'axis', h('span', '', `${Math.round(span / 1000)} s ago`), h('span', '', 'now'))
  );
}
