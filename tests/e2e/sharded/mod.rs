//! A sharded cluster as the source.

mod atlas;
mod documents;
mod operating;
mod reshaping;
mod shards;
mod support;
mod transactions;
mod uploading;
mod verifying;
