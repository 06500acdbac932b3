//! The flags that say how to reach a broker.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::Version;

/// For a command that has a flag named `broker`. It holds a password, so it has no `Debug`.
#[derive(clap::Args, Clone)]
pub struct ConnectArgs {
    /// The version of MQTT
    #[arg(long, requires = "broker", default_value = "5", value_parser = ["5", "5.0", "3.1.1"])]
    protocol: String,
    /// The user name to log in with
    #[arg(long, requires = "broker", value_name = "NAME")]
    username: Option<String>,
    /// Its password. The variable keeps it out of the list of processes
    #[arg(long, env = "TOPICROUTE_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    password: Option<String>,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, requires = "broker", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, requires_all = ["broker", "key_file"], value_name = "FILE")]
    pub cert_file: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, requires = "cert_file", value_name = "FILE")]
    pub key_file: Option<PathBuf>,
}

impl ConnectArgs {
    /// The version that was asked for.
    pub fn version(&self) -> Version {
        if self.protocol == "3.1.1" { Version::V311 } else { Version::V5 }
    }

    /// The user name and password.
    pub fn login(&self) -> Result<Login> {
        Login::new(self.username.clone(), self.password.clone())
    }
}

/// A user name and password. It has no `Debug`.
#[derive(Clone, Default)]
pub struct Login {
    /// `None` for an anonymous client.
    pub username: Option<String>,
    /// Only beside a user name.
    pub password: Option<String>,
}

impl Login {
    /// A secret that is not set comes to a CI job as an empty variable, which is no password.
    pub fn new(username: Option<String>, password: Option<String>) -> Result<Self> {
        let password = password.filter(|password| username.is_some() || !password.is_empty());
        ensure!(username.is_some() || password.is_none(), "a password needs --username");
        Ok(Self { username, password })
    }
}
