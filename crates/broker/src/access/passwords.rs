//! Mosquitto's password file: a user's name, a colon and a hash on each line.
//!
//! No error repeats a line, which may hold a password.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use ahash::AHashMap;
use argon2::{Argon2, Params};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use ring::{digest, pbkdf2};
use subtle::ConstantTimeEq;
use topicroute_cli::document::{Document, InputError};
use topicroute_cli::text::quoted;

/// Over a million users.
const MOST_MIB: u64 = 256;

/// These keep one login to seconds, and to memory that a small machine has.
const MOST_ITERATIONS: u32 = 10_000_000;
const MOST_ARGON2_KIB: u32 = 256 << 10;
const MOST_ARGON2_PASSES: u32 = 64;

pub(crate) struct Passwords {
    users: AHashMap<Box<str>, Arc<Hash>>,
    /// The last in the file. An unknown user's password is tried on it, to take as long as any.
    pub(crate) decoy: Option<Arc<Hash>>,
}

#[derive(PartialEq)]
pub(crate) struct Hash {
    scheme: Scheme,
    salt: Box<[u8]>,
    value: Box<[u8]>,
}

#[derive(PartialEq)]
enum Scheme {
    /// `$6$`: once over the password and then the salt.
    Sha512,
    /// `$7$`: with HMAC-SHA512, this many times.
    Pbkdf2(NonZeroU32),
    Argon2id(Box<Params>),
}

impl Passwords {
    pub(crate) fn read(path: &Path) -> Result<Self, InputError> {
        Self::parse(&Document::read(path, MOST_MIB)?)
    }

    pub(crate) fn parse(document: &Document) -> Result<Self, InputError> {
        let mut passwords = Self { users: AHashMap::new(), decoy: None };
        for setting in document.settings() {
            let (line, text) = setting?;
            let fields = text.split_once(':').filter(|(user, _)| !user.is_empty());
            let (user, hash) =
                fields.ok_or_else(|| document.error_on(line, "a line is USER:HASH"))?;
            let hash =
                Hash::parse(hash.trim_ascii()).map_err(|why| document.error_on(line, why))?;
            let (user, hash) = (user.trim_ascii(), Arc::new(hash));
            if passwords.users.insert(user.into(), Arc::clone(&hash)).is_some() {
                return Err(
                    document.error_on(line, format_args!("{} is listed twice", quoted(user)))
                );
            }
            passwords.decoy = Some(hash);
        }
        Ok(passwords)
    }

    pub(crate) fn get(&self, user: &str) -> Option<&Arc<Hash>> {
        self.users.get(user)
    }
}

impl Hash {
    fn parse(text: &str) -> Result<Self, String> {
        let (scheme, base64, salt, value) = match Vec::from_iter(text.splitn(7, '$'))[..] {
            ["", "6", salt, value] => (Scheme::Sha512, STANDARD, salt, value),
            ["", "7", count, salt, value] => {
                let count =
                    count.parse().ok().filter(|it: &NonZeroU32| it.get() <= MOST_ITERATIONS);
                let count =
                    count.ok_or(format!("the iterations must be 1 to {MOST_ITERATIONS}"))?;
                (Scheme::Pbkdf2(count), STANDARD, salt, value)
            }
            ["", "argon2id", "v=19", costs, salt, value] => {
                let params = argon2_params(costs).ok_or(format!(
                    "Argon2's costs must be m=KIB,t=PASSES,p=LANES, \
                     within {MOST_ARGON2_KIB} KiB and {MOST_ARGON2_PASSES} passes"
                ))?;
                (Scheme::Argon2id(params.into()), STANDARD_NO_PAD, salt, value)
            }
            _ => Err(
                "this is no $6$, $7$ or $argon2id$ hash; mosquitto_passwd -U hashes plain passwords",
            )?,
        };
        let (salt, value) = (base64.decode(salt).ok().zip(base64.decode(value).ok()))
            .ok_or("the salt or the hash is not base64; write it with mosquitto_passwd")?;
        let is_whole = match scheme {
            Scheme::Argon2id(_) => salt.len() >= 8 && (16..=1024).contains(&value.len()),
            _ => value.len() == digest::SHA512_OUTPUT_LEN,
        };
        let (salt, value) = (salt[..].into(), value[..].into());
        is_whole.then_some(Self { scheme, salt, value }).ok_or("the hash is not whole".to_owned())
    }

    /// Slow, as it is meant to be.
    pub(crate) fn is_of(&self, password: &[u8]) -> bool {
        let (salt, mut value) = (&self.salt[..], vec![0; self.value.len()]);
        match &self.scheme {
            Scheme::Sha512 => {
                value.copy_from_slice(
                    digest::digest(&digest::SHA512, &[password, salt].concat()).as_ref(),
                );
            }
            Scheme::Pbkdf2(count) => {
                pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, *count, salt, password, &mut value);
            }
            Scheme::Argon2id(params) => {
                if Argon2::from(&**params).hash_password_into(password, salt, &mut value).is_err() {
                    return false;
                }
            }
        }
        value.ct_eq(&self.value).into()
    }
}

fn argon2_params(text: &str) -> Option<Params> {
    let mut costs = text.split(',');
    let mut next =
        |name, most| costs.next()?.strip_prefix(name)?.parse().ok().filter(|it| *it <= most);
    let (memory, passes) = (next("m=", MOST_ARGON2_KIB)?, next("t=", MOST_ARGON2_PASSES)?);
    Params::new(memory, passes, next("p=", 255)?, None).ok().filter(|_| costs.next().is_none())
}
