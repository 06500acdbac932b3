//! Who a client is, and whether that still holds.

use std::sync::Arc;
use std::task::Context;

use topicroute_wire::v5::ConnectAckReason as Code;
use topicroute_wire::{Connect, Fault, Reason};

use super::Connection;
use super::state::{Login, Refusal};
use crate::access::{Proof, common_name};

/// It is the same for an unknown user, so that nobody learns which names exist.
fn wrong_password() -> Refusal {
    let fault = Fault::new(Reason::NotAuthorized, "the user name or the password is wrong");
    Refusal(Code::BadUserNameOrPassword, fault)
}

impl Connection {
    pub(crate) fn set_proof(&mut self, proof: Proof) {
        self.proof = Some(proof.into());
    }

    /// A name counts only if something vouches for it, or `--allow-anonymous` stands in for all checks.
    pub(super) fn begin_login(&self, connect: &Connect<'_>) -> Result<Login, Refusal> {
        let (access, args) = (&self.broker.access, &self.broker.args.access);
        let claimed = connect.user_name.filter(|name| !name.is_empty());
        let certificate =
            self.proof.as_ref().and_then(|proof| proof.certificate.as_ref()?.0.first());
        let refuse = |detail| Err(Fault::new(Reason::NotAuthorized, detail).into());
        let principal = match (&access.passwords, claimed, certificate) {
            (Some(passwords), Some(user), _) => {
                let passwords = passwords.load();
                let own = passwords.get(user);
                let hash = own.or(passwords.decoy.as_ref()).ok_or_else(wrong_password)?;
                let password = connect.password.ok_or_else(wrong_password)?;
                let check = access.hashers.submit(Arc::clone(hash), password).ok_or_else(|| {
                    Fault::new(Reason::ServerBusy, "too many passwords wait to be checked")
                })?;
                return Ok(Login { principal: own.map(|_| user.into()), check: Some(check) });
            }
            (Some(_), None, _) if !args.allow_anonymous => return refuse("a user name is needed"),
            (Some(_), None, _) => None,
            (None, _, Some(certificate)) => match common_name(certificate) {
                None => return refuse("the client's certificate has no common name"),
                name => name.map(Into::into),
            },
            (None, _, None) if args.tls_client_ca.is_none() => {
                claimed.filter(|_| access.acl.is_some()).map(Into::into)
            }
            (None, _, None) if args.allow_anonymous => None,
            (None, _, None) => return refuse("a client certificate is needed"),
        };
        Ok(Login { principal, check: None })
    }

    /// Says whether the login is over. If not, `context` is woken when it is.
    pub(super) fn poll_login(
        &mut self,
        login: &mut Login,
        context: &Context<'_>,
    ) -> Result<bool, Refusal> {
        if let Some(check) = &login.check {
            let Some(is_right) = check.poll(context) else { return Ok(false) };
            let user = login.principal.clone().filter(|_| is_right).ok_or_else(wrong_password)?;
            self.proof.get_or_insert_default().add_login(user, Arc::clone(&check.hash));
            login.check = None;
        }
        Ok(self.check_proof().map(|()| true)?)
    }

    #[inline]
    pub(super) fn check_proof(&mut self) -> Result<(), Fault> {
        let objection = self.proof.as_mut().and_then(|proof| self.broker.access.objection(proof));
        objection.map_or(Ok(()), |detail| Err(Fault::new(Reason::NotAuthorized, detail)))
    }
}
