//! `sakia rules preview --upload`: what one transaction of a user would write. It only reads.

use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Error, Result};
use bson::{Bson, Document, Utf8Lossy};
use sakia::config::Config;
use sakia::observe::logging::escape;
use sakia_rules::Rules;
use sakia_uploads::{Answer, Change, Device, Effects, Upload, Uploader, Write};
use serde_json::{Value, json};

use super::request::Object;
use crate::output::{print, print_json};

const EXAMPLE: &str = r#"{"op":"PATCH","table":"todos","id":"t1","op_data":{"done":1}}"#;

pub struct PreviewedUpload {
    answer: Answer,
    writes: Vec<Write>,
}

/// `crud` is one operation, or a list of them.
pub async fn preview(
    config: &Config,
    rules: &Rules,
    claims: &Object,
    crud: &str,
    now: SystemTime,
) -> Result<PreviewedUpload> {
    let rules = rules.writes().context("the rules have no `writes` section, so they allow no upload")?;
    let upload = Upload::of_operations(crud).map_err(Error::msg);
    let upload =
        upload.with_context(|| format!("--upload takes an operation such as '{EXAMPLE}', or a list of them"))?;
    let device = Device { user: "", claims, client_id: None, synced_at: None };
    let uploader = Uploader::new(config.require_source()?);
    Ok(match uploader.preview(rules, device, &upload.transactions[0], now).await? {
        Ok(Effects { writes, dropped }) => PreviewedUpload { answer: Answer { dropped, ..Answer::default() }, writes },
        Err(refused) => PreviewedUpload { answer: Answer::refusing(refused), writes: Vec::new() },
    })
}

impl PreviewedUpload {
    pub fn print_json(&self) {
        let mut json = self.answer.to_json();
        json["writes"] = self.writes.iter().map(describe).collect();
        if let Some(refused) = &self.answer.refused {
            json["rule"] = refused.rule.as_str().into();
        }
        print_json(&json);
    }

    pub fn print(&self) {
        for write in self.writes.iter().map(describe) {
            let text = |key: &str| write[key].as_str().unwrap_or_default();
            let fields = write["fields"].as_object().map(|_| write["fields"].to_string()).unwrap_or_default();
            print(escape(format!("{} {} {} {fields}", text("action"), text("collection"), write["_id"]).trim_end()));
        }
        for index in &self.answer.dropped {
            print(format!("Operation {index} would be dropped (NOT_FOUND): no document has its id."));
        }
        match &self.answer.refused {
            Some(refused) => {
                let code = json!(refused.error_code);
                print(escape(&format!(
                    "Refused by {} ({}): {}",
                    refused.rule,
                    code.as_str().unwrap_or_default(),
                    refused.message
                )));
            }
            _ if self.writes.is_empty() => print("Allowed, and it would change nothing."),
            _ => print("Allowed. Nothing was written."),
        }
    }

    pub fn exit_code(&self) -> ExitCode {
        if self.answer.refused.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

/// Values are printed in Extended JSON, which shows their types.
fn describe(write: &Write) -> Value {
    let (action, fields) = match &write.change {
        Change::Insert(document) => ("insert", Some(document)),
        // Only MongoDB's answer to a write makes sakia remove a field, so a preview has none to remove.
        Change::Update { set, .. } => ("update", Some(set)),
        Change::Delete => ("delete", None),
    };
    let fields = fields.and_then(|fields| Utf8Lossy::<Document>::try_from(fields).ok());
    let fields = fields.map(|Utf8Lossy(fields)| Bson::from(fields).into_relaxed_extjson());
    json!({ "action": action, "collection": write.collection, "_id": write.id.clone().into_relaxed_extjson(), "fields": fields })
}
