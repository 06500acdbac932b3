//! Reads a contract: the filters that are deployed and what they must and must not cover, and what
//! users must and must not be allowed.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ahash::AHashSet;
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, MapAccess, Visitor};
use toml::Spanned;
use topicroute::{Limits, SubscriptionFilter, SubscriptionFilterBuf, TopicFilterBuf};
use topicroute_cli::acl::Acl;
use topicroute_cli::document::{Document, InputError};
use topicroute_cli::text::quoted;

const VERSION: i64 = 1;

/// About a million filters.
const MOST_MIB: u64 = 64;

/// Why a contract cannot be read. It names the file, and the line if there is one.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ContractError(InputError);

/// Deployed filters, and the topics and families that they must and must not cover.
///
/// ```
/// use topicroute_audit::{Contract, FindingKind};
///
/// let text = r#"
///     version = 1
///     filters = ["plant/+", { filter = "$share/workers/jobs/#", qos = 1 }]
///     must_cover = ["plant", "jobs/+"]
///     must_not_cover = ["office/#"]
/// "#;
/// let report = Contract::parse("example", text)?.check()?;
/// assert!(!report.passed());
/// assert_eq!(report.failures[0].kind, FindingKind::Gap);
/// assert_eq!(report.failures[0].witness.as_deref(), Some("plant"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Contract {
    pub(crate) deployed: Vec<Deployed>,
    pub(crate) invalid: Vec<Invalid>,
    pub(crate) must_cover: Vec<Family>,
    pub(crate) must_not_cover: Vec<Family>,
    /// The entries whose hidden characters are meant.
    pub(crate) intended: AHashSet<String>,
    pub(crate) users: Vec<User>,
    pub(crate) acl: Option<Arc<Acl>>,
}

// The rules never change once they have been read.
impl std::panic::UnwindSafe for Contract {}
impl std::panic::RefUnwindSafe for Contract {}

/// What an ACL file must and must not allow one user.
#[derive(Clone, Debug)]
pub(crate) struct User {
    pub(crate) line: usize,
    /// Empty for the clients that have none.
    pub(crate) name: String,
    pub(crate) client_id: Option<String>,
    /// Whether the broker keeps the user from choosing another.
    pub(crate) is_client_id_enforced: bool,
    pub(crate) must_read: Vec<Family>,
    pub(crate) must_write: Vec<Family>,
    pub(crate) must_not_read: Vec<Family>,
    pub(crate) must_not_write: Vec<Family>,
}

