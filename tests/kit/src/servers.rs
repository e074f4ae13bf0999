//! Tests share one server of each kind. One that stops or reconfigures a server launches a private one.

use std::sync::Arc;

use sakia_sandbox::{Cluster, ClusterOptions, Mongo, MongoOptions, Postgres, PostgresOptions};
use tokio::sync::OnceCell;

/// One member, with fail points, that does not wait for the disk.
pub fn mongo_options() -> MongoOptions {
    // Long enough that the service can mostly read the past. Dropped collections hold their files for as long.
    mongo_keeping_snapshots_for(10)
}

/// The same, but a read at a past time is too old at once.
pub fn mongo_keeping_no_snapshots() -> MongoOptions {
    mongo_keeping_snapshots_for(0)
}

fn mongo_keeping_snapshots_for(seconds: u32) -> MongoOptions {
    let arguments = [
        "--setParameter=enableTestCommands=1",
        &format!("--setParameter=minSnapshotHistoryWindowInSeconds={seconds}"),
        // By default a transaction fails after waiting 5 ms for the service's `collMod`.
        "--setParameter=maxTransactionLockRequestTimeoutMillis=60000",
        "--setParameter=transactionLifetimeLimitSeconds=600",
        "--wiredTigerCacheSizeGB=1",
    ];
    MongoOptions { durable: false, arguments: arguments.map(String::from).into(), ..MongoOptions::default() }
}

/// Two shards with fail points, to which a chunk may come back at once. An app goes on [`Cluster::routers`].
pub fn cluster_options() -> ClusterOptions {
    let mut sets = mongo_options();
    let parameters = [
        "orphanCleanupDelaySecs=0",
        // Resharding would take five minutes at least.
        "reshardingMinimumOperationDurationMillis=0",
        "reshardingCriticalSectionTimeoutMillis=60000",
    ];
    sets.arguments.extend(parameters.map(|parameter| format!("--setParameter={parameter}")));
    ClusterOptions::smallest(sets)
}

pub fn postgres_options() -> PostgresOptions {
    PostgresOptions { durable: false, arguments: vec!["--max_connections=400".into()], ..PostgresOptions::default() }
}

pub async fn private_mongo(options: MongoOptions) -> Arc<Mongo> {
    Arc::new(Mongo::launch(options).await.unwrap_or_else(|error| panic!("{error:#}")))
}

pub async fn private_cluster(options: ClusterOptions) -> Cluster {
    Cluster::launch(options).await.unwrap_or_else(|error| panic!("{error:#}"))
}

pub async fn private_postgres(options: PostgresOptions) -> Arc<Postgres> {
    Arc::new(Postgres::launch(options).await.unwrap_or_else(|error| panic!("{error:#}")))
}

pub async fn shared_mongo() -> Arc<Mongo> {
    static SERVER: OnceCell<Arc<Mongo>> = OnceCell::const_new();
    SERVER.get_or_init(|| private_mongo(mongo_options())).await.clone()
}

pub async fn shared_postgres() -> Arc<Postgres> {
    static SERVER: OnceCell<Arc<Postgres>> = OnceCell::const_new();
    let launch = async || {
        let postgres = private_postgres(postgres_options()).await;
        make_login_cheap(&postgres).await;
        postgres
    };
    SERVER.get_or_init(launch).await.clone()
}

/// Hashing the password 4,096 times is a good part of what a connection costs. Postgres 16 added the setting.
async fn make_login_cheap(postgres: &Postgres) {
    let url = reqwest::Url::parse(&postgres.url("postgres")).unwrap();
    let statements = format!(
        "SELECT set_config(name, '1', false) FROM pg_settings WHERE name = 'scram_iterations';
         ALTER ROLE postgres PASSWORD '{}'",
        url.password().unwrap()
    );
    let mut connection = postgres.connect("postgres").await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(statements)).execute(&mut connection).await.unwrap();
}
