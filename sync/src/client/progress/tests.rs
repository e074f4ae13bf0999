use sakia_storage::ViewId;
use serde_json::Value;

use super::*;
use crate::hub::Descriptions;

#[derive(Clone, Copy)]
enum Given {
    /// Each bucket's name, priority and claimed position.
    Grant(&'static [(&'static str, i32, i64)]),
    Revoke(&'static str),
    /// A bucket's last op.
    Grow(&'static str, i64),
    Reach(i64),
    /// Announces a checkpoint, and sends nothing of it.
    Begin(i64),
    /// Announces a checkpoint, and sends all of it.
    Finish(i64),
}
use Given::*;

fn key(name: &str) -> BucketKey {
    BucketKey::new(ViewId(1), name)
}

fn tell(line: &[u8]) -> String {
    let line: Value = serde_json::from_slice(line).unwrap();
    let (kind, body) = line.as_object().unwrap().iter().next().unwrap();
    let mut words = vec![kind.replace("checkpoint_", "")];
    let list = |field: &str| body[field].as_array().cloned().unwrap_or_default();
    words.extend([list("buckets"), list("updated_buckets")].concat().iter().map(|one| format!("+{}", one["bucket"])));
    words.extend(list("removed_buckets").iter().map(|name| format!("-{name}")));
    words.extend(body.get("priority").or(body.get("write_checkpoint")).map(Value::to_string));
    words.join(" ").replace('"', "")
}

/// The lines from the last `Begin` or `Finish` on.
fn last_lines(history: &[Given]) -> String {
    let mut progress = Progress::new(Format::Json);
    let mut told = Vec::new();
    for given in history {
        match *given {
            Grant(buckets) => {
                progress.grant(buckets.iter().map(|(name, priority, claimed)| {
                    let description = Descriptions::default().share(key(name), name.to_string(), *priority, [].into());
                    (key(name), ClientBucket::new(description, OpId(*claimed), OpId(10)))
                }));
            }
            Revoke(name) => progress.revoke(key(name)),
            Grow(name, op) => {
                let state = BucketState { last_op: OpId(op), ..BucketState::default() };
                progress.update(key(name), News { state, tails: Vec::new() });
            }
            Reach(number) => progress.reach(WriteCheckpoint(number)),
            Begin(op) | Finish(op) => told = progress.announce(OpId(op), &[]).iter().map(|line| tell(line)).collect(),
        }
        while let Finish(_) = given {
            match progress.step() {
                NextStep::Wait => break,
                NextStep::Send(line) => told.push(tell(&line)),
                NextStep::Download(keys) => {
                    let held = progress.held(&keys[0]);
                    told.push(format!("{} after {}", held.name(), held.position()));
                    progress.sent(keys[0], held.end());
                }
            }
        }
    }
    told.join(", ")
}

#[test]
fn a_first_checkpoint_lists_every_bucket_and_sends_them_by_priority() {
    for (history, expected) in [
        (&[Finish(10)][..], "checkpoint, complete"),
        (&[Grant(&[("a", 3, 0)]), Finish(10)], "checkpoint +a, complete"),
        (&[Grant(&[("a", 3, 5)]), Grow("a", 5), Finish(10)], "checkpoint +a, complete"),
        (&[Grant(&[("a", 3, 4)]), Grow("a", 5), Reach(7), Finish(10)], "checkpoint +a 7, a after 4, complete"),
        (
            &[Grant(&[("a", 3, 0), ("b", 1, 0), ("c", 0, 0)]), Grow("a", 5), Grow("b", 6), Finish(10)],
            "checkpoint +a +b +c, partial_complete 0, b after 0, partial_complete 1, a after 0, complete",
        ),
    ] {
        assert_eq!(last_lines(history), expected);
    }
}

#[test]
fn a_later_checkpoint_tells_only_what_differs() {
    const A: Given = Grant(&[("a", 3, 0)]);
    const NONE: Given = Revoke("a");
    for (then, expected) in [
        (&[Finish(20)][..], ""),
        (&[A, Grow("a", 5), Grow("other", 15), Finish(20)], ""),
        (&[Grow("a", 15), Grow("a", 16), Finish(20)], "diff +a, a after 5, complete"),
        (&[Reach(7), Finish(10)], "diff 7, complete"),
        (&[Reach(7), Finish(10), Grow("a", 15), Finish(20)], "diff +a 7, a after 5, complete"),
        (&[Grant(&[("a", 1, 0)]), Finish(20)], "diff +a, complete"),
        (&[Grow("a", 15), NONE, Finish(20)], "diff -a, complete"),
        (&[NONE, A, Grow("a", 15), Finish(20)], "diff +a, a after 5, complete"),
        (&[NONE, Finish(20), A, Grow("a", 5), Finish(30)], "diff +a, a after 0, complete"),
        (&[Grow("a", 15), Begin(20), Finish(30)], "diff, a after 5, complete"),
    ] {
        assert_eq!(last_lines(&[&[A, Grow("a", 5), Finish(10)], then].concat()), expected);
    }
}
