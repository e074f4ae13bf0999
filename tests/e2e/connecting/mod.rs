//! What stands between sakia and its databases or clients where people deploy it.

mod mongodb;
mod nginx;
mod postgres;
