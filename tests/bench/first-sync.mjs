// Syncs a new device with the official SDK. Prints its rows, its processor time and the time that has passed, both in
// milliseconds, and its buckets.
import { PowerSyncDatabase, Schema, Table, column } from '@powersync/node';

const [endpoint, token, dbLocation] = process.argv.slice(2);
const tables = ['inspections', 'findings', 'comments'];
const db = new PowerSyncDatabase({
  schema: new Schema(Object.fromEntries(tables.map((name) => [name, new Table({ n: column.integer })]))),
  database: { dbLocation, dbFilename: 'device.db', implementation: { type: 'node:sqlite' }, readWorkerCount: 1 },
  logger: { log() {} }
});
await db.init();

const [cpuBefore, from] = [process.cpuUsage(), performance.now()];
await db.connect({ fetchCredentials: async () => ({ endpoint, token }), uploadData: async () => {} });
await db.waitForFirstSync(AbortSignal.timeout(600_000));
const [{ user, system }, to] = [process.cpuUsage(cpuBefore), performance.now()];

const count = async (from) => (await db.get(`SELECT count(*) AS n FROM ${from}`)).n;
const rows = (await Promise.all(tables.map(count))).reduce((sum, n) => sum + n);
console.log(JSON.stringify([rows, (user + system) / 1000, to - from, await count("ps_buckets WHERE name != '$local'")]));
await db.close();
