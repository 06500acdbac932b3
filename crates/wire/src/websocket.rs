//! MQTT over WebSocket, as a byte stream: packets may span binary frames, or share one.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use anyhow::{Context as _, Result};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use crate::LARGEST_PACKET;

/// The library's own buffer is 128 KiB, which is too much for each of many connections.
const READ_BUFFER: usize = 4 << 10;

/// The most bytes that go in one frame.
const LARGEST_FRAME: usize = 64 << 10;

pub(crate) struct WebSocket<S> {
    frames: WebSocketStream<S>,
    unread: Bytes,
}

/// Upgrades `stream`, with MQTT's subprotocol.
pub(crate) async fn connect<S>(url: &str, stream: S) -> Result<WebSocket<S>>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let request = ClientRequestBuilder::new(url.parse()?).with_sub_protocol("mqtt");
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER)
        .max_frame_size(Some(LARGEST_PACKET))
        .max_message_size(Some(LARGEST_PACKET));
    let (frames, _) = (client_async_with_config(request, stream, Some(config)).await)
        .context("the WebSocket handshake failed; check the port and the path")?;
    Ok(WebSocket { frames, unread: Bytes::new() })
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for WebSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let frame = ready!(self.frames.poll_next_unpin(context)).transpose();
            match frame.map_err(io::Error::other)? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Text(_)) => Err(io::Error::other("a WebSocket frame is text"))?,
                Some(Message::Close(_)) | None => break,
                Some(_) => {}
            }
        }
        let length = self.unread.len().min(into.remaining());
        into.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for WebSocket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.frames.poll_ready_unpin(context)).map_err(io::Error::other)?;
        let length = bytes.len().min(LARGEST_FRAME);
        let frame = Message::Binary(Bytes::copy_from_slice(&bytes[..length]));
        Poll::Ready(self.frames.start_send_unpin(frame).map(|()| length).map_err(io::Error::other))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.frames.poll_flush_unpin(context).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.frames.poll_close_unpin(context).map_err(io::Error::other)
    }
}
