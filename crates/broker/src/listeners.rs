//! Which listeners the command line asks for, and whether it is safe to open them.

use std::net::SocketAddr;

use anyhow::{Result, ensure};

use crate::args::{AccessArgs, Args};

/// What lies between TCP and MQTT on one listener.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Layers {
    pub(crate) has_tls: bool,
    pub(crate) has_websocket: bool,
}

impl Layers {
    pub(crate) fn scheme(self) -> &'static str {
        [["mqtt", "mqtts"], ["ws", "wss"]][usize::from(self.has_websocket)]
            [usize::from(self.has_tls)]
    }
}

impl Args {
    /// The plain one is last, so that its line in the log says that all are ready.
    pub(crate) fn listeners(&self) -> impl Iterator<Item = (SocketAddr, Layers)> + use<> {
        let all = [
            (self.tls_listen, true, false),
            (self.ws_listen, false, true),
            (self.wss_listen, true, true),
            (Some(self.listen), false, false),
        ];
        all.into_iter().filter_map(|(address, has_tls, has_websocket)| {
            Some((address?, Layers { has_tls, has_websocket }))
        })
    }

    /// Refuses settings that would let strangers in without having said so.
    pub(crate) fn check_exposure(&self) -> Result<()> {
        let AccessArgs { password_file, acl_file, allow_anonymous, tls_client_ca, .. } =
            &self.access;
        let is_settled = password_file.is_some() || *allow_anonymous;
        for (address, layers) in self.listeners() {
            let is_loopback = address.ip().to_canonical().is_loopback();
            ensure!(
                is_loopback || is_settled || layers.has_tls && tls_client_ca.is_some(),
                "anybody who can reach {address} could connect: give --password-file, or say --allow-anonymous if that is meant"
            );
        }
        ensure!(
            acl_file.is_none() || is_settled || tls_client_ca.is_some(),
            "with --acl-file alone, anybody could claim any user's rights: give --password-file, or say --allow-anonymous if that is meant"
        );
        Ok(())
    }
}
