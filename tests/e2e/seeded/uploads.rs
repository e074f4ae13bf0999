//! Devices upload at once, through lost replies, repeats, changes of rights and a kill.
//!
//! Each transaction makes an entry and adds a bit of its own to its list's counter, so the final documents show which
//! were applied, and how often. The oracle knows only what devices were told and who had which right when.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bson::doc;
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sakia_testkit::*;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::uploads::support::{patch, put, start, verdicts};

const RULES: &str = "config: { edition: 3 }
with:
  mine: SELECT list FROM seats WHERE person = auth.user_id()
streams:
  own: { auto_subscribe: true, query: 'SELECT _id AS id, * FROM lists WHERE _id IN mine' }
writes:
  lists:
    columns: { total: counter, marks: json }
    update: _id IN mine
  entries:
    columns: { list: string }
    insert: true
";
const USERS: [&str; 2] = ["ann", "bob"];
const LISTS: [&str; 2] = ["a", "b"];
const DEVICES: usize = 3;
/// A seed has at most 36 transactions, so that their bits fit one counter.
const ROUNDS: usize = 4;
const TRANSACTIONS_PER_ROUND_MAX: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Seat {
    user: &'static str,
    list: &'static str,
}

#[derive(Clone, Copy, Debug)]
struct Sent {
    number: u32,
    device: usize,
    seat: Seat,
}

#[derive(Clone, Copy)]
enum Mishap {
    None,
    /// The device hangs up, and sends again.
    LostReply(Duration),
    /// The same request arrives twice at once.
    Twice,
}

#[test]
fn no_upload_is_lost_applied_twice_or_applied_without_the_right() {
    super::seeds::run_each("seeded::uploads", 0..4, run);
}

async fn run(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut app = App::new().await;
    let mut seats: BTreeSet<_> = (0..5).map(|_| any_seat(&mut random)).collect();
    app.insert("seats", seats.iter().map(|seat| doc! { "person": seat.user, "list": seat.list })).await;
    app.insert("lists", LISTS.map(|list| doc! { "_id": list, "total": 0_i64, "marks": [] })).await;
    start(&mut app, RULES).await;

    let mut told: Vec<(Sent, bool)> = Vec::new();
    let killed_in = random.random_range(0..ROUNDS);
    for round in 0..ROUNDS {
        let mut numbers = told.len() as u32..;
        let mut queues = Vec::new();
        for device in 0..DEVICES {
            let length = random.random_range(1..=TRANSACTIONS_PER_ROUND_MAX);
            let seat = |random: &mut StdRng| Seat { user: USERS[device % USERS.len()], ..any_seat(random) };
            let queue: Vec<_> =
                numbers.by_ref().take(length).map(|number| Sent { number, device, seat: seat(&mut random) }).collect();
            let mishaps = [Mishap::None, Mishap::LostReply(moment(&mut random)), Mishap::Twice];
            queues.push((queue, mishaps[random.random_range(0..mishaps.len())]));
        }
        let toggled = any_seat(&mut random);
        let [toggle_at, kill_at] = [moment(&mut random), moment(&mut random)];
        let toggle = async {
            sleep(toggle_at).await;
            let seat = doc! { "person": toggled.user, "list": toggled.list };
            if seats.contains(&toggled) { app.delete("seats", seat).await } else { app.insert("seats", [seat]).await }
        };
        let kill = async {
            if round == killed_in {
                sleep(kill_at).await;
                app.kill().await;
                app.start().await;
            }
        };
        let devices = join_all(queues.iter().map(|(queue, mishap)| drain(&app, queue, *mishap)));
        for (sent, is_applied) in tokio::join!(devices, toggle, kill).0.into_iter().flatten() {
            // A right that changed meanwhile may count either way.
            assert!(sent.seat == toggled || is_applied == seats.contains(&sent.seat), "{sent:?} got {is_applied}");
            told.push((sent, is_applied));
        }
        if !seats.remove(&toggled) {
            seats.insert(toggled);
        }
        // As from a device whose database was restored.
        let (old, was_applied) = told[random.random_range(0..told.len())];
        assert_eq!(drain(&app, &[old], Mishap::None).await[0].1, was_applied, "{old:?} got another answer");
    }
    judge(&app, &told).await;
    app.close().await;
}

