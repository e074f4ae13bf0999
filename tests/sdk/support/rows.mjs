import { isDeepStrictEqual } from 'node:util';

const withoutNulls = (row) => Object.fromEntries(Object.entries(row).filter(([, value]) => value != null));
const byId = (rows) => new Map(rows.map((row) => [row.id, withoutNulls(row)]));
const show = (row) => JSON.stringify(row)?.slice(0, 400) ?? 'no row';

/** Compares two sets of rows. Order does not matter, and a null column equals a missing one. */
export function assertSameRows(actualRows, expectedRows) {
  const [actual, expected] = [byId(actualRows), byId(expectedRows)];
  const wrong = [...new Set([...actual.keys(), ...expected.keys()])].filter(
    (id) => !isDeepStrictEqual(actual.get(id), expected.get(id))
  );
  if (!wrong.length) return;
  const examples = wrong.slice(0, 5).map((id) => `  has ${show(actual.get(id))}, expected ${show(expected.get(id))}`);
  throw new Error(
    [`${wrong.length} rows differ (has ${actual.size}, expected ${expected.size})`, ...examples].join('\n')
  );
}
