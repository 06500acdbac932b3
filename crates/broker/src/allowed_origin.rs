//! The web pages that `--ws-origin` lets in.

use std::str::FromStr;

use url::{Origin, Url};

/// `None` stands for all.
#[derive(Clone)]
pub(crate) struct AllowedOrigin(Option<Origin>);

impl AllowedOrigin {
    pub(crate) fn admits(&self, page: Option<&Url>) -> bool {
        self.0.is_none() || self.0 == page.map(Url::origin)
    }
}

impl FromStr for AllowedOrigin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match Url::parse(text) {
            Ok(url) if url.origin().is_tuple() && url.path() == "/" => Ok(Self(Some(url.origin()))),
            _ if text == "*" => Ok(Self(None)),
            _ => Err("give a scheme and a host with no path, such as https://app.example:8443"),
        }
    }
}
