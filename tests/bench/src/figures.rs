//! What a case reports, and the arithmetic behind it.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const MB: f64 = 1024.0 * 1024.0;

/// Named numbers, in the order of the report. Those named `floor_*` are what `ratio` compares with.
#[derive(Default)]
pub struct Figures(Vec<(&'static str, f64)>);

impl<const N: usize> From<[(&'static str, f64); N]> for Figures {
    fn from(figures: [(&'static str, f64); N]) -> Self {
        Self(figures.into())
    }
}

impl Figures {
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    /// The median of each figure over several runs of one case.
    pub fn median(runs: &[Self]) -> Self {
        let median = |index: usize| quantile(&runs.iter().map(|run| run.0[index].1).collect::<Vec<_>>(), 0.5);
        Self(runs[0].0.iter().enumerate().map(|(index, (name, _))| (*name, median(index))).collect())
    }

    pub fn line(&self, case: &str, size: f64) -> Value {
        let mut line = json!({ "case": case, "size": three_digits(size) });
        for (name, value) in &self.0 {
            line[name] = three_digits(*value);
        }
        line
    }
}

fn three_digits(value: f64) -> Value {
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    if rounded.fract() == 0.0 { json!(rounded as i64) } else { json!(rounded) }
}

pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(share * (sorted.len() - 1) as f64) as usize]
}

pub fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

pub fn per_second(count: usize, from: Instant, to: Instant) -> f64 {
    count as f64 / (to - from).as_secs_f64()
}
