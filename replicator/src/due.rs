//! Decides which documents are read again although nobody has written them. No I/O.
//!
//! There are three kinds. Staged documents and due grants hold the checkpoint until none is left, since access must be
//! exact. Due rows are worked off in steps, and a checkpoint waits for one step at most. So a few rows leave a window
//! in the very checkpoint that passes its edge, while a million take some seconds, in which changes go first:
//!
//! ```text
//! closed time   12:00:00              12:00:00   12:00:01   12:00:01
//! session       grants, step of rows  step       changes    step …
//! checkpoint                       ^     ^             ^       ^
//! ```

use std::time::Duration;

use sakia_storage::DueCursor;

use crate::plan::PlannedView;

/// A step should take about this long, since checkpoints wait for it.
const STEP_TIME: Duration = Duration::from_millis(100);
/// The documents of a session's first step, whose size is not known yet, and the bounds of later ones.
const FIRST_STEP_DOCUMENTS: usize = 250;
const STEP_DOCUMENTS: (usize, usize) = (10, 5000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reread {
    /// The documents that new rules change.
    Staged,
    /// Those that cross the edge of a time window in a view that decides access.
    Grants,
    /// Those that do so in any other view.
    Rows,
}

impl Reread {
    /// Which kind a document is that falls due in this view.
    pub fn when_due_in(view: &PlannedView) -> Self {
        if view.decides_access() { Self::Grants } else { Self::Rows }
    }
}

pub struct Schedule {
    // Nothing of its kind lies before a cursor, and `None` says that nothing is left.
    staged: Option<DueCursor>,
    grants: Option<DueCursor>,
    rows: Option<DueCursor>,
    /// Whether rows have had their step since the stream last moved.
    has_stepped: bool,
    /// Whether their last step was full. They trail the stream then, and one more step would not change that.
    is_trailing: bool,
    /// Whether the cursor of rows comes from storage, rather than from a cautious start.
    has_asked: bool,
    step_documents: usize,
}

impl Schedule {
    /// Until storage has been asked, anything may be due.
    pub fn new(is_switching: bool) -> Self {
        Self {
            staged: is_switching.then(DueCursor::default),
            grants: Some(DueCursor::default()),
            rows: Some(DueCursor::default()),
            has_stepped: false,
            is_trailing: false,
            has_asked: false,
            step_documents: FIRST_STEP_DOCUMENTS,
        }
    }

    /// What must be read again before a checkpoint whose clock shows the second `now`.
    pub fn owed(&self, now: i64) -> Option<Reread> {
        if self.staged.is_some() {
            Some(Reread::Staged)
        } else if is_due(&self.grants, now) {
            Some(Reread::Grants)
        } else {
            (self.are_rows_due(now) && !self.has_stepped).then_some(Reread::Rows)
        }
    }

    pub fn are_rows_due(&self, now: i64) -> bool {
        is_due(&self.rows, now)
    }

    /// How long the row that has been due longest has waited.
    pub fn lag(&self, now: i64) -> Duration {
        let oldest = self.rows.as_ref().filter(|_| self.has_asked).map_or(now, |cursor| cursor.second);
        Duration::from_secs(now.saturating_sub(oldest).try_into().unwrap_or(0))
    }

    /// The first second at which a document has to be evaluated again.
    pub fn next_second(&self) -> Option<i64> {
        self.grants.iter().chain(&self.rows).map(|cursor| cursor.second).min()
    }

    /// Where the next step of this kind starts, and how many documents it takes.
    pub fn next_step(&self, kind: Reread) -> (DueCursor, usize) {
        let cursor = match kind {
            Reread::Staged => &self.staged,
            Reread::Grants => &self.grants,
            Reread::Rows => &self.rows,
        };
        (cursor.clone().unwrap_or_default(), self.step_documents)
    }

    /// The stream has moved, so rows that keep up with it are owed another step.
    pub fn note_stream(&mut self) {
        self.has_stepped &= self.is_trailing;
    }

    /// A step has begun, and the next checkpoint waits for its end.
    pub fn await_step(&mut self) {
        self.has_stepped = false;
    }

    /// A document is about to be stored that falls due at this second.
    pub fn note_due(&mut self, kind: Reread, second: i64) {
        let cursor = if kind == Reread::Grants { &mut self.grants } else { &mut self.rows };
        if cursor.as_ref().is_none_or(|cursor| second <= cursor.second) {
            *cursor = Some(DueCursor::at(second));
        }
    }

    /// A step has read this many documents again, and the next of its kind starts at `next`.
    pub fn note_step(&mut self, kind: Reread, documents: usize, took: Duration, next: Option<DueCursor>) {
        match kind {
            Reread::Staged => self.staged = next,
            Reread::Grants => self.grants = next,
            Reread::Rows => {
                (self.rows, self.has_stepped, self.has_asked) = (next, true, true);
                self.is_trailing = documents >= self.step_documents;
            }
        }
        // Only a step that was at least half full tells what a full one costs.
        if documents * 2 >= self.step_documents {
            let growth = STEP_TIME.div_duration_f64(took).min(4.0);
            // A distant MongoDB makes even a tiny step slow, and shrinking it further would gain nothing.
            let growth = if growth < 1.0 { (growth * 3.0).min(1.0) } else { growth };
            let (least, most) = STEP_DOCUMENTS;
            self.step_documents = ((self.step_documents as f64 * growth) as usize).clamp(least, most);
        }
    }
}

fn is_due(cursor: &Option<DueCursor>, now: i64) -> bool {
    cursor.as_ref().is_some_and(|cursor| cursor.second <= now)
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUICK: Duration = Duration::from_millis(10);

    #[test]
    fn grants_hold_a_checkpoint_until_none_is_due_and_rows_for_one_step() {
        let mut schedule = Schedule::new(true);
        for (kind, documents, next) in [
            (Reread::Staged, 9, Some(0)),
            (Reread::Staged, 0, None),
            (Reread::Grants, 9, Some(8)),
            (Reread::Grants, 0, Some(11)),
            (Reread::Rows, 9, Some(7)),
        ] {
            assert_eq!(schedule.owed(10), Some(kind));
            schedule.note_step(kind, documents, QUICK, next.map(DueCursor::at));
        }
        assert_eq!((schedule.owed(10), schedule.are_rows_due(10), schedule.lag(10).as_secs()), (None, true, 3));
        schedule.note_stream();
        assert_eq!((schedule.owed(10), schedule.owed(11)), (Some(Reread::Rows), Some(Reread::Grants)));
    }

    #[test]
    fn changes_pass_rows_that_trail_but_not_a_step_that_has_begun() {
        let mut schedule = Schedule::new(false);
        schedule.note_step(Reread::Grants, 0, QUICK, None);
        schedule.note_step(Reread::Rows, FIRST_STEP_DOCUMENTS, QUICK, Some(DueCursor::at(7)));
        schedule.note_stream();
        assert_eq!((schedule.owed(10), schedule.are_rows_due(10)), (None, true));
        schedule.await_step();
        schedule.note_stream();
        assert_eq!(schedule.owed(10), Some(Reread::Rows));
    }

    #[test]
    fn steps_grow_while_they_are_quick_and_shrink_when_documents_are_large() {
        let mut schedule = Schedule::new(false);
        let sizes = [10, 10, 10, 200, 3000].map(|milliseconds| {
            let (_, documents) = schedule.next_step(Reread::Rows);
            schedule.note_step(Reread::Rows, documents, Duration::from_millis(milliseconds), None);
            schedule.next_step(Reread::Rows).1
        });
        assert_eq!(sizes, [1000, 4000, 5000, 5000, 500]);
    }
}
