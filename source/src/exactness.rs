/// What a test switches off, to show that it would notice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exactness {
    #[default]
    Exact,
    /// Present versions are taken for exact ones.
    NoExactRead,
    /// On a sharded cluster, a time is published without waiting for transactions' other parts.
    NoFence,
}
