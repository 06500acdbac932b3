//! A stream with a buffer for each direction, so that a blocked write never stops the reading.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::{poll_read_buf, poll_write_buf};

use super::connector::Stream;

/// Most clients are quiet, so the room for a read starts small, and doubles whenever one fills it.
const FIRST_READ: usize = 512;
const LARGEST_READ: usize = 64 << 10;

pub(super) struct Socket {
    stream: Box<dyn Stream>,
    pub(super) input: BytesMut,
    pub(super) output: BytesMut,
    read_size: usize,
    needs_flush: bool,
}

impl Socket {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        let (input, output) = Default::default();
        Self { stream, input, output, read_size: FIRST_READ, needs_flush: false }
    }

    /// Ready once all the output has gone. Says whether there was any.
    pub(super) fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<bool>> {
        while !self.output.is_empty() {
            self.needs_flush = true;
            if ready!(poll_write_buf(Pin::new(&mut self.stream), context, &mut self.output))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        }
        Poll::Ready(Ok(std::mem::take(&mut self.needs_flush)))
    }

    /// Adds to the input. Says how many bytes, and 0 at the end of the stream.
    pub(super) fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.input.reserve(self.read_size);
        let read = ready!(poll_read_buf(Pin::new(&mut self.stream), context, &mut self.input))?;
        if read >= self.read_size {
            self.read_size = LARGEST_READ.min(2 * self.read_size);
        }
        Poll::Ready(Ok(read))
    }

    /// Writes the output, and reads until the other end closes. `closes_first` closes this end before that.
    pub(super) async fn finish(mut self, closes_first: bool) -> io::Result<()> {
        std::future::poll_fn(|context| self.poll_write(context)).await?;
        if closes_first {
            self.stream.shutdown().await?;
        }
        while std::future::poll_fn(|context| self.poll_read(context)).await? > 0 {
            self.input.clear();
        }
        Ok(())
    }
}
