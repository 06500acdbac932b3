//! Which broker to audit, and as whom.

use std::time::Duration;

use anyhow::{Result, anyhow};
use topicroute_wire::client::{Connector, Login};

use crate::command::args::Live;

#[derive(Clone)]
pub(super) struct Target {
    pub(super) connector: Connector,
    pub(super) login: Login,
    /// For each answer.
    pub(super) timeout: Duration,
}

/// One broker, under the login that is audited and the one that publishes.
pub(super) struct Targets {
    pub(super) subscriber: Target,
    pub(super) publisher: Target,
}

impl Targets {
    /// The publisher is the audited client, except for the login and the certificate that it is given.
    pub(super) fn new(url: &str, args: &Live) -> Result<Self> {
        let connector = Connector::for_each(&[url.to_owned()], &args.connect)?.remove(0);
        let subscriber = Target { connector, login: args.connect.login()?, timeout: args.timeout };
        let mut publisher = subscriber.clone();
        let login = Login::new(args.publisher_username.clone(), args.publisher_password.clone())
            .map_err(|_| anyhow!("the publisher's password needs --publisher-username"))?;
        if login.username.is_some() {
            publisher.login = login;
        }
        if let (Some(certificate), Some(key)) =
            (&args.publisher_cert_file, &args.publisher_key_file)
        {
            publisher.connector = publisher.connector.with_certificate(certificate, key)?;
        }
        Ok(Self { subscriber, publisher })
    }
}
