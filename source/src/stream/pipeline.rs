//! The command that opens a change stream.

use bson::{RawArrayBuf, RawDocumentBuf, cstr, rawdoc};

use crate::{Lsn, Pattern, PostImages, Settings, cursor::FIRST_BATCH_SIZE, server::timestamp};

/// The database to run it on, and the command.
pub(super) fn command<'a>(settings: &'a Settings, filter: &[Pattern], from: &Lsn) -> (&'a str, RawDocumentBuf) {
    // "required" would stop the stream for good at one missing post-image.
    let full_document = if settings.post_images == PostImages::Off { "updateLookup" } else { "whenAvailable" };
    let mut options = rawdoc! { "fullDocument": full_document };
    match from.token() {
        Some(token) => options.append(cstr!("resumeAfter"), rawdoc! { "_data": token }),
        None => options.append(cstr!("startAtOperationTime"), timestamp(from.time())),
    }
    let is_wide = filter.iter().any(|pattern| pattern.database != settings.database);
    if is_wide {
        options.append(cstr!("allChangesForCluster"), true);
    }

    let mut wanted = RawArrayBuf::new();
    for pattern in filter {
        let name = if pattern.is_prefix {
            rawdoc! { "$regex": format!("^{}", escape(&pattern.name)) }
        } else {
            rawdoc! { "$eq": pattern.name.as_str() }
        };
        wanted.push(if is_wide {
            rawdoc! { "ns.coll": name, "ns.db": pattern.database.as_str() }
        } else {
            rawdoc! { "ns.coll": name }
        });
    }
    // A rename onto a collection names it only in `to`.
    wanted.push(rawdoc! { "operationType": { "$in": ["rename", "invalidate"] } });

    let command = rawdoc! {
        "aggregate": 1,
        "pipeline": [
            { "$changeStream": options },
            { "$match": { "$or": wanted } },
            // It can double an event's size, past what the server will send.
            { "$project": { "updateDescription": 0 } },
        ],
        "cursor": { "batchSize": FIRST_BATCH_SIZE },
    };
    (if is_wide { "admin" } else { &settings.database }, command)
}

fn escape(text: &str) -> String {
    text.chars().flat_map(|char| char.is_ascii_punctuation().then_some('\\').into_iter().chain([char])).collect()
}
