// As much of `mongosh --eval SCRIPT` as the compose file and deploy/check use.
import { execFileSync } from 'node:child_process';
import { runInNewContext } from 'node:vm';

const [mode, ...operands] = process.argv.slice(2).filter((argument) => argument !== '--quiet');

/** A script expects each command to block, so another process runs it. */
function run(database: string, command: object): object {
  const output = execFileSync(process.execPath, [import.meta.filename, '--run', database, JSON.stringify(command)]);
  return JSON.parse(output.toString());
}

if (mode === '--run') {
  const { MongoClient } = await import('mongodb');
  const client = new MongoClient('mongodb://127.0.0.1/?directConnection=true&serverSelectionTimeoutMS=2000');
  console.log(JSON.stringify(await client.db(operands[0]).command(JSON.parse(operands[1]))));
  await client.close();
} else {
  runInNewContext(operands[0], {
    quit: process.exit,
    rs: {
      status: () => run('admin', { replSetGetStatus: 1 }),
      initiate: (config: object) => run('admin', { replSetInitiate: config })
    },
    db: {
      hello: () => run('admin', { hello: 1 }),
      getSiblingDB: (name: string) => ({ runCommand: (command: object) => run(name, command) })
    }
  });
}
