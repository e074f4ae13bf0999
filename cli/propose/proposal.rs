//! Shapes to the text of a rule file.

use sakia_rules::quote;

use super::shape::{Kind, Shape};
use super::tie::Tie;
use super::yaml::Block;
use super::{names, writes};
use crate::client_names;

const HEADER: &str = "\
# Who gets which documents, and who may change them. `sakia dev` deploys this file on each save.
# It was proposed from names and samples: check each stream before real users sign in.
# auth.user_id() is the `sub` of a user's token. `*` is every field, also those that no sample had.
config:
  edition: 3
";

pub struct Proposal {
    pub rules: String,
    pub findings: Vec<Finding>,
}

/// What became of one collection.
pub struct Finding {
    pub collection: String,
    pub summary: String,
}

enum Verdict<'a> {
    Synced(Tie<'a>),
    /// The stream is commented out, with `condition` as a start.
    Withheld {
        reason: String,
        condition: String,
    },
}

pub fn propose(shapes: &[Shape]) -> Proposal {
    let mut streams = Block::default();
    let mut write_rules = Block::default();
    let mut findings = Vec::new();
    for shape in shapes {
        let table = table_name(shape, shapes);
        let mut owner_rule = None;
        let summary = match verdict(shape, shapes) {
            Verdict::Synced(tie) => {
                streams.paragraph(stream(shape, &table, &tie.condition()));
                if let Tie::Owner(owner) | Tie::OwnerOrMembers { owner, .. } = tie {
                    owner_rule = writes::for_owner(shape, &table, owner);
                }
                let writing = if owner_rule.is_some() { "the owner may write" } else { "read-only" };
                format!("synced where {}; {writing}{}", tie.condition(), secrets_note(shape))
            }
            Verdict::Withheld { reason, condition } => {
                let mut withheld = Block::default();
                withheld.comment(&format!("Not synced: {reason}."));
                withheld.append(stream(shape, &table, &condition).commented_out());
                streams.paragraph(withheld);
                format!("commented out: {reason}")
            }
        };
        if let Some(rule) = owner_rule {
            write_rules.paragraph(under(&table, rule));
        } else if let Some(rule) = writes::for_nobody(shape, &table).filter(|_| !names::is_private(&shape.collection)) {
            write_rules.paragraph(under(&table, rule).commented_out());
        }
        findings.push(Finding { collection: shape.collection.clone(), summary });
    }
    Proposal { rules: file(streams, write_rules), findings }
}

fn verdict<'a>(shape: &'a Shape, shapes: &[Shape]) -> Verdict<'a> {
    let withheld =
        |reason: &str, condition: &str| Verdict::Withheld { reason: reason.into(), condition: condition.into() };
    if shape.collection.ends_with('%') {
        return withheld("rules would read its name as a wildcard", "false");
    }
    match Tie::of(shape) {
        Some(tie) if names::is_private(&shape.collection) => {
            withheld("its name suggests credentials or an audit trail", &tie.condition())
        }
        Some(tie) => Verdict::Synced(tie),
        None if shape.fields.is_empty() => withheld("it is empty", "owner = auth.user_id()"),
        None => through_parent(shape, shapes)
            .unwrap_or_else(|| withheld("no field seems to name a user", "owner = auth.user_id()")),
    }
}

/// Only a suggestion: a list's items are for its owner, and the reports about a post are not.
fn through_parent(shape: &Shape, shapes: &[Shape]) -> Option<Verdict<'static>> {
    for field in shape.fields.values().filter(|field| !field.kinds.contains(&Kind::Object)) {
        for parent in shapes.iter().filter(|parent| names::refers_to(&field.name, &parent.collection)) {
            let Some(tie) = Tie::of(parent) else { continue };
            let field = quote(&field.name);
            let parent = quote(&parent.collection);
            return Some(Verdict::Withheld {
                reason: format!("it names no user, but may belong to {parent} through {field}"),
                condition: format!("{field} IN (SELECT _id FROM {parent} WHERE {})", tie.condition()),
            });
        }
    }
    None
}

/// The collection's name, unless SDKs would refuse it or SQLite would take it for another.
fn table_name(shape: &Shape, shapes: &[Shape]) -> String {
    let nearest = |shape: &Shape| client_names::table_for(&shape.collection);
    let name = nearest(shape);
    let earlier = shapes.iter().take_while(|other| other.collection != shape.collection);
    match earlier.filter(|other| nearest(other).eq_ignore_ascii_case(&name)).count() {
        0 => name,
        namesakes => format!("{name}~{}", namesakes + 1),
    }
}

fn stream(shape: &Shape, table: &str, condition: &str) -> Block {
    let alias = if table == shape.collection { String::new() } else { format!(" AS {}", quote(table)) };
    let query = format!("SELECT {} FROM {}{alias} WHERE {condition}", columns(shape), quote(&shape.collection));
    let mut stream = Block::default();
    stream.line("auto_subscribe: true");
    stream.entry("query", &query);
    under(table, stream)
}

fn columns(shape: &Shape) -> String {
    // Accounts hold secrets that few of them have, such as the code of a password reset, and a sample misses those.
    if names::is_accounts(&shape.collection) {
        let safe = shape.fields.values().filter(|field| !field.holds_secret && field.name != "_id");
        let listed = safe.filter(|field| client_names::is_column(&field.name)).map(|field| quote(&field.name));
        return ["_id AS id".to_owned()].into_iter().chain(listed).collect::<Vec<_>>().join(", ");
    }
    match secrets(shape) {
        Some(secrets) => format!("* EXCEPT ({secrets}), _id AS id"),
        None => "*, _id AS id".to_owned(),
    }
}

fn secrets(shape: &Shape) -> Option<String> {
    let names: Vec<_> =
        shape.fields.values().filter(|field| field.holds_secret).map(|field| quote(&field.name)).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

fn secrets_note(shape: &Shape) -> String {
    secrets(shape).map_or_else(String::new, |secrets| format!("; without {secrets}"))
}

fn under(key: &str, inner: Block) -> Block {
    let mut block = Block::default();
    block.nest(key, inner);
    block
}

fn file(streams: Block, write_rules: Block) -> String {
    let mut file = Block::default();
    if streams.has_only_comments() {
        file.comment("Remove the {} when you add the first stream.");
        file.line("streams: {}");
        file.indent(streams);
    } else {
        file.nest("streams", streams);
    }
    if !write_rules.is_empty() {
        file.line("");
        file.comment("What devices may upload. Without this key, sakia never writes to MongoDB.");
        file.line(if write_rules.has_only_comments() { "# writes:" } else { "writes:" });
        file.indent(write_rules);
    }
    format!("{HEADER}\n{}", file.text())
}
