use crate::model::{Error, Result};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Timings {
    pub lease: Duration,
    pub renew: Duration,
    pub retry: Duration,
}

impl Default for Timings {
    fn default() -> Self {
        Self { lease: Duration::from_secs(15), renew: Duration::from_secs(10), retry: Duration::from_secs(2) }
    }
}

impl Timings {
    /// client-go's rules, and the limit of the Lease's field.
    pub fn check(&self) -> Result<()> {
        let Self { lease, renew, retry } = *self;
        let fault = if lease <= renew {
            format!("the lease duration ({lease:?}) must be longer than the renew deadline ({renew:?})")
        } else if retry.is_zero() || renew.as_secs_f64() <= 1.2 * retry.as_secs_f64() {
            format!(
                "the retry period ({retry:?}) must be above zero, and 1.2 times it below the renew deadline ({renew:?})"
            )
        } else if lease.as_secs() >= i32::MAX as u64 {
            format!("the lease duration ({lease:?}) does not fit a Lease")
        } else {
            return Ok(());
        };
        Err(Error::config(format!("the election's timings contradict each other: {fault}")))
    }
}
