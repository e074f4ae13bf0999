//! How sakia reads MongoDB: positions, identity, change streams and scans.
