//! All that the test has done to the source and the rules.

use super::documents::{Documents, Key, Second, Span, wall_clock};
use super::rules::{Lineage, Rows, Rules};

/// A state that the source has been in.
struct Point {
    documents: Documents,
    since: Span,
}

/// What one checkpoint could show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub point: usize,
    pub second: Second,
    pub deployment: usize,
}

impl Moment {
    /// The latest moment that lies after neither.
    pub fn meet(self, other: Self) -> Self {
        Self {
            point: self.point.min(other.point),
            second: self.second.min(other.second),
            deployment: self.deployment.min(other.deployment),
        }
    }
}

#[derive(Default)]
pub struct History {
    points: Vec<Point>,
    deployments: Vec<Rules>,
}

impl History {
    pub fn record_point(&mut self, documents: Documents, since: Span) {
        // A write that changed nothing has no time of its own.
        let since = self.points.last().map_or(since, |last| Span {
            earliest: last.since.earliest.max(since.earliest),
            latest: last.since.latest.max(since.latest),
        });
        self.points.push(Point { documents, since });
    }

    pub fn record_deployment(&mut self, rules: Rules) {
        self.deployments.push(rules);
    }

    /// The newest deployment was cancelled, so it explains nothing.
    pub fn withdraw_deployment(&mut self) {
        self.deployments.pop();
    }

    pub fn documents(&self) -> &Documents {
        &self.points[self.newest_point()].documents
    }

    pub fn rules(&self) -> Rules {
        *self.deployments.last().unwrap()
    }

    pub fn newest_point(&self) -> usize {
        self.points.len() - 1
    }

    pub fn present(&self) -> Moment {
        Moment { point: self.newest_point(), second: wall_clock(), deployment: self.deployments.len() - 1 }
    }

    /// Every moment from `earliest` on.
    pub fn moments(&self, earliest: Moment) -> Vec<Moment> {
        let mut moments = vec![];
        for point in earliest.point..self.points.len() {
            let until = self.points.get(point + 1).map_or_else(wall_clock, |next| next.since.latest);
            for second in self.points[point].since.earliest.max(earliest.second)..=until {
                let deployments = earliest.deployment..self.deployments.len();
                moments.extend(deployments.map(|deployment| Moment { point, second, deployment }));
            }
        }
        moments
    }

    pub fn select(&self, moment: Moment, person: i32) -> Rows {
        self.deployments[moment.deployment].select(&self.points[moment.point].documents, moment.second, person)
    }

    pub fn lineage(&self, moment: Moment, key: Key) -> Lineage {
        self.deployments[moment.deployment].lineage(&self.points[moment.point].documents, moment.second, key)
    }

    /// Whether a deployment after `moment` may have given the table's stream new buckets.
    pub fn has_rebuilt(&self, moment: Moment, table: &str) -> bool {
        self.deployments[moment.deployment..].windows(2).any(|pair| pair[0].rebuilds(pair[1], table))
    }
}
