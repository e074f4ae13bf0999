//! Sends a transaction's writes in as few commands as their size allows.

use bson::{Document, RawArrayBuf, RawBsonRef, RawDocumentBuf, doc, rawdoc};

use super::{
    fault::{Fault, Stop},
    session::MongoSession,
};
use crate::{
    limits::ATLAS_DEPTH_MAX,
    writes::{Change, Write},
};

/// A larger statement goes alone. A command must stay under 16 MiB.
const COMMAND_BYTES_MAX: usize = 8 << 20;

/// Statements of one kind for one collection.
struct Command<'w> {
    first: &'w Write,
    statements: RawArrayBuf,
    operation_indexes: Vec<usize>,
}

pub async fn send(session: &mut MongoSession, writes: &[Write]) -> Result<(), Stop> {
    let database = session.database().to_owned();
    for Command { first, statements, operation_indexes } in commands(writes)? {
        let collection = first.collection.as_str();
        let command = match first.change {
            Change::Insert(_) => rawdoc! { "insert": collection, "documents": statements },
            Change::Update { .. } => rawdoc! { "update": collection, "updates": statements },
            Change::Delete => rawdoc! { "delete": collection, "deletes": statements },
        };
        let Err(fault) = session.run_in(&database, command).await else { continue };
        if fault.is_unexplained_by_atlas()
            && let Some(operation_index) = too_deep_for_atlas(writes, &operation_indexes)?
        {
            return Err(Stop::Write { fault: Fault::TooDeepForAtlas, operation_index });
        }
        if matches!(first.change, Change::Update { .. }) && fault.is_over_shard_key() {
            return Err(Fault::ShardKey.into());
        }
        let at = if let Fault::Statement { index, .. } = fault { index } else { 0 };
        let operation_index = *operation_indexes.get(at).unwrap_or(&first.operation_index);
        return Err(Stop::Write { fault, operation_index });
    }
    Ok(())
}

/// The first of these operations whose write the free tier may refuse for its depth. Atlas documents no message for that.
fn too_deep_for_atlas(writes: &[Write], operation_indexes: &[usize]) -> Result<Option<usize>, Fault> {
    // Atlas may count the command and its array of statements too.
    const AROUND: usize = 2;
    for write in writes.iter().filter(|write| operation_indexes.contains(&write.operation_index)) {
        if depth(RawBsonRef::Document(&statement(write)?)) + AROUND > ATLAS_DEPTH_MAX {
            return Ok(Some(write.operation_index));
        }
    }
    Ok(None)
}

fn depth(value: RawBsonRef) -> usize {
    let deepest = match value {
        RawBsonRef::Document(members) => members.iter().flatten().map(|(_, member)| depth(member)).max(),
        RawBsonRef::Array(items) => items.into_iter().flatten().map(depth).max(),
        _ => return 0,
    };
    1 + deepest.unwrap_or(0)
}

fn commands(writes: &[Write]) -> Result<Vec<Command<'_>>, Fault> {
    let mut commands: Vec<Command> = Vec::new();
    for write in writes {
        let statement = statement(write)?;
        let continues = |last: &Command| {
            last.first.collection == write.collection
                && last.first.change.rank() == write.change.rank()
                && last.statements.as_bytes().len() + statement.as_bytes().len() <= COMMAND_BYTES_MAX
        };
        if !commands.last().is_some_and(continues) {
            commands.push(Command { first: write, statements: RawArrayBuf::new(), operation_indexes: Vec::new() });
        }
        let last = commands.last_mut().expect("one was just added");
        last.statements.push(statement);
        last.operation_indexes.push(write.operation_index);
    }
    Ok(commands)
}

/// The names under `$set` and `$unset` come from the rules, and the values are literal.
fn statement(Write { id, change, .. }: &Write) -> Result<RawDocumentBuf, bson::error::Error> {
    let filter = RawDocumentBuf::try_from(doc! { "_id": { "$eq": id } })?;
    Ok(match change {
        Change::Insert(document) => document.clone(),
        Change::Update { set, unset } => {
            let unset: Document = unset.iter().map(|field| (field.clone(), 1.into())).collect();
            rawdoc! { "q": filter, "u": { "$set": set.clone(), "$unset": RawDocumentBuf::try_from(unset)? } }
        }
        Change::Delete => rawdoc! { "q": filter, "limit": 1 },
    })
}
