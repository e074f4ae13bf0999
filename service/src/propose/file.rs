//! Findings to the text of a rule file.

use sakia_rules::quote;

use super::finding::Finding;
use super::yaml::Block;

const HEADER: &str = "\
# Who gets which documents, and who may change them. `sakia dev` deploys this file on each save.
# It was proposed from names and samples: check each stream before real users sign in.
# auth.user_id() is the `sub` of a user's token. A field that a query does not list is never sent.
config:
  edition: 3
";

pub fn text(findings: &[Finding]) -> String {
    let mut streams = Block::default();
    let mut write_rules = Block::default();
    let (synced, others): (Vec<_>, Vec<_>) = findings.iter().partition(|finding| finding.is_synced());
    for finding in synced.into_iter().chain(others) {
        streams.paragraph(stream(finding));
        write_rules.paragraph(write_rule(finding));
    }

    let mut file = Block::default();
    if streams.has_only_comments() {
        file.comment("Remove the {} when you add the first stream.");
        file.line("streams: {}");
    } else {
        file.line("streams:");
    }
    file.indent(streams);
    file.line("");
    file.comment("What devices may upload. Without this key, sakia never writes to MongoDB.");
    file.line(if write_rules.has_only_comments() { "# writes:" } else { "writes:" });
    file.indent(write_rules);
    format!("{HEADER}\n{}", file.text())
}

fn stream(finding: &Finding) -> Block {
    let Finding { collection, table, .. } = finding;
    let mut block = Block::default();
    let filter = match &finding.readers {
        _ if finding.is_public() => {
            block.comment("Every signed-in user gets every document.");
            String::new()
        }
        Ok(condition) => format!(" WHERE {condition}"),
        Err(why) => {
            block.comment(&format!("No readers are proposed, since {why}. Put a condition in place of `false`."));
            " WHERE false".to_owned()
        }
    };
    if let Some(caution) = finding.caution {
        block.comment(&format!("Take care: {caution}."));
    }
    if !finding.left_out.is_empty() {
        block.comment(&format!("Left out: {}.", finding.left_out.join(", ")));
    }

    let columns: String = finding.columns.iter().map(|column| format!(", {}", quote(column))).collect();
    let alias = if table == collection { String::new() } else { format!(" AS {}", quote(table)) };
    let mut stream = Block::default();
    stream.line("auto_subscribe: true");
    stream.entry("query", &format!("SELECT _id AS id{columns} FROM {}{alias}{filter}", quote(collection)));
    block.append(under(table, stream, finding.is_synced()));
    block
}

fn write_rule(finding: &Finding) -> Block {
    match &finding.writes {
        Ok(rule) => under(&finding.table, rule.lines.clone(), finding.is_writable()),
        Err(why) => {
            let mut block = Block::default();
            block.comment(&format!("No rule is proposed for {}, since {why}.", finding.table));
            block
        }
    }
}

fn under(key: &str, inner: Block, is_live: bool) -> Block {
    let mut block = Block::default();
    block.nest(key, inner);
    if is_live { block } else { block.commented_out() }
}
