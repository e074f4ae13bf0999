const indent = (text) => text.trimEnd().replace(/^/gm, '    ') + '\n';

/** One line for each test, the details of each failure, and the totals last. */
export default async function* report(events) {
  let passed = 0;
  let output = '';
  const failed = [];
  for await (const { type, data } of events) {
    if (type === 'test:stdout' || type === 'test:stderr') output += data.message;
    if (type !== 'test:pass' && type !== 'test:fail') continue;

    const took = `(${(data.details.duration_ms / 1000).toFixed(1)}s)`;
    if (type === 'test:fail') {
      const error = data.details.error.cause ?? data.details.error;
      failed.push(data.name);
      yield `FAIL ${data.name} ${took}\n${indent(`${error.message ?? error}\n${output}`)}`;
    } else if (!data.skip && !data.todo && !data.name.endsWith('.test.mjs')) {
      passed++; // A file that ran no test is reported under its own name, and does not count.
      yield `ok   ${data.name} ${took}\n`;
    }
    output = '';
  }
  if (failed.length) yield `\nFailed:\n${indent(failed.join('\n'))}`;
  if (!passed) process.exitCode = 1;
  yield `\n${passed} passed, ${failed.length} failed\n`;
}
