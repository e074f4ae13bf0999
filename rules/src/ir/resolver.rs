//! The part of a query that a request goes through.

use super::query::Branch;

/// A stream's claim to buckets of one view.
pub(crate) struct Grant {
    pub view: usize,
    pub priority: u8,
    /// Whether a fault fails the connection, as in bucket definitions, and not only the subscription.
    pub is_fatal: bool,
    pub resolver: Resolver,
}

/// A join. Each step binds variables, or keeps the combinations that agree with it on those that are bound.
/// The steps that read the request come before those that read lookups.
#[derive(Default)]
pub(crate) struct Resolver {
    pub steps: Vec<Step>,
    pub variables: usize,
    /// The variables that name the bucket.
    pub parameters: Vec<usize>,
}

#[derive(PartialEq)]
pub(crate) struct Step {
    pub input: Input,
    /// The variable for each value that the input gives.
    pub binds: Vec<usize>,
    /// Variables that nothing reads after this step.
    pub forgets: Vec<usize>,
}

#[derive(PartialEq)]
pub(crate) enum Input {
    Request(Branch),
    Lookup { view: usize, keys: Vec<usize> },
}
