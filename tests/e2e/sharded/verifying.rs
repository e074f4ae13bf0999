//! `sakia verify` through `mongos`.

use super::support::Sharded;
use crate::verify::{finds_and_repairs_lost_changes, finds_nothing_in_a_busy_service};

#[tokio::test]
async fn lost_changes_are_found_and_repaired() {
    finds_and_repairs_lost_changes(&*Sharded::new().await).await;
}

#[tokio::test]
async fn a_busy_cluster_raises_no_false_alarm() {
    finds_nothing_in_a_busy_service(&mut *Sharded::new().await).await;
}
