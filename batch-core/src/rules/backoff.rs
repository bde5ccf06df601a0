//! The waits between retry attempts.

use std::time::Duration;

/// The waits between attempts: each is `factor` times the one before, up to `max`.
///
/// Each wait is shortened at random by up to a quarter, so that competing callers do not collide again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    /// The wait before the first retry.
    pub initial: Duration,
    /// How the wait grows.
    pub factor: f64,
    /// The longest wait.
    pub max: Duration,
}

impl Backoff {
    /// 200 ms, doubling, up to 5 s.
    pub const DEFAULT: Self =
        Self { initial: Duration::from_millis(200), factor: 2.0, max: Duration::from_secs(5) };

    /// The wait before retry number `retry`, from 1.
    pub fn delay(&self, retry: u32) -> Duration {
        let growth = self.factor.powf(f64::from(retry.saturating_sub(1))).min(f64::MAX);
        let full = (self.initial.as_secs_f64() * growth).min(self.max.as_secs_f64());
        Duration::try_from_secs_f64(full * (1.0 - fastrand::f64() / 4.0)).unwrap_or(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_maximum_less_jitter() {
        for (retry, full) in [(1, 200), (2, 400), (3, 800), (6, 5000), (u32::MAX, 5000)] {
            let waited = Backoff::DEFAULT.delay(retry).as_millis();
            assert!((full * 3 / 4..=full).contains(&waited), "retry {retry} waited {waited} ms");
        }
    }

    #[test]
    fn no_initial_wait_stays_no_wait() {
        let backoff = Backoff { initial: Duration::ZERO, ..Backoff::DEFAULT };
        assert_eq!(backoff.delay(u32::MAX), Duration::ZERO);
    }
}
