//! A publish that waits for its own backpressure.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use crate::effects::buffer::Effects;
use crate::ops::admission::{Refusal, Refused};
use crate::ops::core::Core;
use crate::ops::operation::Operation;
use crate::types::backpressure::Backpressure;
use crate::types::blocking::block_on_polling;
use crate::types::error::PublishError;
use crate::types::message::Message;
use crate::types::published::Published;

/// One attempt to publish.
pub(super) trait Attempt<P>:
    FnMut(Message<'_, P>, &mut Effects<'_, P>) -> Result<Published, Refused<P>>
{
}

impl<P, F> Attempt<P> for F where
    F: FnMut(Message<'_, P>, &mut Effects<'_, P>) -> Result<Published, Refused<P>>
{
}

pub(super) struct Sending<'a, P, F> {
    core: &'a Core<P>,
    attempt: F,
    unsent: Option<Message<'a, P>>,
    /// What came of the last attempt, and what must end before the next or the result.
    result: Result<Published, PublishError>,
    wait: Option<Backpressure>,
    /// When a message that expires was last refused.
    refused_at: Option<Instant>,
}

impl<'a, P, F: Attempt<P>> Sending<'a, P, F> {
    pub(super) fn new(core: &'a Core<P>, message: Message<'a, P>, attempt: F) -> Self {
        let result = Ok(Published::default());
        Self { core, attempt, unsent: Some(message), result, wait: None, refused_at: None }
    }

    /// Nothing wakes a task when its subscriber stalls, unless `maintain` is on a timer. So until it
    /// has been seen to run during a wait, the task yields and looks again.
    pub(super) async fn run(mut self) -> Result<Published, PublishError> {
        let (schedule, mut calls_at_start) = (&self.core.schedule, None);
        poll_fn(|context| {
            let polled = self.poll(context);
            if !schedule.has_timer.load(Relaxed) && polled.is_pending() {
                let calls = schedule.maintain_calls.load(Relaxed);
                if *calls_at_start.get_or_insert(calls) != calls {
                    schedule.has_timer.store(true, Relaxed);
                }
                context.waker().wake_by_ref();
            }
            polled
        })
        .await;
        self.result
    }

    pub(super) fn block(mut self, timeout: Duration) -> Result<Published, PublishError> {
        block_on_polling(poll_fn(|context| self.poll(context)), timeout);
        match self.result {
            Ok(published) => Ok(Published { backpressure: self.wait, ..published }),
            Err(error) if self.unsent.is_some() => {
                Err(Operation::new(self.core).tally.refuse(error))
            }
            Err(error) => Err(error),
        }
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        loop {
            if let Some(wait) = &mut self.wait {
                ready!(Pin::new(wait).poll(context));
                self.wait = None;
            }
            let Some(message) = self.unsent.take() else { return Poll::Ready(()) };
            self.try_to_publish(message);
        }
    }

    fn try_to_publish(&mut self, mut message: Message<'a, P>) {
        let mut operation = Operation::new(self.core);
        if let (Some(then), Some(lifetime)) = (self.refused_at, &mut message.header.lifetime) {
            *lifetime = lifetime.saturating_sub(operation.now().saturating_duration_since(then));
        }
        let header = message.header;
        self.result = match (self.attempt)(message, &mut operation).map_err(|refusal| *refusal) {
            Ok(mut published) => {
                self.wait = published.backpressure.take();
                Ok(published)
            }
            Err(Refusal { error, payload: Some(payload) }) => {
                operation.tally.backpressured.add(1);
                self.refused_at = header.lifetime.map(|_| operation.now());
                (self.unsent, self.wait) =
                    (Some(Message { header, payload }), error.backpressure());
                Err(error)
            }
            Err(refusal) => Err(refusal.count(&operation)),
        };
    }
}
