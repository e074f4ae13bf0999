// What the browser tests share: a running `sakia demo`, and pages in headless Chromium.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { after } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { MongoClient } from 'mongodb';
import { chromium } from 'playwright-core';
import { ServiceProcess } from '../sdk/support/process.mjs';

/** Bounds a hang. */
const PATIENCE = 60_000;

/** Every page is tested on both. */
export const SCREENS = {
  desktop: { viewport: { width: 1240, height: 720 } },
  phone: { viewport: { width: 360, height: 740 }, hasTouch: true, isMobile: true, colorScheme: 'dark' }
};

/** Repeats `check` until it stops throwing, and returns its result. */
export async function eventually(check) {
  for (const deadline = Date.now() + PATIENCE; ; await pause(50)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/**
 * Runs `sakia demo` with these further arguments until the file's tests are over. Gives its `url`, `consoleUrl`,
 * `adminToken`, ann's `token`, its `config` path, `postgresUrl`, its MongoDB database `db`, and
 * `printed(pattern)`, which waits for the pattern in its output and returns the first group.
 */
export async function startDemo(args = [], env = {}) {
  const demo = new ServiceProcess(['demo', ...args], { env });
  after(() => {
    demo.signal('SIGINT');
    return demo.exited;
  });
  async function printed(pattern) {
    await eventually(() => assert.ok(pattern.test(demo.log) || demo.exit !== undefined, demo.tail()));
    return demo.log.match(pattern)?.[1] ?? assert.fail(demo.tail());
  }
  const field = (name) => printed(new RegExp(`^${name} +(\\S+)\n`, 'm'));
  const mongo = new MongoClient(await field('MongoDB'));
  return {
    url: await field('Sync URL'),
    consoleUrl: await field('Console'),
    adminToken: await field('Admin token'),
    token: await field('Token of ann'),
    postgresUrl: await field('Postgres'),
    config: await field('Config'),
    db: mongo.db(),
    printed
  };
}

function findChromium() {
  const names = ['chromium', 'chromium-browser', 'google-chrome'];
  const paths = process.env.PATH.split(delimiter).flatMap((folder) => names.map((name) => join(folder, name)));
  return process.env.CHROMIUM ?? paths.find(existsSync) ?? assert.fail('put chromium on PATH, or name it in CHROMIUM');
}

let browser;
after(async () => (await browser)?.close());

/**
 * Opens `url` with storage and a network of its own, as on another device, until test `t` ends. The test fails if a
 * script of the page throws, or if the page asks for anything that is not on this machine. `options` are Playwright's,
 * for the browser context.
 */
export async function openPage(t, url, screen, options = {}) {
  browser ??= chromium.launch({
    executablePath: findChromium(),
    args: ['--disable-gpu', '--disable-quic', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1']
  });
  const context = await (await browser).newContext({ ...SCREENS[screen], ...options });
  context.setDefaultTimeout(PATIENCE);
  const faults = [];
  context.on('weberror', (error) => faults.push(error.error().stack));
  context.on('request', (request) => {
    if (!/^(blob:|data:|http:\/\/127\.0\.0\.1:)/.test(request.url())) faults.push(`asked for ${request.url()}`);
  });
  const page = await context.newPage();
  t.after(async () => {
    if (t.error) console.log(`--- ${url} showed\n${await page.locator('body').ariaSnapshot()}\n${faults.join('\n')}`);
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/** Fails if the page scrolls sideways, or if a control is off the screen or, on a phone, too small for a finger. */
export async function assertUsable(page, screen) {
  const { viewport, hasTouch } = SCREENS[screen];
  const faults = await page.evaluate(
    ({ width, least }) => {
      const controls = [...document.querySelectorAll('a, button, input, textarea')].filter((control) =>
        control.checkVisibility()
      );
      const misfits = controls.filter((control) => {
        const box = (control.closest('label') ?? control).getBoundingClientRect();
        return box.left < 0 || box.right > width || box.width < least || box.height < least;
      });
      const overflow = document.documentElement.scrollWidth > width ? ['the page scrolls sideways'] : [];
      return [...overflow, ...misfits.map((control) => control.outerHTML)];
    },
    { width: viewport.width, least: hasTouch ? 40 : 0 }
  );
  assert.deepEqual(faults, []);
}

/** Saves a picture of the page, if SCREENSHOTS names a folder. */
export async function screenshot(page, name) {
  const { SCREENSHOTS } = process.env;
  if (!SCREENSHOTS) return;
  await page.screenshot({ path: join(SCREENSHOTS, `${name}.png`), fullPage: true, animations: 'disabled' });
}
