//! Refuses a branch whose rows only the client's own parameters choose, since any client could ask for any of them.

use super::planner::Planner;
use crate::{
    diagnostic::Note,
    file::{ACCEPT_DANGER, Definition},
    ir::{Branch, Input, Resolver},
    sql::Sql,
};

impl Planner<'_> {
    pub fn check_trust(&mut self, definition: &Definition, sql: &Sql, resolver: &Resolver) {
        let Some(select) = sql.select.as_ref().filter(|_| !definition.accepts_danger && is_untied(resolver)) else {
            return;
        };
        let span = select.conditions.last().map_or(&select.span, |condition| &condition.span);
        let message = format!(
            "any client can choose these rows, since no claim of its token narrows them: tie them to the token or, if \
             they are public, set `{ACCEPT_DANGER}: true` on `{}`",
            definition.name
        );
        let hint = match definition.is_stream {
            true => "add a condition such as `AND board IN (SELECT board FROM seats WHERE person = auth.user_id())`",
            false => "check the value, as in `SELECT board FROM seats WHERE person = request.user_id() AND board = …`",
        };
        self.refuse(sql, Note::new(span, message).hint(hint));
    }
}

fn is_untied(resolver: &Resolver) -> bool {
    let requests: Vec<&Branch> = resolver
        .steps
        .iter()
        .filter_map(|step| if let Input::Request(branch) = &step.input { Some(branch) } else { None })
        .collect();
    let mut chosen = Vec::new();
    for branch in &requests {
        chosen.extend(branch.keys.iter().map(|key| &key.expr).filter(|key| branch.is_chosen_by_client(key)));
    }
    let reads_client = |branch: &&Branch| branch.conditions().any(|each| branch.is_chosen_by_client(&each.expr));
    // Each key is matched with the rows or with a lookup.
    let is_tied = |branch: &&Branch| {
        branch.keys.iter().any(|key| branch.is_vouched_for(&key.expr))
            || branch.tests().any(|test| branch.is_gate(&test.expr, &chosen))
    };
    requests.iter().any(reads_client) && !requests.iter().any(is_tied)
}
