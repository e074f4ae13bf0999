// Asking the service on behalf of a page: showing the answer, asking again, and remembering the question.
import { Unreachable } from './api.js';
import { notice, redraw } from './dom.js';

/** @typedef {() => Promise<import('./dom.js').Child[]>} Render */

/** @type {WeakMap<Element, { render: Render, error?: Error }>} */
const latestLoads = new WeakMap();

/**
 * Shows what `render` gives, or why it failed. An answer that a later call has overtaken is dropped.
 * @param {HTMLElement} element
 * @param {Render} render
 */
export async function load(element, render) {
  /** @type {{ render: Render, error?: Error }} */
  const call = { render };
  latestLoads.set(element, call);
  element.ariaBusy = 'true';
  const children = await render().catch((error) => [notice('bad', (call.error = error).message)]);
  if (latestLoads.get(element) !== call) return;
  element.ariaBusy = null;
  element.classList.toggle('failed', call.error !== undefined);
  redraw(element, ...children);
}

/**
 * Repeats the page's loads that got no answer. After an outage it repeats all that failed.
 * @param {HTMLElement} page
 * @param {boolean} isAfterOutage
 */
export function retry(page, isAfterOutage) {
  for (const element of page.querySelectorAll('.failed')) {
    const call = latestLoads.get(element);
    const mayWork = call?.error && (isAfterOutage || call.error instanceof Unreachable);
    if (mayWork && element instanceof HTMLElement) load(element, call.render);
  }
}

/**
 * Loads the answer to a form. The question is kept with this entry of the tab's history, where Back and a reload find
 * it. It stays out of the address, since it may hold a user's token.
 * @template Question
 * @param {HTMLElement} element
 * @param {Question} question
 * @param {(question: Question) => ReturnType<Render>} render
 */
export async function ask(element, question, render) {
  history.replaceState(question, '');
  await load(element, () => render(question));
  // On a phone the form fills the screen, and the answer would appear below it unseen.
  if (element.getBoundingClientRect().top > innerHeight / 2) element.scrollIntoView();
}

/**
 * Opens another page with a question, as if it had been asked there.
 * @param {string} hash
 * @param {object} question
 */
export const askAt = (hash, question) => (/** @type {Event} */ click) => {
  click.preventDefault();
  location.hash = hash;
  history.replaceState(question, '');
};
