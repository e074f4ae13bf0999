//! Decides whether what is stored may be published, and names what holds it back. No I/O.
//!
//! A checkpoint is the source at one moment. So the stream must stand at a closed time, no stored version may be later
//! than that, no scan may be half done in a view that clients read, and every document must be judged by that time's
//! clock and by one set of rules.

use foldhash::HashMap;
use sakia_source::Time;
use sakia_storage::{Cause, DeploymentStep, DeviceKey, Version, WriteCheckpoint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// A collection is being scanned or swept for views that clients read.
    Snapshot,
    /// The stream has not answered yet.
    Unheard,
    InsideTransaction,
    /// Versions from up to this time are stored, and the stream is not there yet.
    CatchingUp(Time),
    /// Documents have crossed the edge of a time window by this closed time, and must be evaluated again.
    Due(Time),
    /// The documents that new rules change must be evaluated again, at this closed time.
    Switch(Time),
}

impl Hold {
    pub fn cause(self) -> Cause {
        match self {
            Self::Snapshot => Cause::Snapshot,
            Self::Unheard => Cause::Source,
            Self::InsideTransaction => Cause::Transaction,
            Self::CatchingUp(_) => Cause::CatchingUp,
            Self::Due(_) => Cause::Due,
            Self::Switch(_) => Cause::Switch,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish {
    pub at: Time,
    pub step: Option<DeploymentStep>,
}

/// Which scans are left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scans {
    None,
    /// Only those for a deployment, which clients do not see.
    Hidden,
    Live,
}

/// How far the newest rules are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Active,
    /// Clients' rows follow the active rules, and these are prepared beside them.
    Building(Version),
    /// Clients' rows already follow these, so the next checkpoint makes them active.
    Switching(Version),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reach {
    Unheard,
    Inside,
    Closed(Time),
}

/// The times that the stream has to close. They are stored with the versions that call for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waits {
    pub publish_after: Time,
    pub switch_after: Time,
}

struct Pending {
    number: WriteCheckpoint,
    /// The source's last write, read after the request.
    head: Time,
}

pub struct Gate {
    stage: Stage,
    reach: Reach,
    waits: Waits,
    /// The first second at which a document has to be evaluated again.
    due: Option<i64>,
    pending: HashMap<DeviceKey, Pending>,
}

impl Gate {
    pub fn new(stage: Stage, waits: Waits) -> Self {
        // Until storage has been asked, anything may be due.
        Self { stage, reach: Reach::Unheard, waits, due: Some(0), pending: HashMap::default() }
    }

    pub fn verdict(&self, scans: Scans) -> Result<Publish, Hold> {
        let at = match self.reach {
            _ if scans == Scans::Live => return Err(Hold::Snapshot),
            Reach::Unheard => return Err(Hold::Unheard),
            Reach::Inside => return Err(Hold::InsideTransaction),
            Reach::Closed(at) if at < self.waits.publish_after => {
                return Err(Hold::CatchingUp(self.waits.publish_after));
            }
            Reach::Closed(at) => at,
        };
        let is_due = self.due.is_some_and(|due| due <= at.seconds().into());
        let step = match self.stage {
            Stage::Switching(_) if is_due => return Err(Hold::Switch(at)),
            _ if is_due => return Err(Hold::Due(at)),
            Stage::Switching(version) => Some(DeploymentStep::Activate(version)),
            Stage::Building(version) if scans == Scans::None && at >= self.waits.switch_after => {
                Some(DeploymentStep::Switch(version))
            }
            Stage::Building(_) | Stage::Active => None,
        };
        Ok(Publish { at, step })
    }

    /// The time whose closing would let something go on.
    pub fn wanted(&self, scans: Scans) -> Time {
        match scans {
            Scans::Live => Time::default(),
            Scans::Hidden => self.waits.publish_after,
            Scans::None => self.waits.publish_after.max(self.waits.switch_after),
        }
    }

    pub fn waits(&self) -> Waits {
        self.waits
    }

    pub fn due(&self) -> Option<i64> {
        self.due
    }

    pub fn has_heard(&self) -> bool {
        self.reach != Reach::Unheard
    }

    /// The stored changes now end at this closed time, or else inside a transaction.
    pub fn note_stream(&mut self, closed: Option<Time>) {
        self.reach = closed.map_or(Reach::Inside, Reach::Closed);
    }

    /// Views that clients read get versions from up to this time.
    pub fn note_versions(&mut self, as_of: Time) {
        self.waits.publish_after = self.waits.publish_after.max(as_of);
    }

