//! A CSV file of devices' logins. No error repeats a cell, since it may be a password.

use std::path::Path;

use topicroute_cli::document::InputError;
use topicroute_cli::list::{self, Lines};

const HEADINGS: [&[&str]; 3] = [
    &["clientid", "client", "id", "deviceid", "device"],
    &["username", "user", "login"],
    &["password", "pass", "secret", "token"],
];

/// An empty cell is `None`.
#[derive(Clone)]
pub(super) struct Login {
    pub(super) client_id: Option<String>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
}

impl Login {
    /// What templates call its device.
    pub(super) fn name(&self) -> Option<&String> {
        self.client_id.as_ref().or(self.username.as_ref())
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<Login>, InputError> {
    let (mut lines, mut logins) = (Lines::open(path, "Reading")?, Vec::new());
    let wanted = "a header that names some of the columns client_id, username and password";
    list::named_columns(&mut lines, HEADINGS, wanted, |[client_id, username, password]| {
        let login = Login { client_id, username, password };
        login.name().ok_or("the row has neither a client id nor a user name")?;
        logins.push(login);
        Ok(())
    })?;
    if logins.is_empty() { Err(lines.place.error("there is no login")) } else { Ok(logins) }
}
