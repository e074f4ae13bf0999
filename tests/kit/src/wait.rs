use std::time::{Duration, Instant};

use crate::patience::PATIENCE;

/// What a polled function returns. `false`, `None` and `Err` mean "not yet".
pub trait Condition {
    type Value;
    fn met(self) -> Result<Self::Value, String>;
}

impl Condition for bool {
    type Value = ();
    fn met(self) -> Result<(), String> {
        self.then_some(()).met()
    }
}

impl<T> Condition for Option<T> {
    type Value = T;
    fn met(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T> Condition for anyhow::Result<T> {
    type Value = T;
    fn met(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:#}"))
    }
}

/// `assert_healthy` runs after each attempt, and panics if waiting has become pointless.
pub(crate) async fn until<C: Condition>(
    what: &str,
    mut condition: impl AsyncFnMut() -> C,
    assert_healthy: impl Fn(),
) -> C::Value {
    let deadline = Instant::now() + PATIENCE;
    let mut delay = Duration::from_millis(5);
    loop {
        let attempt = tokio::time::timeout(PATIENCE, condition()).await;
        assert_healthy();
        match attempt.map_or(Err("the check itself hangs".into()), Condition::met) {
            Ok(value) => return value,
            Err(reason) => assert!(Instant::now() < deadline, "gave up waiting until {what}\n{reason}"),
        }
        tokio::time::sleep(delay).await;
        delay = delay.mul_f32(1.2).min(Duration::from_millis(200));
    }
}
