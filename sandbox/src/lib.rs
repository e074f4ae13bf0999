//! Private MongoDB and Postgres servers for the sakia demo and tests.
