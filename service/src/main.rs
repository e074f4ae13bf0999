//! A sync service for offline-first apps: MongoDB to Postgres buckets to PowerSync client SDKs.

fn main() {}