    /// The same for the views of the deployment that is being built.
    pub fn note_hidden_versions(&mut self, as_of: Time) {
        self.waits.switch_after = self.waits.switch_after.max(as_of);
    }

    pub fn note_due(&mut self, due: Option<i64>) {
        self.due = self.due.into_iter().chain(due).min();
    }

    /// Everything that was due has been evaluated, and storage holds nothing before `next`.
    pub fn reset_due(&mut self, next: Option<i64>) {
        self.due = next;
    }

    /// A number that is listed again keeps its earlier head.
    pub fn note_request(&mut self, device: DeviceKey, number: WriteCheckpoint, head: Time) {
        if self.pending.get(&device).is_none_or(|known| known.number != number) {
            self.pending.insert(device, Pending { number, head });
        }
    }

    /// The write checkpoints that this checkpoint acknowledges.
    pub fn take_reached(&mut self, publish: &Publish) -> Vec<(DeviceKey, WriteCheckpoint)> {
        let reached = self.pending.extract_if(|_, pending| pending.head <= publish.at);
        reached.map(|(device, pending)| (device, pending.number)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: Version = Version(2);

    fn second(count: u64) -> Time {
        Time(count << 32)
    }

    /// It has closed second 10, and nothing is due.
    fn gate(stage: Stage, change: impl FnOnce(&mut Gate)) -> Gate {
        let mut gate = Gate::new(stage, Waits::default());
        gate.note_stream(Some(second(10)));
        gate.reset_due(None);
        change(&mut gate);
        gate
    }

    fn publish(step: Option<DeploymentStep>) -> Result<Publish, Hold> {
        Ok(Publish { at: second(10), step })
    }

    #[test]
    fn only_one_moment_of_the_source_is_published() {
        let active = |change: fn(&mut Gate)| gate(Stage::Active, change);
        for (what, gate, scans, expected) in [
            ("a closed time", active(|_| {}), Scans::None, publish(None)),
            ("no answer yet", Gate::new(Stage::Active, Waits::default()), Scans::None, Err(Hold::Unheard)),
            ("half a transaction", active(|it| it.note_stream(None)), Scans::None, Err(Hold::InsideTransaction)),
            ("half a scan", active(|_| {}), Scans::Live, Err(Hold::Snapshot)),
            ("versions of that time", active(|it| it.note_versions(second(10))), Scans::None, publish(None)),
            ("later ones", active(|it| it.note_versions(second(11))), Scans::None, Err(Hold::CatchingUp(second(11)))),
            ("an edge ahead", active(|it| it.note_due(Some(11))), Scans::None, publish(None)),
            ("an edge reached", active(|it| it.note_due(Some(10))), Scans::None, Err(Hold::Due(second(10)))),
        ] {
            assert_eq!(gate.verdict(scans), expected, "{what}");
        }
    }

    #[test]
    fn a_deployment_holds_checkpoints_only_while_it_switches() {
        let building = |change: fn(&mut Gate)| gate(Stage::Building(NEW), change);
        let switching = |change: fn(&mut Gate)| gate(Stage::Switching(NEW), change);
        for (what, gate, scans, expected) in [
            ("its scans run", building(|_| {}), Scans::Hidden, publish(None)),
            ("it is ahead", building(|it| it.note_hidden_versions(second(11))), Scans::None, publish(None)),
            ("it is built", building(|_| {}), Scans::None, publish(Some(DeploymentStep::Switch(NEW)))),
            (
                "staged documents are left",
                switching(|it| it.note_due(Some(0))),
                Scans::None,
                Err(Hold::Switch(second(10))),
            ),
            ("it reads a new collection", switching(|_| {}), Scans::Live, Err(Hold::Snapshot)),
            ("all is switched", switching(|_| {}), Scans::None, publish(Some(DeploymentStep::Activate(NEW)))),
        ] {
            assert_eq!(gate.verdict(scans), expected, "{what}");
        }
    }

    #[test]
    fn a_write_checkpoint_waits_for_the_first_head_after_its_request() {
        let mut gate = gate(Stage::Active, |_| {});
        let [ann, bea, cal] = ["ann", "bea", "cal"].map(|user| DeviceKey::new(user, None));
        for (device, number, head) in [(ann, 1, 10), (ann, 1, 11), (bea, 1, 11), (cal, 1, 10), (cal, 2, 11)] {
            gate.note_request(device, WriteCheckpoint(number), second(head));
        }
        let publish = gate.verdict(Scans::None).unwrap();
        assert_eq!(gate.take_reached(&publish), [(ann, WriteCheckpoint(1))]);
        assert_eq!(gate.take_reached(&publish), []);
    }
}
