//! Which collections exist now. Replication goes by the stream: this only yields UUIDs and warnings.

use std::{sync::Arc, time::Duration};

use sakia_source::{Collection, Error, Feed, Pattern, PostImages, Source};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_MAX: Duration = Duration::from_secs(60);
const WARNINGS_MAX: usize = 20;

pub struct Catalog {
    pub collections: Vec<Collection>,
    pub warnings: Vec<String>,
}

impl Catalog {
    /// Also turns post-images on, if the config asks for that.
    pub async fn read(source: &Source, filter: &[Pattern]) -> Result<Self, Error> {
        let mut listing = source.list(filter).await?;
        listing.collections.retain(|Collection { namespace, .. }| {
            let is_named = filter.iter().any(|pattern| !pattern.is_prefix && pattern.name == namespace.name);
            is_named || !sakia_rules::Collection::is_internal(&namespace.name)
        });
        let is_view =
            |name| format!("{name} is a view or a time series, which has no change events, so it is not synced");
        let mut warnings: Vec<String> = listing.views.iter().map(is_view).collect();
        if source.settings().post_images == PostImages::AutoConfigure {
            for Collection { namespace, .. } in listing.collections.iter().filter(|one| !one.has_post_images) {
                let Err(error) = source.enable_post_images(namespace).await else { continue };
                let Some(why) = error.message() else { return Err(error) };
                warnings.push(format!(
                    "cannot turn on post-images for {namespace} ({why:.200}). Checkpoints are exact without them: remove \
                     post_images from the config, or grant the user collMod"
                ));
            }
        }
        warnings.truncate(WARNINGS_MAX);
        Ok(Self { collections: listing.collections, warnings })
    }
}

/// Reads it soon after each `hint`, and then ever more seldom.
pub fn watch_catalog(source: Source, filter: Vec<Pattern>, hint: Arc<Notify>) -> Feed<Catalog> {
    Feed::spawn(async move |outlet| {
        let mut pause = PAUSE_MAX;
        loop {
            let is_hinted = timeout(pause, hint.notified()).await.is_ok();
            pause = if is_hinted { FIRST_PAUSE } else { (pause * 2).min(PAUSE_MAX) };
            outlet.send(Catalog::read(&source, &filter).await?).await;
            sleep(FIRST_PAUSE).await;
        }
    })
}
