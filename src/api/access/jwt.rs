//! Tokens from an OpenID Connect issuer.

use std::sync::Arc;

use jsonwebtoken::{Validation, errors::ErrorKind};
use serde_json::Value;

use super::{jwks::KeySet, sso::Sso};
use crate::{
    api::ApiResult,
    base::{Identity, Owner, Tenant},
    config::JwtOptions,
    domain::Principal,
    service::ServiceError,
};

/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: u64 = 30;

pub(super) struct Issuer {
    pub options: JwtOptions,
    pub sso: Option<Arc<Sso>>,
    keys: KeySet,
}

impl Issuer {
    pub fn new(options: JwtOptions) -> Self {
        let sso = options.console.clone().map(|console| Arc::new(Sso::new(options.issuer.clone(), console)));
        Self { sso, keys: KeySet::new(&options), options }
    }

    pub async fn verify(&self, token: &str) -> ApiResult<Principal> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| refused("it is not a signed JWT"))?;
        if !self.options.algorithms.contains(&header.alg) {
            return Err(refused(format!("it is signed with {:?}, which `auth.jwt.algorithms` lacks", header.alg)));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.options.issuer]);
        validation.set_required_spec_claims(&["iss", "exp"]);
        // The library knows only `aud`, so `check_audience` does this.
        validation.validate_aud = false;
        (validation.validate_nbf, validation.leeway) = (true, LEEWAY_SECONDS);

        let mut fault = "the issuer has no key that fits it".to_owned();
        for key in self.keys.candidates(&header).await? {
            match jsonwebtoken::decode::<Value>(token, &key, &validation) {
                Ok(verified) => {
                    self.check_audience(&verified.claims)?;
                    return self.holder(&verified.claims);
                }
                Err(error) if *error.kind() == ErrorKind::InvalidSignature => fault = explain(error.kind()),
                Err(error) => return Err(refused(explain(error.kind()))),
            }
        }
        Err(refused(fault))
    }

    fn check_audience(&self, claims: &Value) -> ApiResult<()> {
        let name = self.options.audience_claim.as_deref().unwrap_or("aud");
        match claim(claims, name) {
            Value::Null => Err(refused(format!("it has no `{name}`"))),
            audiences if self.options.audience.as_slice().iter().any(|ours| texts(audiences).contains(&&**ours)) => {
                Ok(())
            }
            _ => Err(refused("it is for another audience")),
        }
    }

    fn holder(&self, claims: &Value) -> ApiResult<Principal> {
        let JwtOptions { identity_claim, groups_claim, roles_claim, roles: meanings, default_roles, .. } =
            &self.options;
        let name = identity_claim.as_deref().unwrap_or("sub");
        let identity = claim(claims, name).as_str().ok_or_else(|| refused(format!("it has no text in `{name}`")))?;
        // Many issuers let anyone enter any address, and say so in this claim.
        if name == "email" && (claims["email_verified"] == false || claims["email_verified"] == "false") {
            return Err(refused("its email address is not verified"));
        }
        let granted = match claim(claims, roles_claim.as_deref().unwrap_or("roles")) {
            Value::String(scopes) => scopes.split(' ').collect(),
            list => texts(list),
        };
        let mut roles: Vec<_> =
            granted.into_iter().filter_map(|value| meanings.get(value)).chain(default_roles).copied().collect();
        roles.sort_unstable();
        roles.dedup();
        let groups = texts(claim(claims, groups_claim.as_deref().unwrap_or("groups")));
        let owner = Owner::new(self.tenant(claims)?.as_ref(), &Identity::checked(identity).map_err(refused)?);
        let kept = self.options.claims.iter().map(|name| (name.clone(), claim(claims, name).clone()));
        let claims = kept.filter(|(_, value)| !value.is_null()).collect();
        Ok(Principal { owner, roles, groups: groups.into_iter().map(str::to_owned).collect(), claims, service: None })
    }

    fn tenant(&self, claims: &Value) -> ApiResult<Option<Tenant>> {
        let Some(name) = &self.options.tenant_claim else { return Ok(None) };
        let tenant = match claim(claims, name) {
            Value::String(text) => Tenant::checked(text),
            Value::Number(number) if !number.is_f64() => Tenant::checked(&number.to_string()),
            _ => Err(format!("it has no text or whole number in `{name}`, which names its tenant")),
        };
        tenant.map(Some).map_err(refused)
    }
}

/// A claim by its name, which may be a URL, or else by a path such as `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, step| &value[step]))
}

fn texts(claim: &Value) -> Vec<&str> {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().filter_map(Value::as_str).collect()
}

fn explain(fault: &ErrorKind) -> String {
    match fault {
        ErrorKind::ExpiredSignature => "it has expired".to_owned(),
        ErrorKind::ImmatureSignature => "it is not valid yet".to_owned(),
        ErrorKind::InvalidIssuer => "it is from another issuer".to_owned(),
        ErrorKind::InvalidSignature => "its signature is wrong".to_owned(),
        ErrorKind::MissingRequiredClaim(name) => format!("it has no `{name}`"),
        _ => "it is malformed".to_owned(),
    }
}

fn refused(reason: impl std::fmt::Display) -> ServiceError {
    ServiceError::unauthorized(format!("the token was refused: {reason}"))
}
