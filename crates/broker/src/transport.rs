//! What a connection needs of its socket.

use std::task::{Context, Poll};

use bytes::{Buf, BufMut};

pub(crate) trait Transport {
    /// Whether a read is worth trying. If not, `context` is woken when it is.
    fn poll_readable(&mut self, context: &mut Context<'_>) -> bool;

    /// Gives 0 once the stream has ended or failed.
    fn poll_read(&mut self, context: &mut Context<'_>, into: &mut impl BufMut) -> Poll<usize>;

    /// Whether anything has arrived and not been read, the stream's end included. This asks the
    /// system, since the runtime learns of input a little later.
    fn has_input(&self) -> bool;

    /// Writes what it can. If some is left, `context` is woken when more fits.
    fn write(&mut self, context: &mut Context<'_>, output: &mut impl Buf);
}
