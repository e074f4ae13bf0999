//! Notices a pooler that shares sessions between its clients.
//!
//! The lease is a session's lock, and notifications go to a session. Behind a pooler in transaction mode both would
//! fail in silence, and sakia's settings would stay in sessions that other applications get.

use sqlx::{Executor, PgConnection, Row};

use super::settings::Settings;
use crate::error::Error;

/// Two questions in a row show a pooler that takes its sessions in turn. A change of connection shows one that hands
/// out the session that was freed last.
const ROUNDS: usize = 3;

/// Leaves nothing behind in the sessions that it meets.
pub(super) async fn require_own_sessions(
    first: &mut PgConnection,
    second: &mut PgConnection,
    settings: &Settings,
) -> Result<(), Error> {
    let mut of_first = Vec::new();
    let mut of_second = Vec::new();
    for _ in 0..ROUNDS {
        of_first.extend([session(first).await?, session(first).await?]);
        of_second.extend([session(second).await?, session(second).await?]);
    }
    if are_own_sessions(&of_first, &of_second) {
        return Ok(());
    }
    Err(Error::Settings(format!(
        "this is a pooler in transaction mode, and sakia needs sessions of its own for its lock and notifications. {}",
        cure(settings)
    )))
}

async fn session(connection: &mut PgConnection) -> Result<i32, Error> {
    // Bare text is sent unprepared. Such a pooler may lose a prepared statement.
    Ok(connection.fetch_one("SELECT pg_backend_pid() AS session").await?.try_get("session")?)
}

fn are_own_sessions(of_first: &[i32], of_second: &[i32]) -> bool {
    let is_steady = |sessions: &[i32]| sessions.windows(2).all(|pair| pair[0] == pair[1]);
    is_steady(of_first) && is_steady(of_second) && of_first != of_second
}

fn cure(settings: &Settings) -> String {
    let host = &settings.host;
    let on_port = |port| Settings { port, ..settings.clone() }.address();
    if host.ends_with(".neon.tech") {
        let direct = Settings { host: host.replacen("-pooler.", ".", 1), ..settings.clone() };
        format!("Use the direct address, {}", direct.address())
    } else if host.ends_with(".supabase.com") || host.ends_with(".supabase.co") {
        format!("Use port 5432, as in {}", on_port(5432))
    } else if host.ends_with(".ondigitalocean.com") {
        format!("Use port 25060 and the name of the database, not of the pool, as in {}", on_port(25_060))
    } else {
        format!(
            "Use a pooler in session mode (PgBouncer: pool_mode = session), or the direct address of Postgres, \
             which is often {}",
            on_port(5432)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_two_steady_and_distinct_sessions_pass() {
        assert!(are_own_sessions(&[1, 1, 1], &[2, 2, 2]));
        for (first, second) in [([1, 1, 1], [1, 1, 1]), ([1, 2, 1], [2, 1, 2]), ([1, 1, 1], [2, 2, 3])] {
            assert!(!are_own_sessions(&first, &second), "{first:?} and {second:?}");
        }
    }

    #[test]
    fn the_cure_is_the_address_to_use() {
        for (pooled, direct) in [
            ("ep-a-1-pooler.eu-west-2.aws.neon.tech", "ep-a-1.eu-west-2.aws.neon.tech:5432"),
            ("aws-0-eu-west-1.pooler.supabase.com:6543", "aws-0-eu-west-1.pooler.supabase.com:5432"),
            ("a.db.ondigitalocean.com:25061", "a.db.ondigitalocean.com:25060"),
            ("db:6432", "db:5432"),
        ] {
            let (settings, _) = Settings::from_uri(&format!("postgres://ann:hunter2@{pooled}/app")).unwrap();
            assert!(cure(&settings).ends_with(&format!(" postgresql://{direct}/app")), "{}", cure(&settings));
        }
    }
}
