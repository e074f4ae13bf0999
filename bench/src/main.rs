//! The benchmark of sakia, or of any compatible server.

fn main() {}
