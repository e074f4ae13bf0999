//! Devices upload at once, through lost replies, repeats, restores, changes of user and of rights, and a kill.
//!
//! Each transaction makes an entry, adds a bit of its own to its list's counter, and adds a step to the list's array,
//! by a PATCH or by saving the whole row. It also marks a note, which the back end may delete meanwhile. So the final
//! documents show which operations were applied, how often and as whom. The oracle knows only what devices were told,
//! and who had which right when. It finds each operation either applied, or reported and kept.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bson::{Bson, Document, doc};
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sakia_testkit::*;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::uploads::support::{patch, put, start};

const RULES: &str = "config: { edition: 3 }
with:
  mine: SELECT list FROM seats WHERE person = auth.user_id()
streams:
  own: { auto_subscribe: true, query: 'SELECT *, _id AS id FROM lists WHERE _id IN mine' }
writes:
  lists:
    columns: { total: counter, steps: json, name: string }
    update: _id IN mine
  entries:
    columns: { list: string }
    set: { author: auth.user_id() }
    insert: true
  notes:
    columns: { marks: json, marks.count: counter }
    update: true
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
    /// The device last synced before this round, which also names the note that it marks.
    round: usize,
    seat: Seat,
    saves_whole_row: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Told {
    Applied,
    AppliedButForTheNote,
    Refused,
}

#[derive(Clone, Copy)]
enum Mishap {
    None,
    /// The device hangs up, and sends again.
    LostReply(Duration),
    /// The same request arrives twice at once.
    Twice,
    /// The queue first goes out with the token of the device's other user.
    OtherToken,
}

#[test]
fn each_operation_is_applied_once_as_its_author_or_reported_and_kept() {
    super::seeds::run_each("seeded::uploads", 0..4, run);
}

async fn run(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut app = App::new().await;
    let mut seats: BTreeSet<_> = (0..5).map(|_| any_seat(&mut random)).collect();
    app.insert("seats", seats.iter().map(|seat| doc! { "person": seat.user, "list": seat.list })).await;
    let first_step = doc! { "id": "first", "done": false };
    let list = |id| doc! { "_id": id, "total": 0_i64, "steps": [&first_step], "name": "renamed", "__v": 0 };
    app.insert("lists", LISTS.map(list)).await;
    app.insert("notes", (0..ROUNDS).map(|round| doc! { "_id": round.to_string(), "marks": [] })).await;
    app.insert("notes", [doc! { "_id": "restores", "marks": { "count": 0 } }]).await;
    start(&mut app, RULES).await;

    let mut told: Vec<(Sent, Told)> = Vec::new();
    let mut deleted_notes = BTreeMap::new();
    let killed_in = random.random_range(0..ROUNDS);
    for round in 0..ROUNDS {
        let mut numbers = told.len() as u32..;
        let mut queues = Vec::new();
        for device in 0..DEVICES {
            let (length, user) = (random.random_range(1..=TRANSACTIONS_PER_ROUND_MAX), any_seat(&mut random).user);
            let sent = |number| {
                let seat = Seat { user, ..any_seat(&mut random) };
                Sent { number, device, round, seat, saves_whole_row: random.random() }
            };
            let queue: Vec<_> = numbers.by_ref().take(length).map(sent).collect();
            let mishaps = [Mishap::None, Mishap::LostReply(moment(&mut random)), Mishap::Twice, Mishap::OtherToken];
            queues.push((queue, mishaps[random.random_range(0..mishaps.len())]));
        }
        let toggled = any_seat(&mut random);
        let [toggle_at, kill_at, delete_at] = [(); 3].map(|()| moment(&mut random));
        let deletes_note: bool = random.random();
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
        let delete = async {
            if deletes_note {
                sleep(delete_at).await;
                let note = app.collection("notes").find_one_and_delete(doc! { "_id": round.to_string() }).await;
                deleted_notes.insert(round, note.unwrap().unwrap());
            }
        };
        let devices = join_all(queues.iter().map(|(queue, mishap)| drain(&app, queue, *mishap)));
        for (sent, answer) in tokio::join!(devices, toggle, kill, delete).0.into_iter().flatten() {
            // A right that changed meanwhile may count either way.
            let has_right = seats.contains(&sent.seat);
            assert!(sent.seat == toggled || (answer != Told::Refused) == has_right, "{sent:?} got {answer:?}");
            assert!(answer != Told::AppliedButForTheNote || deletes_note, "{sent:?} missed a note that is there");
            told.push((sent, answer));
        }
        if !seats.remove(&toggled) {
            seats.insert(toggled);
        }
        // A device is restored from a backup that holds a queue.
        let (old, answer) = told[random.random_range(0..told.len())];
        assert_eq!(drain(&app, &[old], Mishap::None).await[0].1, answer, "{old:?} got another answer");
        restore_and_write_again(&app, round).await;
    }
    judge(&app, &told, deleted_notes).await;
    app.close().await;
}

