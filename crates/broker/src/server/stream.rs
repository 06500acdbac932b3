//! A client's bytes, over TCP and whatever is layered on it.

use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BufMut};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::io::{poll_read_buf, poll_write_buf};
use topicroute_wire::websocket::WebSocket;

use crate::transport::Transport;

/// Plain TCP is kept apart, so that it costs no call through a pointer.
pub(super) type Stream = Either<TcpStream, Box<dyn Layer>>;

pub(super) trait Layer: AsyncRead + AsyncWrite + Send + Unpin {
    fn tcp(&self) -> &TcpStream;

    /// Whether a read would give data, or the end, with nothing more from the socket.
    fn has_buffered(&self) -> bool;
}

impl Layer for Stream {
    fn tcp(&self) -> &TcpStream {
        match self {
            Self::Left(tcp) => tcp,
            Self::Right(layer) => layer.tcp(),
        }
    }

    fn has_buffered(&self) -> bool {
        matches!(self, Self::Right(layer) if layer.has_buffered())
    }
}

impl Layer for TlsStream<TcpStream> {
    fn tcp(&self) -> &TcpStream {
        self.get_ref().0
    }

    fn has_buffered(&self) -> bool {
        !self.get_ref().1.wants_read()
    }
}

impl Layer for WebSocket<Stream> {
    fn tcp(&self) -> &TcpStream {
        self.stream().tcp()
    }

    fn has_buffered(&self) -> bool {
        self.has_ended() || self.stream().has_buffered()
    }
}

impl Transport for Stream {
    fn poll_readable(&mut self, context: &mut Context<'_>) -> bool {
        self.has_buffered() || self.tcp().poll_read_ready(context).is_ready()
    }

    fn poll_read(&mut self, context: &mut Context<'_>, into: &mut impl BufMut) -> Poll<usize> {
        poll_read_buf(Pin::new(self), context, into).map(|count| count.unwrap_or(0))
    }

    fn has_input(&self) -> bool {
        let peeked = SockRef::from(self.tcp()).peek(&mut [MaybeUninit::uninit()]);
        self.has_buffered() || !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    fn write(&mut self, context: &mut Context<'_>, output: &mut impl Buf) {
        while output.has_remaining() {
            let stream = Pin::new(&mut *self);
            // A vectored write costs the system more, so it is kept for when there is need.
            let written = if output.chunk().len() == output.remaining() {
                stream
                    .poll_write(context, output.chunk())
                    .map(|result| result.inspect(|&count| output.advance(count)))
            } else {
                poll_write_buf(stream, context, output)
            };
            match written {
                Poll::Pending => return,
                Poll::Ready(Ok(1..)) => {}
                // What the client sent before it went is still to be read, a DISCONNECT perhaps.
                Poll::Ready(_) => output.advance(output.remaining()),
            }
        }
        // A layer may hold some back. If it fails, so does the next read.
        _ = Pin::new(self).poll_flush(context);
    }
}
