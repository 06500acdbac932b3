//! Publishing messages that were matched together. No lock may be held.

use smallvec::SmallVec;

use super::admission::{Refusal, Refused, check_policy, check_running};
use super::core::Core;
use super::fan_out::fan_out;
use super::publish::{prepare, publish_selected};
use super::sample::{Sample, if_sampled, record};
use super::select::{Selection, select};
use crate::effects::buffer::Effects;
use crate::types::error::PublishError;
use crate::types::message::{Message, Payload};
use crate::types::published::Published;
use crate::types::route::{Route, arrange};

/// The most messages of a batch that are matched together, or pushed together.
pub(crate) const BATCH: usize = 16;

/// Publishes a message that is not retained, and that has these routes.
#[inline]
pub(crate) fn publish_matched<P: Payload>(
    core: &Core<P>,
    message: Message<'_, P>,
    routes: &mut [Route],
    sample: Option<Sample>,
    effects: &mut Effects<'_, P>,
) -> Result<Published, Refused<P>> {
    check_policy(core, &message)?;
    let overlaps = arrange(routes);
    let selection = select(core, &message.header, routes, overlaps);
    publish_selected(core, message, selection, if_sampled(core, sample, effects), effects)
}

/// Publishes messages that have one selection, and gives each one's result.
pub(crate) fn publish_run<'a, P: Payload>(
    core: &Core<P>,
    messages: impl Iterator<Item = Message<'a, P>>,
    selection: Selection<'_>,
    sample: Option<Sample>,
    effects: &mut Effects<'_, P>,
) -> SmallVec<[Result<Published, PublishError>; BATCH]> {
    let (mut run, mut header, mut unrouted) = (SmallVec::<[_; BATCH]>::new(), None, 0);
    let admissions = SmallVec::<[_; BATCH]>::from_iter(messages.map(|message| {
        check_policy(core, &message)?;
        header = Some(message.header);
        let sample = if_sampled(core, sample, effects);
        run.extend(prepare(core, message, selection, sample, &mut unrouted, effects)?);
        Ok(sample)
    }));
    if let Some(header) = header.filter(|_| !run.is_empty()) {
        fan_out(core, &mut run, &header, selection, effects);
    }
    let mut results = run.into_iter().map(|message| message.published);
    let outcome = |admission: Result<_, Refused<P>>| {
        let published = admission.and_then(|sample| {
            let published = results.next().unwrap_or_default();
            record(sample, &published, effects);
            check_running(core).map(|()| published)
        });
        published.map_err(|refusal| Refusal::count(*refusal, effects))
    };
    admissions.into_iter().map(outcome).collect()
}
