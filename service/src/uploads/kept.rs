//! Kept work as operators see it: in lists, and in the trace of a document.

use sakia_rules::Rules;
use sakia_storage::Storage;
use sakia_sync::refusal::{Kind, Refusal, excerpt};
use sakia_uploads::{Code, Filter, Kept, Order, Uploader};
use serde::Serialize;

use crate::observe::health::iso_time;
use crate::trace::{Trace, TraceQuestion, bare, id_readings};

const TRACED_MAX: usize = 5;

/// One rejection, without the values that were sent.
#[derive(Serialize)]
pub struct KeptWork {
    pub id: String,
    pub at: String,
    pub user: String,
    pub client_id: Option<String>,
    pub transaction_id: Option<i64>,
    pub error_code: Code,
    pub rule: String,
    pub message: String,
    /// The operation that was refused, and how many others its transaction has.
    pub summary: String,
}

impl KeptWork {
    pub fn of(kept: &Kept) -> Self {
        let rows = kept.rows();
        let summary = match rows.get(kept.operation_index.unwrap_or(0)).or(rows.first()) {
            Some(row) => {
                let more = if rows.len() > 1 { format!(" and {} more", rows.len() - 1) } else { String::new() };
                format!("{} {} {}{more}", row.op, excerpt(&row.table), excerpt(&row.id))
            }
            None => "a transaction of which only the start is kept".to_owned(),
        };
        Self {
            id: kept.id.clone(),
            at: iso_time(kept.at.timestamp_millis()),
            user: kept.user_id.clone(),
            client_id: kept.client_id.clone(),
            transaction_id: kept.transaction_id,
            error_code: kept.error_code,
            rule: kept.rule.clone(),
            message: kept.message.clone(),
            summary,
        }
    }
}

/// `None` unless they have a `writes` section.
pub(super) async fn active_write_rules(storage: &Storage) -> Result<Option<Rules>, sakia_storage::Error> {
    let (active, _) = storage.inspect().current_deployments().await?;
    let rules = active.and_then(|active| sakia_rules::compile_stored(&active.rules).rules);
    Ok(rules.filter(|rules| rules.writes().is_some()))
}

/// Says where the edits of the traced document went, if any were not applied. A refused insert leaves no document, so
/// they are also added to the error which says that.
pub async fn add_to_trace(
    mut traced: Result<Trace, Refusal>,
    question: &TraceQuestion,
    uploader: Option<&Uploader>,
    storage: &Storage,
) -> Result<Trace, Refusal> {
    match &mut traced {
        Ok(trace) => trace.notes.extend(unapplied(question, uploader, storage).await.unwrap_or_default()),
        Err(Refusal { kind: Kind::NotFound, details, .. }) => {
            if let Some(notes) = unapplied(question, uploader, storage).await.filter(|notes| !notes.is_empty()) {
                *details = Some(notes.join(" "));
            }
        }
        Err(_) => {}
    }
    traced
}

async fn unapplied(question: &TraceQuestion, uploader: Option<&Uploader>, storage: &Storage) -> Option<Vec<String>> {
    let rules = active_write_rules(storage).await.ok()??;
    let writes = rules.writes()?;
    let name = bare(&question.collection);
    let collections = [Some(name), name.split_once('.').map(|(_, name)| name)];
    let tables = collections.into_iter().flatten().flat_map(|name| writes.tables_of(name).chain([name]));
    let ids = id_readings(&question.id).into_iter().filter_map(|id| writes.mapping.id(&id));
    let filter = Filter {
        user: Some(bare(&question.device.user).to_owned()).filter(|user| !user.is_empty()),
        tables: tables.map(str::to_owned).collect(),
        ids: ids.flat_map(|id| [id.to_ascii_uppercase(), id]).collect(),
        ..Filter::default()
    };
    let list = match uploader?.kept(&filter, Order::NewestFirst, TRACED_MAX).await {
        Ok(list) => list,
        Err(fault) => return Some(vec![format!("Refused edits of it cannot be read: {fault}.")]),
    };
    let sentence = |KeptWork { user, at, rule, message, .. }| {
        format!("An edit by {user:?} at {at} was not applied, because of `{rule}`: {}.", message.trim_end_matches('.'))
    };
    let mut notes: Vec<_> = list.work.iter().map(KeptWork::of).map(sentence).collect();
    if !notes.is_empty() {
        notes.push("`sakia uploads list` shows all kept work, and `sakia uploads replay` applies it again.".into());
    }
    Some(notes)
}
