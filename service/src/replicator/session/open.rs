//! Opening a session: everything is read afresh from storage and checked against the source.

use std::{collections::HashMap, sync::Arc};

use sakia_source::{Break, Hurry, Identity, Lsn, PostImages, Source};
use sakia_storage::{Commit, Storage};
use tokio::sync::Mutex;

use super::Session;
use crate::replicator::{
    Error,
    feed::{self, Catalog},
    plan::Plan,
    reconcile::{self, Collections},
    writer::Writer,
};

impl<'a> Session<'a> {
    /// `broken` is why the stored position cannot be resumed, if an earlier try has found that.
    pub async fn open(
        storage: &Storage,
        source: &'a Source,
        writer: &'a Mutex<Writer>,
        broken: Option<Break>,
        missed_deadlines: u32,
    ) -> Result<Self, Error> {
        let database = &source.settings().database;
        let (plan, stored) = {
            let mut writer = writer.lock().await;
            (Arc::new(Plan::load(storage, writer.settle().await?, database).await?), writer.position.clone())
        };
        let mut collections = Collections::new(storage.inspect().collections().await?);
        let filter = plan.filter();
        let head = source.head().await?;
        let mut found = source.collections(&filter).await?;

        let resumed = stored.lsn.filter(|_| broken.is_none());
        let is_new_epoch = resumed.is_none();
        let (position, mut identity) = match resumed {
            Some(lsn) => {
                let unreadable = || sakia_source::Error::from(Break::Foreign("it cannot be read"));
                let position: Lsn = lsn.parse().map_err(|_| unreadable())?;
                let identity: Identity = serde_json::from_value(stored.identity).map_err(|_| unreadable())?;
                let followed = collections.iter().filter(|one| !reconcile::target(&plan, one).views.is_empty());
                let uuids: Vec<&str> = followed.filter_map(|one| one.uuid.as_deref()).collect();
                source.verify(&identity, &position, &uuids, &found, missed_deadlines).await?;
                (position, identity)
            }
            // Just after the last write: that one may be the very event that ended the last epoch.
            None => (
                Lsn::before(head.committed.next()),
                Identity { database: database.clone(), filter: filter.clone(), ..Identity::default() },
            ),
        };
        let warnings = check_post_images(source, &mut found).await?;
        let configured_at = source.head().await?.time;
        let hurry = Hurry::default();
        let stream = source.stream(&filter, &position, &identity.filter, hurry.clone(), missed_deadlines).await?;

        collections.align(&plan, &found, is_new_epoch);
        if collections.reconciling().any(|(collection, reconcile)| collection.uuid.is_some() && reconcile.scanned == 0)
        {
            identity.scanned_on = Some(head.process);
        }
        let targets =
            collections.iter().map(|one| reconcile::target(&plan, one)).filter(|target| !target.views.is_empty());
        let catalog = Arc::new(Catalog {
            targets: targets.map(|target| (target.namespace.clone(), Arc::new(target))).collect(),
            found: found.into_iter().map(|one| (one.namespace.clone(), one)).collect(),
            plan: plan.clone(),
            filter,
            listed_at: head.time,
            configured_at,
        });
        estimate_scans(source, &catalog, &mut collections).await?;
        let changes = feed::follow(source.clone(), stream, catalog.clone());
        let (pending, closed, scanning) = (HashMap::new(), None, None);
        let mut session = Self {
            source,
            writer,
            plan,
            catalog,
            collections,
            position,
            identity,
            hurry,
            changes,
            scanning,
            pending,
            closed,
            has_moved: false,
        };

        let mut writer = writer.lock().await;
        for warning in warnings.iter().filter(|warning| !writer.report.warnings.contains(warning)) {
            tracing::warn!("{warning}");
        }
        writer.report.warnings = warnings;
        if is_new_epoch {
            // Times of another epoch may come from another clock.
            (writer.position.publish_after, writer.position.activate_after) = (0, 0);
            writer.position.epoch += 1;
        }
        session.store(&mut writer, Commit::default()).await?;
        Ok(session)
    }
}

/// Counts every collection that waits for a scan now, so that progress has a total from the start.
async fn estimate_scans(source: &Source, catalog: &Catalog, collections: &mut Collections) -> Result<(), Error> {
    let waiting =
        collections.reconciling().filter(|(one, reconcile)| one.uuid.is_some() && reconcile.estimate.is_none());
    for target in waiting.map(|(one, _)| reconcile::target(&catalog.plan, one)).collect::<Vec<_>>() {
        let estimate = source.estimate(&target.namespace).await?;
        collections.advance(target.collection, |reconcile| reconcile.estimate = Some(estimate));
    }
    Ok(())
}

/// Enables post-images where the config allows it, and says where checkpoints will be weaker for lack of them.
async fn check_post_images(source: &Source, found: &mut [sakia_source::Collection]) -> Result<Vec<String>, Error> {
    const WEAKER: &str = "devices converge, but a checkpoint may show an updated document ahead of its time";
    let mode = source.settings().post_images;
    if mode == PostImages::Off {
        return Ok(vec![format!("post_images is off: {WEAKER}. Set it to auto_configure for exact checkpoints")]);
    }
    let mut warnings = Vec::new();
    for collection in found.iter_mut().filter(|collection| !collection.has_post_images) {
        let namespace = &collection.namespace;
        let cure = match mode {
            PostImages::AutoConfigure => match source.enable_post_images(namespace).await {
                Ok(()) => {
                    collection.has_post_images = true;
                    continue;
                }
                Err(error) if error.code() == Some(13) => "Grant the user collMod, or enable".to_owned(),
                Err(error) if error.code().is_some() => format!("Enabling them failed ({error}). Enable"),
                Err(error) => return Err(error.into()),
            },
            _ => "Enable".to_owned(),
        };
        warnings
            .push(format!("post-images are off for {namespace}: {WEAKER}. {cure} changeStreamPreAndPostImages on it"));
    }
    Ok(warnings)
}