fn any_seat(random: &mut StdRng) -> Seat {
    Seat { user: USERS[random.random_range(0..USERS.len())], list: LISTS[random.random_range(0..LISTS.len())] }
}

fn moment(random: &mut StdRng) -> Duration {
    Duration::from_millis(random.random_range(0..40))
}

/// The device has the list as it was at first, with a name that the back end has changed since.
fn crud(Sent { number, round, seat, saves_whole_row, .. }: &Sent) -> [Value; 3] {
    let first_step = json!({ "id": "first", "done": 0 });
    let previous = json!({ "total": 0, "steps": json!([first_step]).to_string(), "name": "old", "__v": -1 });
    let steps = json!([first_step, { "id": number, "done": 1 }]).to_string();
    let mut list = patch("lists", seat.list, json!({ "total": 1_i64 << number, "steps": steps }), previous);
    if *saves_whole_row {
        (list["op"], list["op_data"]["name"], list["op_data"]["__v"]) = (json!("PUT"), json!("old"), json!(-1));
    }
    let note = patch("notes", &round.to_string(), json!({ "marks": format!("[{number}]") }), json!({ "marks": "[]" }));
    [put("entries", &number.to_string(), json!({ "list": seat.list })), list, note]
}

async fn post(app: &App, user: &str, body: &Value) -> Option<Reply> {
    Reply::to(http().post(format!("{}/api/data", app.url)).bearer_auth(token(user)).json(body)).await.ok()
}

