//! A sharded cluster as the source.

mod documents;
mod operating;
mod reshaping;
mod support;
mod transactions;
mod uploading;
