//! The job that is running beside the change stream.

use foldhash::HashSet;
use sakia_source::{Error, Feed};
use sakia_storage::DocumentKey;

use super::job::{Job, Work};
use crate::context::Context;
use crate::plan::Plan;
use crate::read::{self, Page};
use crate::rows::Target;

/// About 20 MB. Past it the scan starts again from its last key, which makes the keys needless.
const STREAMED_MAX: usize = 200_000;

pub enum Step {
    Page(Page),
    Sweep,
}

pub struct Scanning {
    job: Job,
    /// A sweep reads no pages.
    pages: Option<Feed<Page>>,
    /// The documents that the stream has stored since this scan began. A page may hold an older version, or one that
    /// is deleted, so it loses them.
    streamed: HashSet<DocumentKey>,
}

impl Scanning {
    pub fn start(context: &Context, plan: &Plan, job: Job, target: Target) -> Self {
        let target = match job.work {
            Work::Scan => Some(target.for_reconcile(&job.views)),
            Work::Compare => Some(target.for_comparison(plan)),
            Work::Sweep => None,
        };
        let pages = target.map(|target| read::scan(context.clone(), target, job.after.clone()));
        Self { job, pages, streamed: HashSet::default() }
    }

    /// Cancel-safe.
    pub async fn next(this: &mut Option<Self>) -> Result<Step, Error> {
        match this.as_mut().map(|this| &mut this.pages) {
            Some(Some(pages)) => Ok(Step::Page(pages.next().await?)),
            Some(None) => Ok(Step::Sweep),
            None => std::future::pending().await,
        }
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn is_overtaken(&self, key: &DocumentKey) -> bool {
        self.streamed.contains(key)
    }

    /// Returns whether the job can go on.
    pub fn note_streamed<'a>(&mut self, keys: impl Iterator<Item = &'a DocumentKey>) -> bool {
        if self.pages.is_some() {
            self.streamed.extend(keys.filter(|key| key.collection() == self.job.collection));
        }
        self.streamed.len() <= STREAMED_MAX
    }
}