/// Uploads as a connector does, until each transaction has an answer.
async fn drain(app: &App, queue: &[Sent], mishap: Mishap) -> Vec<(Sent, Told)> {
    let Sent { device, round, seat: Seat { user, .. }, .. } = queue[0];
    let body = |rest: &[Sent]| {
        let transactions: Vec<_> =
            rest.iter().map(|sent| json!({ "transaction_id": sent.number, "crud": crud(sent) })).collect();
        json!({ "client_id": device.to_string(), "user_id": user, "synced_at": round.to_string(), "transactions": transactions })
    };
    let send = async |rest: &[Sent]| {
        let answer = |result: &Value| match result["status"].as_str().unwrap() {
            "success" if result["dropped"][0]["operation_index"] == 2 => Some(Told::AppliedButForTheNote),
            "success" if result["dropped"].is_null() => Some(Told::Applied),
            "fatal_error" if result["failed_operation"]["error_code"] == "UNAUTHORIZED" => Some(Told::Refused),
            "retryable_error" | "not_attempted" => None,
            _ => panic!("{rest:?} got {result}"),
        };
        let reply = post(app, user, &body(rest)).await.filter(|reply| reply.status == 200);
        reply.map_or(Vec::new(), |reply| reply.json["results"].as_array().unwrap().iter().map_while(answer).collect())
    };
    let mut early = Vec::new();
    match mishap {
        Mishap::None => {}
        Mishap::LostReply(after) => _ = timeout(after, send(queue)).await,
        Mishap::Twice => early = join_all([send(queue), send(queue)]).await,
        Mishap::OtherToken => _ = post(app, USERS[usize::from(user == USERS[0])], &body(queue)).await,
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

/// Another device is restored from one backup in each round. It syncs, makes the same write under the same transaction
/// id as the last time, and sends that twice.
async fn restore_and_write_again(app: &App, round: usize) {
    let add_one = patch("notes", "restores", json!({ "marks": { "count": 1 } }), json!({ "marks": { "count": 0 } }));
    let transactions = json!([{ "transaction_id": 1, "crud": [add_one] }]);
    let body = json!({ "client_id": "restored", "synced_at": round.to_string(), "transactions": transactions });
    for _ in 0..2 {
        let succeeds = async || {
            post(app, USERS[0], &body).await.is_some_and(|reply| reply.json["results"][0]["status"] == "success")
        };
        app.until("the restored device has uploaded", succeeds).await;
    }
}

/// `deleted_notes` are as they were at their deletion.
async fn judge(app: &App, told: &[(Sent, Told)], deleted_notes: BTreeMap<usize, Document>) {
    let applied = || told.iter().filter(|(_, answer)| *answer != Told::Refused).map(|(sent, _)| sent);
    let json = |value: Bson| value.into_relaxed_extjson();
    let sorted = |values: Vec<Value>| values.iter().map(Value::to_string).collect::<BTreeSet<_>>();
    let assert_same =
        |found: Vec<Value>, due: Vec<Value>| assert_eq!((found.len(), sorted(found)), (due.len(), sorted(due)));
    let items =
        |document: &Document, field| document.get_array(field).unwrap().iter().cloned().map(json).collect::<Vec<_>>();

    let entry =
        |sent: &Sent| json!({ "_id": sent.number.to_string(), "list": sent.seat.list, "author": sent.seat.user });
    let entries = app.find("entries", doc! {}).await;
    assert_same(entries.into_iter().map(|entry| json(entry.into())).collect(), applied().map(entry).collect());

    for list in app.find("lists", doc! {}).await {
        let own: Vec<_> = applied().filter(|sent| sent.seat.list == list.get_str("_id").unwrap()).collect();
        assert_eq!(list.get_i64("total").unwrap(), own.iter().map(|sent| 1_i64 << sent.number).sum::<i64>());
        assert_eq!((list.get_str("name").unwrap(), list.get_i32("__v").unwrap()), ("renamed", own.len() as i32));
        let steps = items(&list, "steps");
        assert_eq!(steps[0], json!({ "id": "first", "done": false }));
        assert_same(steps[1..].to_vec(), own.iter().map(|sent| json!({ "id": sent.number, "done": true })).collect());
    }

    let mut notes = app.find("notes", doc! { "_id": { "$ne": "restores" } }).await;
    notes.extend(deleted_notes.into_values());
    let marked = told.iter().filter(|(_, answer)| *answer == Told::Applied).map(|(sent, _)| json!(sent.number));
    assert_same(notes.iter().flat_map(|note| items(note, "marks")).collect(), marked.collect());
    assert_eq!(
        app.find("notes", doc! { "marks.count": ROUNDS as i32 }).await.len(),
        1,
        "a restore lost or doubled a write"
    );

    let not_applied = |(sent, answer): &(Sent, Told)| match answer {
        Told::Applied => None,
        Told::AppliedButForTheNote => Some(json!([sent.seat.user, crud(sent)[2..]])),
        Told::Refused => Some(json!([sent.seat.user, crud(sent)])),
    };
    let kept = app.find("_sakia_rejections", doc! {}).await;
    let kept = kept.iter().map(|kept| json!([kept.get_str("user_id").unwrap(), items(kept, "crud")]));
    assert_same(kept.collect(), told.iter().filter_map(not_applied).collect());
}
