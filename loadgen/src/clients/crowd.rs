//! Lets many clients connect, neither swamping a listener nor waiting on one round trip after another.

use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use topicroute_cli::progress;

use crate::run::LONGEST_SLEEP;

/// This many at once are within a broker's usual listen backlog.
const AT_ONCE: usize = 64;

/// Each time this goes into the quickest job, that many more are under way, being on the network.
const NEARBY: Duration = Duration::from_millis(10);

/// Runs the jobs, at `rate` a second if there is one. `done` gets each result, and can stop the rest
/// from starting; so can `is_stopped`.
pub(super) async fn run<T: Send + 'static>(
    label: &'static str,
    mut waiting: impl ExactSizeIterator<Item: Future<Output = T> + Send + 'static>,
    rate: Option<f64>,
    is_stopped: impl Fn() -> bool,
    mut done: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (bar, started) = (progress::bar(label, waiting.len()), Instant::now());
    let (mut running, mut quickest) = (JoinSet::new(), None::<Duration>);
    let (mut outcome, mut count) = (Ok(()), 0);
    loop {
        let has_more = waiting.len() > 0 && outcome.is_ok() && !is_stopped();
        let window = AT_ONCE
            * quickest.map_or(1, |time| time.div_duration_f64(NEARBY).ceil() as usize).max(1);
        let wait = match rate {
            Some(rate) => Duration::try_from_secs_f64(count as f64 / rate)
                .unwrap_or(Duration::MAX)
                .saturating_sub(started.elapsed()),
            None if running.len() < window => Duration::ZERO,
            None => Duration::MAX,
        };
        if has_more && wait.is_zero() {
            let job = waiting.next().expect("it has more");
            running.spawn(async move { (Instant::now(), job.await) });
            count += 1;
            continue;
        } else if !has_more && running.is_empty() {
            return outcome;
        }
        tokio::select! {
            Some(joined) = running.join_next() => {
                let (began, result) = joined?;
                quickest = Some(began.elapsed().min(quickest.unwrap_or(Duration::MAX)));
                outcome = outcome.and(done(result));
                bar.inc(1);
            }
            () = sleep_until(Instant::now() + wait.min(LONGEST_SLEEP)) => {}
        }
    }
}
