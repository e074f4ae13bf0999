use super::*;

const LOGS: &str = r#"SELECT _id AS id, n FROM "log_%" AS logs"#;
const NARROWER: &str = r#"SELECT _id AS id, n FROM "log_%" AS logs WHERE n > 1"#;
const OTHER: &str = r#"SELECT _id AS id FROM "log_%" AS others"#;

fn log(name: &str) -> Namespace {
    Namespace { database: "app".into(), name: format!("log_{name}") }
}

fn open(plan: &Plan, stored: Vec<Collection>, names: &[&str], history: History) -> Collections {
    let found = |name: &&str| sakia_source::Collection {
        namespace: log(name),
        uuid: (*name).into(),
        has_post_images: false,
        is_capped: false,
    };
    let mut collections = Collections::new(plan, stored);
    collections.align(plan, &names.iter().map(found).collect::<Vec<_>>(), history);
    collections
}

/// Does every job in one page, and describes it.
fn jobs(plan: &Plan, collections: &mut Collections) -> String {
    let mut done = Vec::new();
    while let Some(job) = collections.next_job(plan, &[]) {
        let name = &collections.all[&job.collection].name[4..];
        let views: String = job.views.iter().map(ToString::to_string).collect();
        let holds = if collections.scans(plan) == Scans::Live { "!" } else { "" };
        done.push(format!("{:?} {name}{views}{holds}", job.work));
        match job.work {
            Work::Compare => collections.note_compared(job.collection, 1, SwitchCost::default(), None),
            _ => collections.note_page(plan, job.collection, 1, None),
        }
    }
    done.join(", ")
}

/// The records once view 1 holds `log_a`.
fn settled() -> Vec<Collection> {
    let plan = Plan::sample(&[], &[(1, LOGS)]);
    let mut collections = open(&plan, Vec::new(), &["a"], History::NewEpoch);
    assert_eq!(jobs(&plan, &mut collections), "Scan a1");
    collections.take_unsaved()
}

#[test]
fn a_session_scans_only_what_the_stream_cannot_show() {
    let active = &[(1, LOGS)];
    for (what, next, found, history, expected) in [
        ("a restart", &[][..], &["a"][..], History::Resumed, ""),
        ("a collection was created meanwhile", &[], &["a", "b"], History::Resumed, ""),
        ("one was dropped, as the stream will show", &[], &[], History::Resumed, ""),
        ("a new epoch", &[], &["a", "b"], History::NewEpoch, "Scan a1!, Sweep a1!, Scan b1!"),
        ("a new view", &[(1, LOGS), (2, OTHER)], &["a", "b"], History::Resumed, "Scan a2, Scan b2"),
        ("an edit", &[(1, NARROWER)], &["a"], History::Resumed, "Compare a1"),
        ("both", &[(1, NARROWER), (2, OTHER)], &["a"], History::Resumed, "Scan a2, Compare a12"),
    ] {
        let plan = Plan::sample(active, next);
        assert_eq!(jobs(&plan, &mut open(&plan, settled(), found, history)), expected, "{what}");
    }
}

#[test]
fn a_drop_needs_only_a_sweep_and_a_rename_onto_a_collection_a_scan() {
    let plan = Plan::sample(&[(1, LOGS)], &[]);
    for (reshape, expected) in [
        (Reshape::Emptied(log("a")), "Sweep a1!"),
        (Reshape::Replaced(log("a")), "Scan a1!, Sweep a1!"),
        (Reshape::Emptied(log("unknown")), ""),
    ] {
        let mut collections = open(&plan, settled(), &["a"], History::Resumed);
        assert_eq!(collections.reshape(&plan, &reshape), !expected.is_empty());
        assert_eq!(jobs(&plan, &mut collections), expected, "{reshape:?}");
    }
}

#[test]
fn a_collection_that_is_replaced_while_an_edit_is_built_is_compared_although_it_is_new() {
    let plan = Plan::sample(&[(1, LOGS)], &[(1, NARROWER)]);
    let mut collections = open(&plan, settled(), &["a"], History::Resumed);
    collections.add(&plan, CollectionId(2), &log("b"));
    assert_eq!(jobs(&plan, &mut collections), "Compare a1");
    collections.reshape(&plan, &Reshape::Replaced(log("b")));
    assert_eq!(jobs(&plan, &mut collections), "Scan b1!, Sweep b1!, Compare b1");
}
