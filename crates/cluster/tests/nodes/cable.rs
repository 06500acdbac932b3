//! One node's way to the server, which a test can cut.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::Server;

pub(crate) struct Cable {
    pub(crate) url: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// `None` while it is cut.
    sockets: Mutex<Option<Vec<TcpStream>>>,
    is_muted: AtomicBool,
    nanoseconds_a_byte: AtomicU64,
}

impl Cable {
    pub(crate) fn to(server: &Server) -> Self {
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
        let url = format!("nats://{}", listener.local_addr().unwrap());
        let cable = Self { url, state: Arc::default() };
        cable.mend();
        let state = Arc::clone(&cable.state);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if let Some(sockets) = &mut *state.sockets.lock().unwrap()
                    && let Ok(far) = TcpStream::connect(("127.0.0.1", port))
                {
                    carry(&near, &far, Arc::clone(&state), false);
                    carry(&far, &near, Arc::clone(&state), true);
                    sockets.extend([near, far]);
                }
            }
        });
        cable
    }

    /// Loses what the server says, until it is mended.
    pub(crate) fn mute(&self) {
        self.state.is_muted.store(true, SeqCst);
    }

    pub(crate) fn slow_down(&self, bytes_a_second: u64) {
        self.state.nanoseconds_a_byte.store(1_000_000_000 / bytes_a_second, SeqCst);
    }

    pub(crate) fn cut(&self) {
        let sockets = self.state.sockets.lock().unwrap().take();
        sockets.into_iter().flatten().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }

    pub(crate) fn mend(&self) {
        self.state.is_muted.store(false, SeqCst);
        *self.state.sockets.lock().unwrap() = Some(Vec::new());
    }
}

fn carry(from: &TcpStream, to: &TcpStream, state: Arc<State>, is_from_server: bool) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 14];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let is_lost = is_from_server && state.is_muted.load(SeqCst);
            if !is_lost && to.write_all(&buffer[..count]).is_err() {
                break;
            }
            thread::sleep(Duration::from_nanos(
                count as u64 * state.nanoseconds_a_byte.load(SeqCst),
            ));
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
