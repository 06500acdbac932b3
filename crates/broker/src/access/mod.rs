//! Who may connect, and what they may do: the files that say so, as last read.

mod hashers;
pub(crate) mod passwords;
mod tls;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::Result;
use arc_swap::ArcSwap;
use tokio_rustls::rustls::pki_types::CertificateDer;
use topicroute_cli::acl::Acl;

pub(crate) use self::hashers::{Check, Hashers};
use self::passwords::{Hash, Passwords};
use self::tls::Authorities;
pub(crate) use self::tls::{Tls, common_name};
use crate::args::AccessArgs;

pub(crate) struct Access {
    pub(crate) passwords: Option<ArcSwap<Passwords>>,
    /// The router's hooks share it.
    pub(crate) acl: Option<Arc<ArcSwap<Acl>>>,
    pub(crate) tls: Option<ArcSwap<Tls>>,
    pub(crate) hashers: Hashers,
    /// Counts up from 1 with each reload.
    edition: AtomicU64,
}

/// What a client has shown, kept so that a reload can be applied to it.
#[derive(Default)]
pub(crate) struct Proof {
    /// The edition of the files that it last held under, or 0.
    edition: u64,
    /// Its chain, and who vouched for it.
    pub(crate) certificate: Option<(Vec<CertificateDer<'static>>, Arc<Authorities>)>,
    /// Its user name, and the hash that its password gave.
    pub(crate) login: Option<(Arc<str>, Arc<Hash>)>,
}

impl Access {
    pub(crate) fn read(args: &AccessArgs) -> Result<Self> {
        let passwords = args.password_file.as_deref().map(Passwords::read).transpose()?;
        let acl = args.acl_file.as_deref().map(Acl::read).transpose()?;
        Ok(Self {
            passwords: passwords.map(ArcSwap::from_pointee),
            acl: acl.map(|acl| ArcSwap::from_pointee(acl).into()),
            tls: Tls::read(args).transpose()?.map(ArcSwap::from_pointee),
            hashers: Hashers::default(),
            edition: AtomicU64::new(1),
        })
    }

    pub(crate) fn has_files(&self) -> bool {
        self.passwords.is_some() || self.acl.is_some() || self.tls.is_some()
    }

    /// Reads each file again, and says what came of it. One that is bad leaves the old one in force.
    pub(crate) fn reload(&self, args: &AccessArgs) -> Vec<(&'static str, Result<()>)> {
        fn store<T>(
            old: Option<&ArcSwap<T>>,
            new: Option<Result<T, impl Into<anyhow::Error>>>,
        ) -> Option<Result<()>> {
            old.zip(new).map(|(old, new)| new.map(|new| old.store(new.into())).map_err(Into::into))
        }
        let outcomes = [
            (
                "passwords",
                store(self.passwords.as_ref(), args.password_file.as_deref().map(Passwords::read)),
            ),
            ("access rules", store(self.acl.as_deref(), args.acl_file.as_deref().map(Acl::read))),
            ("certificates", store(self.tls.as_ref(), Tls::read(args))),
        ];
        self.edition.fetch_add(1, Release);
        outcomes.into_iter().filter_map(|(what, outcome)| Some((what, outcome?))).collect()
    }

    /// Why `proof` no longer holds, if it does not. It is cheap until the next reload.
    #[inline]
    pub(crate) fn objection(&self, proof: &mut Proof) -> Option<&'static str> {
        let edition = self.edition.load(Acquire);
        if std::mem::replace(&mut proof.edition, edition) == edition {
            return None;
        }
        if let (Some((user, hash)), Some(passwords)) = (&proof.login, &self.passwords)
            && passwords.load().get(user) != Some(hash)
        {
            return Some("the user has been removed, or has a new password");
        }
        let ((chain, voucher), tls) = (proof.certificate.as_mut()?, self.tls.as_ref()?.load());
        let authorities = tls.authorities.as_ref()?;
        let is_trusted = authorities == voucher || authorities.trust(chain);
        *voucher = Arc::clone(authorities);
        (!is_trusted).then_some("the client's certificate is no longer trusted")
    }
}

impl Proof {
    pub(crate) fn add_login(&mut self, user: Arc<str>, hash: Arc<Hash>) {
        (self.login, self.edition) = (Some((user, hash)), 0);
    }
}
