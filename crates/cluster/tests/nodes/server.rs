//! A `nats-server` of the caller's own, on a free loopback port.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub(crate) struct Server {
    pub(crate) port: u16,
    pub(crate) store: TempDir,
    pub(crate) process: Option<Child>,
}

/// It is below the ports that the system hands out, so it stays free while its server is down.
pub(crate) fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || {
        20_000 + ((std::process::id() % 100 * 120 + TAKEN.fetch_add(1, Relaxed)) % 12_000) as u16
    };
    let mut ports = std::iter::repeat_with(next).take(1000);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).expect("a port is free")
}

impl Server {
    pub(crate) fn configured(settings: &str) -> Self {
        let mut server = Self { port: free_port(), store: TempDir::new().unwrap(), process: None };
        server.configure(settings);
        server.restart();
        server
    }

    /// Its store is `STORE` in `settings`.
    pub(crate) fn configure(&self, settings: &str) {
        let settings = settings.replace("STORE", &format!("store_dir: {:?}", self.store.path()));
        let settings = format!("listen: \"127.0.0.1:{}\"\n{settings}", self.port);
        std::fs::write(self.store.path().join("nats.conf"), settings).unwrap();
    }

    pub(crate) fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    pub(crate) fn restart(&mut self) {
        self.kill();
        let mut command = Command::new("nats-server");
        command.arg("-c").arg(self.store.path().join("nats.conf"));
        let process = command.stderr(Stdio::null()).spawn();
        self.process = Some(process.expect("nats-server must be on the PATH"));
        let (began, greeting) = (Instant::now(), &mut [0]);
        while TcpStream::connect(("127.0.0.1", self.port))
            .and_then(|mut it| it.read_exact(greeting))
            .is_err()
        {
            assert!(began.elapsed() < Duration::from_secs(30), "nats-server did not start");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
