// All that the app needs for sync: a schema for the local SQLite database, and a connector to the back end.
import {
  type PowerSyncBackendConnector,
  type PowerSyncCredentials,
  PowerSyncDatabase,
  Schema,
  Table,
  column
} from '@powersync/web';

export interface List {
  id: string;
  name: string;
}

export interface Member {
  list_id: string;
  user_id: string;
}

export interface Todo {
  id: string;
  list_id: string;
  title: string;
  done: 0 | 1;
  created_by: string;
}

const { text, integer } = column;
const schema = new Schema({
  lists: new Table({ name: text }),
  members: new Table({ list_id: text, user_id: text }),
  todos: new Table({ list_id: text, title: text, done: integer, created_by: text, created_at: text })
});

/** Each user has a file of their own, so two tabs with different users behave as two devices. */
export function openDatabase(user: string): PowerSyncDatabase {
  return new PowerSyncDatabase({ schema, database: { dbFilename: `todo-${user}.db` } });
}

function post(path: string, body: object, token?: string): Promise<Response> {
  const headers = { 'content-type': 'application/json', ...(token && { authorization: `Bearer ${token}` }) };
  return fetch(path, { method: 'POST', headers, body: JSON.stringify(body) });
}

/** The SDK calls the connector, and calls it again later if it throws. */
export function connector(user: string, onRefused: (reason: string) => void): PowerSyncBackendConnector {
  async function fetchCredentials(): Promise<PowerSyncCredentials> {
    const response = await post('/api/token', { user });
    if (!response.ok) throw new Error((await response.json()).error);
    return response.json();
  }

  return {
    fetchCredentials,
    async uploadData(db) {
      const { token } = await fetchCredentials();
      for await (const transaction of db.getCrudTransactions()) {
        const changes = transaction.crud.map(({ op, table, id, opData }) => ({ op, table, id, data: opData }));
        const response = await post('/api/upload', { changes }, token);
        // A refused change must leave the queue, or it would block all later ones. The next sync then undoes it.
        if ([400, 403, 413].includes(response.status)) onRefused((await response.json()).error);
        else if (!response.ok) throw new Error(`The upload failed with status ${response.status}.`);
        await transaction.complete();
      }
    }
  };
}
