//! Decides whether what is stored may be published, and names what holds it back. No I/O.
//!
//! A checkpoint is the source at one moment. So the stream must stand at a closed time, no stored version may be later
//! than that, no scan may be half done in a view that clients read, every document must be judged by one set of rules,
//! and every grant by that time's clock.

use std::time::Duration;

use foldhash::HashMap;
use sakia_source::Time;
use sakia_storage::{Cause, DeploymentStep, DeviceKey, WriteCheckpoint};

use crate::due::{Reread, Schedule};
use crate::plan::Stage;
use crate::refile::Marks;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// A collection is being scanned or swept for views that clients read.
    Snapshot,
    /// The stream has not answered yet.
    Unheard,
    InsideTransaction,
    /// Versions from up to this time are stored, and the stream is not there yet.
    CatchingUp(Time),
    /// Some documents must be evaluated again, at this closed time.
    Reread(Reread, Time),
    /// Some documents must follow a change to their parent or their group, at this closed time.
    Refile(Time),
}

impl Hold {
    pub fn cause(self) -> Cause {
        match self {
            Self::Snapshot => Cause::Snapshot,
            Self::Unheard => Cause::Source,
            Self::InsideTransaction => Cause::Transaction,
            Self::CatchingUp(_) => Cause::CatchingUp,
            Self::Reread(Reread::Grants | Reread::Rows, _) => Cause::Due,
            Self::Reread(Reread::Staged, _) => Cause::Switch,
            Self::Refile(_) => Cause::Moving,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum StreamState {
    Unheard,
    InsideTransaction,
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
    stream: StreamState,
    real_time: Time,
    waits: Waits,
    schedule: Schedule,
    /// The views that may have rows in the wrong buckets.
    pub marks: Marks,
    /// Whether a step is putting some of those right.
    pub is_refiling: bool,
    pending: HashMap<DeviceKey, Pending>,
}

impl Gate {
    pub fn new(stage: Stage, waits: Waits) -> Self {
        let schedule = Schedule::new(matches!(stage, Stage::Switching(_)));
        Self {
            stage,
            stream: StreamState::Unheard,
            real_time: Time(u64::MAX),
            waits,
            schedule,
            marks: Marks::default(),
            is_refiling: false,
            pending: HashMap::default(),
        }
    }

    pub fn verdict(&self, scans: Scans) -> Result<Publish, Hold> {
        let at = match self.stream {
            _ if scans == Scans::Live => return Err(Hold::Snapshot),
            StreamState::Unheard => return Err(Hold::Unheard),
            StreamState::InsideTransaction => return Err(Hold::InsideTransaction),
            StreamState::Closed(at) if at < self.waits.publish_after => {
                return Err(Hold::CatchingUp(self.waits.publish_after));
            }
            StreamState::Closed(at) => at,
        };
        if let Some(kind) = self.schedule.owed(self.rules_time(at).seconds().into()) {
            return Err(Hold::Reread(kind, at));
        }
        if self.marks.live || self.is_refiling {
            return Err(Hold::Refile(at));
        }
        let step = match self.stage {
            Stage::Switching(version) => Some(DeploymentStep::Activate(version)),
            Stage::Building(version) if scans == Scans::None && !self.marks.hidden && at >= self.waits.switch_after => {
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

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub fn schedule_mut(&mut self) -> &mut Schedule {
        &mut self.schedule
    }

    /// Whether rows have crossed the edge of a time window by the closed time, and are yet to be evaluated again.
    pub fn are_rows_due(&self) -> bool {
        self.clock().is_some_and(|now| self.schedule.are_rows_due(now))
    }

    /// How long they have waited.
    pub fn window_lag(&self) -> Duration {
        self.clock().map_or(Duration::ZERO, |now| self.schedule.lag(now))
    }

    /// What the rules' clock shows at the closed time `at`, which may lie in the future.
    pub fn rules_time(&self, at: Time) -> Time {
        at.min(self.real_time)
    }

    pub fn note_real_time(&mut self, real_time: Time) {
        self.real_time = real_time;
    }

    /// The second that the rules' clock shows at the closed time.
    fn clock(&self) -> Option<i64> {
        if let StreamState::Closed(at) = self.stream { Some(self.rules_time(at).seconds().into()) } else { None }
    }

    pub fn has_heard(&self) -> bool {
        self.stream != StreamState::Unheard
    }

    /// The stored changes now end at this closed time, or else inside a transaction.
    pub fn note_stream(&mut self, closed: Option<Time>) {
        self.stream = closed.map_or(StreamState::InsideTransaction, StreamState::Closed);
        self.schedule.note_stream();
    }

    /// Views that clients read get versions from up to this time.
    pub fn note_versions(&mut self, as_of: Time) {
        self.waits.publish_after = self.waits.publish_after.max(as_of);
    }

    /// The same for the views of the deployment that is being built.
    pub fn note_hidden_versions(&mut self, as_of: Time) {
        self.waits.switch_after = self.waits.switch_after.max(as_of);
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
    use sakia_storage::Version;

    use super::*;

    const NEW: Version = Version(2);

    fn second(count: u64) -> Time {
        Time(count << 32)
    }

    /// It has closed second 10, and nothing is due.
    fn gate(stage: Stage, change: impl FnOnce(&mut Gate)) -> Gate {
        let mut gate = Gate::new(stage, Waits::default());
        gate.note_stream(Some(second(10)));
        for kind in [Reread::Staged, Reread::Grants, Reread::Rows] {
            gate.schedule.note_step(kind, 0, Duration::ZERO, None);
        }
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
            ("an edge ahead", active(|it| it.schedule.note_due(Reread::Grants, 11)), Scans::None, publish(None)),
            (
                "an edge that only the cluster time has reached",
                active(|it| {
                    it.schedule.note_due(Reread::Grants, 10);
                    it.note_real_time(second(9));
                }),
                Scans::None,
                publish(None),
            ),
            (
                "an edge reached",
                active(|it| it.schedule.note_due(Reread::Grants, 10)),
                Scans::None,
                Err(Hold::Reread(Reread::Grants, second(10))),
            ),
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
                switching(|it| it.schedule = Schedule::new(true)),
                Scans::None,
                Err(Hold::Reread(Reread::Staged, second(10))),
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
