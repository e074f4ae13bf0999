// Checks a device's changes and writes them to MongoDB. Sync rules decide what a user reads; this, what they write.
import type { ClientSession, Db } from 'mongodb';

/** A request that no retry can mend. */
export class Refusal extends Error {
  status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

type Fields = Record<string, unknown>;
type Stored = Fields & { _id: string };
type Check = (value: unknown) => boolean;

interface Change {
  op: 'PUT' | 'PATCH' | 'DELETE';
  table: keyof typeof TABLES;
  id: string;
  data: Fields;
}

export const isName = (value: unknown): value is string => typeof value === 'string' && /^[a-z0-9-]{1,30}$/.test(value);
const isText = (value: unknown): value is string => typeof value === 'string' && value !== '' && value.length <= 200;
const isFlag: Check = (value) => value === 0 || value === 1;
const isTime: Check = (value) => isText(value) && !Number.isNaN(Date.parse(value));

/** The fields of a new row, and those that may change later. */
const TABLES = {
  lists: { fields: { name: isText }, editable: ['name'] },
  members: { fields: { list_id: isText, user_id: isName }, editable: [] },
  todos: {
    fields: { list_id: isText, title: isText, done: isFlag, created_by: isName, created_at: isTime },
    editable: ['title', 'done']
  }
};

/**
 * Applies one local transaction whole, or not at all. A device repeats an upload whose answer it missed, so applying
 * one twice does no harm. An edit sets only the fields that it changed, so edits to different fields both survive.
 */
export async function applyUpload(db: Db, user: string, upload: unknown): Promise<void> {
  if (!Array.isArray(upload)) throw new Refusal(400, '`changes` must be an array.');
  const changes = upload.map(parse);
  await db.client.withSession((session) =>
    session.withTransaction(async () => {
      for (const change of changes) await apply(db, session, user, change);
    })
  );
}

function parse(change: Partial<Change> | null): Change {
  const { op, table, id } = change ?? {};
  const isKnown = (op === 'PUT' || op === 'PATCH' || op === 'DELETE') && isText(table) && Object.hasOwn(TABLES, table);
  if (!isKnown || !isText(id)) throw new Refusal(400, 'A change needs an op, a table and an id.');
  if (op === 'DELETE' && table === 'lists') throw new Refusal(403, 'Lists cannot be deleted.');

  const { fields, editable }: { fields: Record<string, Check>; editable: string[] } = TABLES[table];
  const data = { ...change?.data };
  const allowed = op === 'PUT' ? Object.keys(fields) : editable;
  for (const name of new Set([...Object.keys(data), ...(op === 'PUT' ? allowed : [])])) {
    if (!allowed.includes(name)) throw new Refusal(400, `The field ${name} cannot be set.`);
    if (!fields[name]?.(data[name])) throw new Refusal(400, `The field ${name} is missing or not valid.`);
  }
  // SQLite has neither booleans nor dates.
  if ('done' in data) data.done = data.done === 1;
  if ('created_at' in data) data.created_at = new Date(String(data.created_at));
  return { op, table, id, data };
}

async function apply(db: Db, session: ClientSession, user: string, { op, table, id, data }: Change): Promise<void> {
  const [collection, members] = [db.collection<Stored>(table), db.collection<Stored>('members')];
  const stored = await collection.findOne({ _id: id }, { session });
  // Someone else deleted the row meanwhile, and the deletion wins.
  if (!stored && op !== 'PUT') return;

  const list_id = table === 'lists' ? id : (stored ?? data).list_id;
  if (table === 'lists' && !stored) {
    await members.insertOne({ _id: `${id}:${user}`, list_id, user_id: user }, { session });
  } else if (!(await members.findOne({ list_id, user_id: user }, { session }))) {
    throw new Refusal(403, 'You are not a member of this list.');
  }

  if (op === 'DELETE') await collection.deleteOne({ _id: id }, { session });
  else if (op === 'PATCH') await collection.updateOne({ _id: id }, { $set: data }, { session });
  else if (!stored) {
    if (table === 'todos' && data.created_by !== user) throw new Refusal(403, 'A to-do carries its own author.');
    if (table === 'members' && id !== `${list_id}:${data.user_id}`) throw new Refusal(400, 'A member id is LIST:USER.');
    await collection.insertOne({ _id: id, ...data }, { session });
  }
}
