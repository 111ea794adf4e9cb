//! Verifies a JWT or a shared-access signature, and finds the identity that it proves.

use std::sync::Arc;

use router_protocol::quoted;
use router_routing::hub::Signature;

use super::{Identity, IssuerKeys, PasswordChecker, Security, oauth::Unchecked};
use crate::runtime::unix_ms;

/// Verifies a JWT. The error text is meant for the log, and never contains the token.
pub(crate) async fn check_jwt(
    token: &str,
    security: &Security,
    keys: &IssuerKeys,
    turns: &PasswordChecker,
) -> Result<Identity, String> {
    let oauth = security.oauth.clone().ok_or("a token came, and there is no [oauth]")?;
    let (token, claim) = (Unchecked::parse(token)?, quoted(&oauth.roles_claim));
    let keys = keys.for_token(&token, &oauth).await?;
    let checked = turns.take_turn(move || token.check(&keys, oauth)).await;
    let bearer = checked.ok_or("the token's check failed")??;
    if security.roles_of(&bearer).next().is_none() {
        return Err(format!(
            "the token of {} names no [[role]] in its claim {claim}",
            quoted(&bearer.name)
        ));
    }
    Ok(Identity::Token(Arc::new(bearer)))
}

/// Verifies a shared-access signature. As with [`check_jwt`], the error text is meant for the log.
pub(crate) fn check_signature(
    signature: &Signature,
    security: &Security,
) -> Result<Identity, String> {
    let name = &signature.key_name;
    let key = security.users.get(name).and_then(|user| user.key.clone());
    match key.ok_or("no user has a shared-access key of that name")? {
        key if !key.has_made(signature) => {
            Err(format!("the signature is not by the key of user {}", quoted(name)))
        }
        _ if signature.expires_unix_ms <= unix_ms() => {
            Err(format!("the signature of user {} has expired", quoted(name)))
        }
        key => Ok(Identity::Key { name: name.clone(), key }),
    }
}
