// Rows as a device gets them.
import { code, h, table } from './dom.js';

/** @param {string | undefined} json */
function cell(json) {
  if (json === undefined) return '';
  return json.startsWith('"') ? h('span', 'value', JSON.parse(json)) : h('span', 'value literal', json);
}

/**
 * One table for each of the device's tables.
 * @param {import('./api.js').Row[]} rows
 */
export function rowTables(rows) {
  return [...Map.groupBy(rows, (row) => row.table)].flatMap(([name, rows]) => {
    const columns = [...new Set(rows.flatMap((row) => row.columns.map(([column]) => column)))];
    const others = columns.filter((column) => column !== 'id');
    const cells = rows.map((row) => {
      const values = new Map(row.columns);
      return [code(row.id), ...others.map((column) => cell(values.get(column)))];
    });
    return [h('h3', '', name), table(['id', ...others], cells)];
  });
}
