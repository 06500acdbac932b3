//! MQTT over WebSocket, as a byte stream: packets may span binary frames, or share one.

mod frames;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use anyhow::{Context as _, Result};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::handshake::server::Callback;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder};
use tokio_tungstenite::{accept_hdr_async_with_config, client_async_with_config};

use self::frames::{End, Frames};

/// The most bytes that go in one frame, and so that wait here to be written.
pub const LARGEST_FRAME: usize = 16 << 10;

/// One end of a WebSocket. It keeps none of the data that it reads.
pub struct WebSocket<S> {
    stream: S,
    frames: Frames,
    output: Vec<u8>,
    has_sent_close: bool,
}

/// The library only does the handshake, so it needs no buffer for frames.
fn config() -> Option<WebSocketConfig> {
    Some(WebSocketConfig::default().read_buffer_size(0))
}

impl<S: AsyncRead + AsyncWrite + Unpin> WebSocket<S> {
    /// For a stream whose handshake is over.
    pub fn new(stream: S, is_client: bool) -> Self {
        Self { stream, frames: Frames::new(is_client), output: Vec::new(), has_sent_close: false }
    }

    /// Upgrades a client's stream, with MQTT's subprotocol.
    pub(crate) async fn connect(url: &str, stream: S) -> Result<Self> {
        let request = ClientRequestBuilder::new(url.parse()?).with_sub_protocol("mqtt");
        let (upgraded, _) = (client_async_with_config(request, stream, config()).await)
            .context("the WebSocket handshake failed; check the port and the path")?;
        Ok(Self::new(upgraded.into_inner(), true))
    }

    /// Upgrades a server's stream, if `answer` agrees to the request.
    pub async fn accept(stream: S, answer: impl Callback + Unpin) -> tungstenite::Result<Self> {
        let upgraded = accept_hdr_async_with_config(stream, answer, config()).await?;
        Ok(Self::new(upgraded.into_inner(), false))
    }

    /// What it runs over.
    pub fn stream(&self) -> &S {
        &self.stream
    }

    /// Whether the next read gives the end, or an error, with no more input.
    pub fn has_ended(&self) -> bool {
        self.frames.end.is_some()
    }

    /// Writes all that waits, and the answer to a ping.
    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            while !self.output.is_empty() {
                match ready!(Pin::new(&mut self.stream).poll_write(context, &self.output))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    count if count == self.output.len() => self.output = Vec::new(),
                    count => _ = self.output.drain(..count),
                }
            }
            let Some(ping) = self.frames.ping.take().filter(|_| !self.has_sent_close) else {
                return Poll::Ready(Ok(()));
            };
            self.frames.wrap(OpCode::Control(Control::Pong), &ping, &mut self.output);
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for WebSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.frames.end {
            Some(End::Closed) => return Poll::Ready(Ok(())),
            Some(End::Broken(cause)) => return Poll::Ready(Err(io::Error::other(cause))),
            None => {}
        }
        let start = into.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, into))?;
        let read = &mut into.filled_mut()[start..];
        let (is_end, data) = (read.is_empty(), self.frames.unwrap(read));
        into.set_filled(start + data);
        if self.frames.ping.is_some() {
            // A failure shows in the next write.
            _ = self.as_mut().poll_flush(context);
        }
        if data > 0 || is_end {
            return Poll::Ready(Ok(()));
        }
        // Reading on at once would let a flood of empty frames keep the thread.
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for WebSocket<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let (this, length) = (self.get_mut(), bytes.len().min(LARGEST_FRAME));
        ready!(this.poll_drain(context))?;
        this.frames.wrap(OpCode::Data(Data::Binary), &bytes[..length], &mut this.output);
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(context))?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// A client leaves it to the server to close the stream beneath, as RFC 6455 asks.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !std::mem::replace(&mut this.has_sent_close, true) {
            let (code, cause) = match this.frames.end {
                Some(End::Broken(cause)) => (CloseCode::Protocol, cause),
                _ => (CloseCode::Normal, ""),
            };
            let payload = [&u16::from(code).to_be_bytes(), cause.as_bytes()].concat();
            this.frames.wrap(OpCode::Control(Control::Close), &payload, &mut this.output);
        }
        ready!(this.poll_drain(context))?;
        let stream = Pin::new(&mut this.stream);
        if this.frames.is_client {
            stream.poll_flush(context)
        } else {
            stream.poll_shutdown(context)
        }
    }
}
