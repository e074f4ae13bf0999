import { spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { stripVTControlCharacters } from 'node:util';

const running = new Set();
process.on('exit', () => running.forEach((service) => service.signal('SIGKILL')));
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

/** Picks below the range used for outgoing connections, so the port stays free across a restart. */
export async function freePort() {
  for (;;) {
    const port = randomInt(20000, 32000);
    const free = await new Promise((resolve) => {
      const server = createServer().on('error', () => resolve(false));
      server.listen(port, '127.0.0.1', () => server.close(() => resolve(true)));
    });
    if (free) return port;
  }
}

/** One run of sakia, in its own process group so that signals reach its children too. */
export class ServiceProcess {
  log = '';
  /** The exit code or signal, once the process has ended. */
  exit = undefined;
  /** While true, an exit fails the test. */
  mustLive = false;

  constructor(args, { cwd, env }) {
    this.args = args;
    const inherited = Object.entries(process.env).filter(([name]) => !/^(PS_|POWERSYNC_|NODE_TEST_)/.test(name));
    this.child = spawn(join(process.env.BIN, 'sakia'), args, {
      cwd,
      env: { ...Object.fromEntries(inherited), ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
      detached: true
    });
    running.add(this);
    for (const output of [this.child.stdout, this.child.stderr]) {
      output.setEncoding('utf8').on('data', (text) => (this.log = (this.log + text).slice(-50_000)));
    }
    this.exited = new Promise((resolve) =>
      this.child.on('close', (code, signal) => {
        running.delete(this);
        resolve((this.exit = code ?? signal));
      })
    );
  }

  signal(name) {
    this.mustLive = false;
    try {
      if (this.exit === undefined) process.kill(-this.child.pid, name);
    } catch (error) {
      if (error.code !== 'ESRCH') throw error;
    }
  }

  kill() {
    this.signal('SIGKILL');
    return this.exited;
  }

  get title() {
    return `"${this.args.join(' ').slice(0, 80)}"`;
  }

  tail() {
    const lines = stripVTControlCharacters(this.log).trimEnd().split('\n').slice(-25);
    return [`--- log of ${this.title} (exit: ${this.exit ?? 'none'})`, ...lines.map((l) => l.slice(0, 240))].join('\n');
  }
}