impl User {
    pub(crate) fn families(&self) -> impl Iterator<Item = &Family> {
        [&self.must_read, &self.must_write, &self.must_not_read, &self.must_not_write]
            .into_iter()
            .flatten()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Deployed {
    pub(crate) line: usize,
    pub(crate) text: SubscriptionFilterBuf,
    pub(crate) options: Options,
}

/// A deployed filter that a broker must refuse. It fails the check, which goes on without it.
#[derive(Clone, Debug)]
pub(crate) struct Invalid {
    pub(crate) line: usize,
    pub(crate) text: String,
    pub(crate) cause: String,
}

/// One topic, or all that a filter matches.
#[derive(Clone, Debug)]
pub(crate) struct Family {
    pub(crate) line: usize,
    pub(crate) topics: TopicFilterBuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub(crate) struct Options {
    pub(crate) qos: u8,
    pub(crate) no_local: bool,
    pub(crate) retain_as_published: bool,
    pub(crate) retain_handling: u8,
}

impl Contract {
    /// Reads a TOML file of up to 64 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ContractError> {
        let document = Document::read(path.as_ref(), MOST_MIB);
        document.and_then(|document| Self::of(&document)).map_err(ContractError)
    }

    /// Reads TOML text. Errors call it `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, ContractError> {
        Self::of(&Document::new(name, text)).map_err(ContractError)
    }

    /// Reads the Mosquitto ACL file, of up to 64 MiB, that its `users` are checked against.
    pub fn with_acl_file(self, path: impl AsRef<Path>) -> Result<Self, ContractError> {
        Ok(Self { acl: Some(Acl::read(path.as_ref()).map_err(ContractError)?.into()), ..self })
    }

    /// The same for the text of one. Errors call it `name`.
    pub fn with_acl(self, name: &str, text: &str) -> Result<Self, ContractError> {
        let acl = Acl::parse(&Document::new(name, text)).map_err(ContractError)?;
        Ok(Self { acl: Some(acl.into()), ..self })
    }

    fn of(document: &Document) -> Result<Self, InputError> {
        // The version is read first, since a later one's keys are no misspellings.
        let Versioned { version } = document.toml()?;
        if let Some(other) = version.filter(|version| *version.get_ref() != VERSION) {
            let cause = format!("this release reads version {VERSION}, not {}", other.get_ref());
            return Err(document.error_at(other.span().start, cause));
        }
        let file: File = document.toml()?;
        if file.version.is_none() {
            return Err(document.error(format_args!("start the file with: version = {VERSION}")));
        }
        if file.filters.is_empty() && file.must_cover.is_empty() && file.users.is_empty() {
            return Err(document
                .error("there is nothing to check: list the deployed `filters`, or `users`"));
        }

        let ends: Vec<usize> = document.text().match_indices('\n').map(|(end, _)| end).collect();
        let line_at = |offset| 1 + ends.partition_point(|&end| end < offset);
        let families = |texts: Vec<Spanned<String>>| -> Result<Vec<Family>, InputError> {
            let family = |text: Spanned<String>| {
                let line = line_at(text.span().start);
                let topics = family(text.get_ref()).map_err(|why| document.error_on(line, why))?;
                Ok(Family { line, topics })
            };
            texts.into_iter().map(family).collect()
        };

        let (mut deployed, mut invalid) = (Vec::new(), Vec::new());
        for entry in file.filters {
            let line = line_at(entry.span().start);
            let Entry(text, options) = entry.into_inner();
            match subscription(&text, options) {
                Ok(text) => deployed.push(Deployed { line, text, options }),
                Err(cause) => invalid.push(Invalid { line, text, cause }),
            }
        }
        let (must_cover, must_not_cover) =
            (families(file.must_cover)?, families(file.must_not_cover)?);
        let intended = file.intended.into_iter().collect();
        let user = |table: UserTable| {
            let line = line_at(table.name.span().start);
            let user = User {
                line,
                name: table.name.into_inner(),
                client_id: table.client_id,
                is_client_id_enforced: table.client_id_is_enforced,
                must_read: families(table.must_read)?,
                must_write: families(table.must_write)?,
                must_not_read: families(table.must_not_read)?,
                must_not_write: families(table.must_not_write)?,
            };
            if user.families().next().is_none() {
                return Err(document.error_on(line, "this user has nothing to check"));
            } else if user.client_id.as_ref().map_or(user.is_client_id_enforced, String::is_empty) {
                return Err(document.error_on(line, "this user's `client_id` is missing or empty"));
            }
            Ok(user)
        };
        let users = file.users.into_iter().map(user).collect::<Result<_, _>>()?;
        Ok(Self { deployed, invalid, must_cover, must_not_cover, intended, users, acl: None })
    }
}

fn subscription(text: &str, options: Options) -> Result<SubscriptionFilterBuf, String> {
    match SubscriptionFilter::new_within(text, Limits::PROTOCOL) {
        Ok(filter) if options.no_local && filter.share_name().is_some() => {
            Err("a shared subscription cannot have no_local".to_owned())
        }
        Ok(filter) => Ok(filter.into()),
        Err(cause) => Err(cause.to_string()),
    }
}

fn family(text: &str) -> Result<TopicFilterBuf, String> {
    match SubscriptionFilter::new_within(text, Limits::PROTOCOL) {
        Ok(family) if family.share_name().is_none() => Ok(family.filter().into()),
        Ok(_) => Err(format!("{} stands for topics, so leave out $share/NAME/", quoted(text))),
        Err(cause) => Err(format!("{} is not a valid topic or family: {cause}", quoted(text))),
    }
}

#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<i64>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    version: Option<i64>,
    filters: Vec<Spanned<Entry>>,
    must_cover: Vec<Spanned<String>>,
    must_not_cover: Vec<Spanned<String>>,
    intended: Vec<String>,
    users: Vec<UserTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UserTable {
    name: Spanned<String>,
    client_id: Option<String>,
    #[serde(default)]
    client_id_is_enforced: bool,
    #[serde(default)]
    must_read: Vec<Spanned<String>>,
    #[serde(default)]
    must_write: Vec<Spanned<String>>,
    #[serde(default)]
    must_not_read: Vec<Spanned<String>>,
    #[serde(default)]
    must_not_write: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    filter: String,
    #[serde(default, deserialize_with = "up_to_two")]
    qos: u8,
    #[serde(default)]
    no_local: bool,
    #[serde(default)]
    retain_as_published: bool,
    #[serde(default, deserialize_with = "up_to_two")]
    retain_handling: u8,
}

fn up_to_two<'de, D: Deserializer<'de>>(input: D) -> Result<u8, D::Error> {
    match i64::deserialize(input)? {
        number @ 0..=2 => Ok(number as u8),
        number => Err(serde::de::Error::custom(format_args!("expected 0, 1 or 2, not {number}"))),
    }
}

/// A filter alone, or a [`Table`]. An untagged enum would not say which key is misspelt.
#[derive(Default)]
struct Entry(String, Options);

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a filter in quotes, or a table with `filter` and its options")
    }

    fn visit_str<E>(self, filter: &str) -> Result<Self, E> {
        Ok(Self(filter.to_owned(), Options::default()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        let Table { filter, qos, no_local, retain_as_published, retain_handling } =
            Table::deserialize(MapAccessDeserializer::new(map))?;
        Ok(Self(filter, Options { qos, no_local, retain_as_published, retain_handling }))
    }
}
