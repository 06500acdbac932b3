//! One client's socket, and its comings and goings.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep_until, timeout};
use topicroute_wire::{Control, v5};

use super::connect::Role;
use super::packets::{Job, Packets};
use super::{HANDSHAKE, Shared};
use crate::scenario::Habit;

/// A publisher takes no more messages while it has this many bytes to write.
const ENOUGH_OUTPUT: usize = 64 << 10;

/// How long a client that leaves waits for the broker to close first. That spares the client's port.
const FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Client {
    stream: TcpStream,
    input: BytesMut,
    next_ping: Instant,
    packets: Packets,
}

/// Why a client stopped exchanging packets.
#[derive(PartialEq)]
enum Stop {
    Asked,
    RunIsOver,
}

impl Client {
    /// Connects and subscribes.
    pub(super) async fn connect(shared: Arc<Shared>, role: Role) -> Result<Self> {
        let resumes = matches!(role.habit, Habit::Resume(_));
        Self::dial(Packets::new(shared, role), resumes).await
    }

    async fn dial(mut packets: Packets, resumes: bool) -> Result<Self> {
        let handshake = async move {
            let stream = TcpStream::connect(&*packets.shared.target.addresses).await?;
            stream.set_nodelay(true)?;
            packets.connect(resumes)?;
            let mut client =
                Self { stream, input: BytesMut::new(), next_ping: Instant::now(), packets };
            let Control::ConnectAck(ack) = client.answer().await? else { bail!("no CONNACK came") };
            client.packets.connected(&ack)?;
            client.next_ping += client.packets.ping_period();
            if !ack.session_present && !client.packets.role.filters.is_empty() {
                client.packets.subscribe()?;
                let Control::SubscribeAck(ack) = client.answer().await? else {
                    bail!("no SUBACK came")
                };
                client.packets.subscribed(&ack)?;
            }
            Ok(client)
        };
        timeout(HANDSHAKE, handshake)
            .await
            .with_context(|| format!("it did not answer in {HANDSHAKE:?}"))?
    }

    /// Publishes and receives until `jobs` closes, and then leaves no session behind.
    pub(super) async fn run(mut self, mut jobs: Receiver<Job>) -> Result<()> {
        let shared = Arc::clone(&self.packets.shared);
        let Role { habit, stagger, .. } = self.packets.role;
        let turn = async || match habit.cycle() {
            Some(cycle) => shared.season.turn(cycle, stagger, &shared.ledgers).await,
            None => std::future::pending().await,
        };
        while self.exchange(&mut jobs, turn()).await? == Stop::Asked {
            match habit {
                Habit::Churn(cycle) => {
                    self.packets.unsubscribe()?;
                    self.exchange(&mut jobs, shared.season.absence(cycle)).await?;
                    self.packets.subscribe()?;
                    shared.ledger().counts.resubscribes += 1;
                }
                Habit::Resume(cycle) | Habit::Restart(cycle) => {
                    let (resumes, packets) =
                        (matches!(habit, Habit::Resume(_)), self.hang_up().await?);
                    shared.season.absence(cycle).await;
                    self = Self::dial(packets, resumes).await.context("on reconnecting")?;
                    let counts = &mut shared.ledger().counts;
                    counts.reconnects += 1;
                    counts.resubscribes += u64::from(!resumes);
                }
                Habit::Steady | Habit::Slow(_) => unreachable!("these have no turns"),
            }
        }
        let mut packets = self.hang_up().await?;
        if let Habit::Resume(_) = habit {
            packets.role.filters.clear();
            Self::dial(packets, false).await?.hang_up().await?;
        }
        Ok(())
    }

    async fn exchange(
        &mut self,
        jobs: &mut Receiver<Job>,
        until: impl Future<Output = ()>,
    ) -> Result<Stop> {
        let (mut until, mut ping, mut batch) =
            (pin!(until), pin!(sleep_until(self.next_ping)), Vec::new());
        let most_jobs = ENOUGH_OUTPUT.div_ceil(self.packets.shared.settings.payload_size);
        loop {
            while let Some(answer) = self.packets.take(&mut self.input)? {
                match answer {
                    Control::SubscribeAck(ack) => self.packets.subscribed(&ack)?,
                    Control::UnsubscribeAck(_) => {}
                    other => bail!("it sent packet type {} unasked", other.packet_type() >> 4),
                }
            }
            let (packets, (mut reader, mut writer)) = (&mut self.packets, self.stream.split());
            let room = if packets.output.len() < ENOUGH_OUTPUT {
                packets.window.min(most_jobs)
            } else {
                0
            };
            let (busy_until, input) =
                (packets.busy_until.filter(|_| packets.shared.season.is_on()), &mut self.input);
            let read = async {
                if let Some(busy_until) = busy_until {
                    sleep_until(busy_until).await;
                }
                input.reserve(512);
                reader.read_buf(input).await
            };
            tokio::select! {
                biased;
                () = &mut until => return Ok(Stop::Asked),
                () = &mut ping => {
                    packets.ping(0)?;
                    self.next_ping += packets.ping_period();
                    ping.as_mut().reset(self.next_ping);
                }
                count = jobs.recv_many(&mut batch, room), if room > 0 => {
                    if count == 0 {
                        return Ok(Stop::RunIsOver);
                    }
                    packets.publish(batch.drain(..));
                }
                written = writer.write_buf(&mut packets.output), if !packets.output.is_empty() => { written?; }
                read = read => ensure!(read? > 0, "it closed the connection"),
            }
        }
    }

    /// Sends what is waiting, and handles packets up to one that answers it.
    async fn answer(&mut self) -> Result<Control> {
        loop {
            self.stream.write_all_buf(&mut self.packets.output).await?;
            if let Some(answer) = self.packets.take(&mut self.input)? {
                return Ok(answer);
            }
            ensure!(self.stream.read_buf(&mut self.input).await? > 0, "it closed the connection");
        }
    }

    /// Whatever comes after the DISCONNECT goes unread and unacknowledged.
    async fn hang_up(mut self) -> Result<Packets> {
        self.packets.send(v5::Disconnect::default().into())?;
        let farewell = async {
            self.stream.write_all_buf(&mut self.packets.output).await?;
            io::copy(&mut self.stream, &mut io::sink()).await
        };
        _ = timeout(FAREWELL, farewell).await;
        Ok(self.packets)
    }
}