fn any_seat(random: &mut StdRng) -> Seat {
    Seat { user: USERS[random.random_range(0..USERS.len())], list: LISTS[random.random_range(0..LISTS.len())] }
}

fn moment(random: &mut StdRng) -> Duration {
    Duration::from_millis(random.random_range(0..40))
}

fn transaction(Sent { number, seat, .. }: &Sent) -> Value {
    let now = json!({ "total": 1_i64 << number, "marks": format!("[{number}]") });
    let entry = put("entries", &number.to_string(), json!({ "list": seat.list }));
    json!({ "transaction_id": number, "crud": [entry, patch("lists", seat.list, now, json!({ "total": 0, "marks": "[]" }))] })
}

/// Uploads as a connector does, until each transaction has an answer. True is success.
async fn drain(app: &App, queue: &[Sent], mishap: Mishap) -> Vec<(Sent, bool)> {
    let send = async |rest: &[Sent]| {
        let body = json!({ "client_id": rest[0].device.to_string(), "transactions": rest.iter().map(transaction).collect::<Vec<_>>() });
        let request = http().post(format!("{}/api/data", app.url)).bearer_auth(token(rest[0].seat.user)).json(&body);
        let reply = Reply::to(request).await.ok().filter(|reply| reply.status == 200);
        let answer = |verdict: &String| match verdict.as_str() {
            "success" => Some(true),
            "UNAUTHORIZED" => Some(false),
            "retryable_error" | "not_attempted" => None,
            other => panic!("{rest:?} got {other}"),
        };
        reply.map(|reply| verdicts(&reply).iter().map_while(answer).collect::<Vec<_>>()).unwrap_or_default()
    };
    let mut early = Vec::new();
    match mishap {
        Mishap::None => {}
        Mishap::LostReply(after) => _ = timeout(after, send(queue)).await,
        Mishap::Twice => early = join_all([send(queue), send(queue)]).await,
    }
    let mut answers = Vec::new();
    let progress = async || {
        answers.extend(send(&queue[answers.len()..]).await);
        answers.len() == queue.len()
    };
    app.until("the queue is empty", progress).await;
    assert!(early.iter().all(|early| answers.starts_with(early)), "{queue:?} got {early:?}, then {answers:?}");
    queue.iter().copied().zip(answers).collect()
}

async fn judge(app: &App, told: &[(Sent, bool)]) {
    let applied: BTreeMap<u32, &str> =
        told.iter().filter(|(_, is_applied)| *is_applied).map(|(sent, _)| (sent.number, sent.seat.list)).collect();
    let refused: BTreeSet<u32> =
        told.iter().map(|(sent, _)| sent.number).filter(|number| !applied.contains_key(number)).collect();

    let entries = app.find("entries", doc! {}).await;
    let entries =
        entries.iter().map(|entry| (entry.get_str("_id").unwrap().parse().unwrap(), entry.get_str("list").unwrap()));
    assert_eq!(entries.collect::<BTreeMap<_, _>>(), applied);
    for list in app.find("lists", doc! {}).await {
        let own: Vec<_> = applied
            .iter()
            .filter(|(_, own)| **own == list.get_str("_id").unwrap())
            .map(|(number, _)| *number)
            .collect();
        let mut marks: Vec<_> =
            list.get_array("marks").unwrap().iter().map(|mark| mark.as_i32().unwrap() as u32).collect();
        marks.sort_unstable();
        assert_eq!(list.get_i64("total").unwrap(), own.iter().map(|number| 1_i64 << number).sum::<i64>());
        assert_eq!(marks, own);
    }
    let kept = app.find("_sakia_rejections", doc! {}).await;
    let first_id = |kept: &bson::Document| {
        kept.get_array("crud").unwrap()[0].as_document().unwrap().get_str("id").unwrap().parse().unwrap()
    };
    assert_eq!((kept.len(), kept.iter().map(first_id).collect()), (refused.len(), refused));
}
