/// From here a batch is worth moving off the runtime's threads.
pub const HEAVY_OPS: usize = 200;

/// Lets the runtime move its other tasks elsewhere while `work` computes, unless its `ops` are too few to matter.
pub fn compute<T>(ops: usize, work: impl FnOnce() -> T) -> T {
    if ops >= HEAVY_OPS { tokio::task::block_in_place(work) } else { work() }
}
