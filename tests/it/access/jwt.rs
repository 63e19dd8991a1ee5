//! Tokens, from an issuer that the test runs.

use std::sync::Arc;

use aws_lc_rs::{
    rand::SystemRandom,
    rsa::{KeySize, PublicKeyComponents},
    signature::{Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA256, RsaKeyPair},
};
use axum::{Json, Router, http::StatusCode, routing::get};
use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use parking_lot::Mutex;

use super::*;

enum Key {
    Rsa(RsaKeyPair),
    Edwards(Ed25519KeyPair),
}

struct Signer(&'static str, Key);

impl Signer {
    fn rsa(id: &'static str) -> Self {
        Self(id, Key::Rsa(RsaKeyPair::generate(KeySize::Rsa2048).unwrap()))
    }

    fn edwards(id: &'static str) -> Self {
        Self(id, Key::Edwards(Ed25519KeyPair::generate().unwrap()))
    }

    fn jwk(&self) -> Value {
        match &self.1 {
            Key::Rsa(pair) => {
                let PublicKeyComponents::<Vec<u8>> { n, e } = pair.public_key().into();
                json!({ "kid": self.0, "kty": "RSA", "use": "sig", "n": BASE64.encode(n), "e": BASE64.encode(e) })
            }
            Key::Edwards(pair) => {
                json!({ "kid": self.0, "kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(pair.public_key()) })
            }
        }
    }

    fn sign(&self, claims: &Value) -> String {
        match &self.1 {
            Key::Rsa(pair) => token("RS256", self.0, claims, |text| {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), text, &mut signature).unwrap();
                signature
            }),
            Key::Edwards(pair) => token("EdDSA", self.0, claims, |text| pair.sign(text).as_ref().to_vec()),
        }
    }
}

fn token(algorithm: &str, id: &str, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let text = [&json!({ "alg": algorithm, "kid": id }), claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{text}.{}", BASE64.encode(sign(text.as_bytes())))
}

#[derive(Default)]
struct Published {
    url: String,
    /// `None` while the issuer is down.
    keys: Option<Vec<Value>>,
    fetches: usize,
}

#[derive(Clone, Default)]
struct Issuer(Arc<Mutex<Published>>);

impl Issuer {
    /// With a server that trusts it. `options` are further keys of `auth.jwt`.
    async fn start(options: &str) -> (Self, Rig) {
        Self::start_with(options, OFFICE).await
    }

    /// `agents` is the rest of the config, with an agent named `private`.
    async fn start_with(options: &str, agents: &str) -> (Self, Rig) {
        let issuer = Self::default();
        let (for_discovery, for_keys) = (issuer.0.clone(), issuer.0.clone());
        let discovery = async move || {
            let url = &for_discovery.lock().url;
            Json(json!({ "issuer": url, "jwks_uri": format!("{url}/keys") }))
        };
        let keys = async move || {
            let mut published = for_keys.lock();
            published.fetches += 1;
            published.keys.as_ref().map(|keys| Json(json!({ "keys": keys }))).ok_or(StatusCode::BAD_GATEWAY)
        };
        let routes = Router::new().route("/.well-known/openid-configuration", get(discovery)).route("/keys", get(keys));
        let url = serve(routes).await;
        issuer.0.lock().url.clone_from(&url);
        let jwt = format!("jwt: {{issuer: '{url}', audience: agents, {options}}}");
        (
            issuer,
            Rig::start(Engine::Sqlite, &format!("auth: {{{jwt}, agents: {{private: ['group:staff']}}}}{agents}")).await,
        )
    }

    fn publish(&self, signers: &[&Signer]) {
        let unusable = json!({ "kty": "of-the-future" });
        self.0.lock().keys = Some(signers.iter().map(|signer| signer.jwk()).chain([unusable]).collect());
    }

    /// Good ones, with some changes. Null removes a claim.
    fn claims(&self, changes: Value) -> Value {
        let mut claims = json!({ "iss": self.0.lock().url, "aud": ["x", "agents"], "sub": "ann", "exp": now() + 3600 });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        claims
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn bearing(rig: &Rig, token: &str) -> Api {
    rig.with_header("authorization", &format!("Bearer {token}"))
}

#[tokio::test]
async fn an_mcp_client_is_told_where_to_sign_in() {
    let public = format!("\npublic_url: https://agents.example.com/team/{OFFICE}");
    for (config, public_url) in [(OFFICE, None), (&*public, Some("https://agents.example.com/team"))] {
        let (issuer, rig) = Issuer::start_with("scopes: [agents.use]", config).await;
        let base = public_url.unwrap_or(&rig.url);
        let challenge = async |path| {
            let reply = rig.request(Method::POST, path).send().await.unwrap();
            reply.headers()["www-authenticate"].to_str().unwrap().to_owned()
        };
        let path = "/.well-known/oauth-protected-resource/mcp";
        assert_eq!(challenge("/mcp").await, format!("Bearer resource_metadata=\"{base}{path}\""));
        assert_eq!(challenge("/threads").await, "Bearer");
        let expected = json!({
            "resource": format!("{base}/mcp"), "authorization_servers": [issuer.0.lock().url],
            "scopes_supported": ["agents.use"], "bearer_methods_supported": ["header"],
        });
        assert_eq!(rig.get(path).await.ok(), expected);
    }
}

#[tokio::test]
async fn a_token_must_be_the_issuers_own_for_this_audience_and_in_date() {
    let ((issuer, rig), signer) = (Issuer::start("").await, Signer::rsa("one"));
    let unlisted_algorithm = Signer::edwards("two");
    issuer.publish(&[&signer, &unlisted_algorithm]);
    let good = issuer.claims(json!({}));
    let me = bearing(&rig, &signer.sign(&good)).get("/me").await.ok();
    assert_eq!(me, json!({ "identity": "ann", "roles": ["user"], "auth": true }));

    let changed = |changes| signer.sign(&issuer.claims(changes));
    let public_key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, signer.jwk().to_string().as_bytes());
    for (token, cause) in [
        (changed(json!({ "exp": now() - 3600 })), "expired"),
        (changed(json!({ "exp": null })), "no `exp`"),
        (changed(json!({ "nbf": now() + 3600 })), "not valid yet"),
        (changed(json!({ "iss": "https://other.example" })), "another issuer"),
        (changed(json!({ "iss": null })), "no `iss`"),
        (changed(json!({ "aud": "x" })), "another audience"),
        (changed(json!({ "aud": null })), "no `aud`"),
        (changed(json!({ "sub": null })), "`sub`"),
        (changed(json!({ "sub": "" })), "an identity has"),
        (changed(json!({ "sub": "a\u{0}b" })), "an identity has"),
        (Signer::rsa("one").sign(&good), "signature is wrong"),
        (unlisted_algorithm.sign(&good), "EdDSA"),
        (token("none", "one", &good, |_| Vec::new()), "not a signed JWT"),
        (token("HS256", "one", &good, |text| aws_lc_rs::hmac::sign(&public_key, text).as_ref().to_vec()), "HS256"),
    ] {
        let said = bearing(&rig, &token).get("/me").await.refused(401);
        assert!(said.contains(cause), "{cause}: {said}");
    }
    assert_eq!(issuer.0.lock().fetches, 1);
}

#[tokio::test]
async fn claims_give_the_identity_the_roles_and_the_groups() {
    let options = "algorithms: [RS256, EdDSA], identity_claim: email, roles_claim: realm.roles, \
                   groups_claim: 'https://id.example/teams', roles: {member: user, lead: approver}, default_roles: []";
    let ((issuer, rig), signer) = (Issuer::start(options).await, Signer::edwards("one"));
    issuer.publish(&[&signer]);
    let with = |claims| bearing(&rig, &signer.sign(&issuer.claims(claims)));

    let roles = json!({ "roles": ["lead", "admin", "member"] });
    let ann = with(json!({ "email": "ann@example.com", "realm": roles, "https://id.example/teams": ["staff"] }));
    let me = json!({ "identity": "ann@example.com", "roles": ["user", "approver"], "auth": true });
    assert_eq!(ann.get("/me").await.ok(), me);
    ann.get("/agents/private").await.ok();

    // An identity that reads like a group is not that group.
    with(json!({ "email": "group:staff", "realm": { "roles": "openid member" } }))
        .get("/agents/private")
        .await
        .refused(404);
    with(json!({ "email": "guest@example.com" })).get("/me").await.refused(403);
    with(json!({ "email": "ann@example.com", "email_verified": false, "realm": roles })).get("/me").await.refused(401);
}

#[tokio::test]
async fn keys_rotate_and_outlast_an_outage() {
    let (issuer, rig) = Issuer::start("algorithms: [EdDSA], jwks_refresh: 1").await;
    let signers = ["old", "new", "unknown"].map(Signer::edwards);
    let [old, new, unknown] = signers.each_ref().map(|signer| bearing(&rig, &signer.sign(&issuer.claims(json!({})))));
    let comes_to = async |who: &Api, status| {
        eventually("the keys are fetched", async || (who.get("/me").await.status == status).then_some(())).await;
    };
    assert!(old.get("/me").await.refused(503).contains("issuer's keys"));

    issuer.publish(&[&signers[0]]);
    comes_to(&old, 200).await;
    issuer.publish(&[&signers[0], &signers[1]]);
    comes_to(&new, 200).await;
    old.get("/me").await.ok();
    issuer.publish(&[&signers[1]]);
    comes_to(&old, 401).await;

    issuer.0.lock().keys = None;
    let (before, mut requests) = (issuer.0.lock().fetches, 0);
    while issuer.0.lock().fetches == before || requests < 20 {
        unknown.get("/me").await.refused(401);
        requests += 1;
    }
    assert!(issuer.0.lock().fetches - before < requests / 2, "unknown keys must not each cost a fetch");
    new.get("/me").await.ok();
}

#[tokio::test]
async fn the_audience_can_be_in_another_claim() {
    let ((issuer, rig), signer) = (Issuer::start("audience_claim: client_id").await, Signer::rsa("one"));
    issuer.publish(&[&signer]);
    let me = async |changes| bearing(&rig, &signer.sign(&issuer.claims(changes))).get("/me").await;
    assert_eq!(me(json!({ "aud": null, "client_id": "agents" })).await.ok()["identity"], "ann");
    assert!(me(json!({ "client_id": "other" })).await.refused(401).contains("another audience"));
    assert!(me(json!({})).await.refused(401).contains("no `client_id`"));
}

#[tokio::test]
async fn runs_get_only_the_claims_that_the_config_lists() {
    let agents = "
agents:
  private:
    model: mock:plain
    run_prompt: '{claims.plan}, {claims.org.id}, {claims.phone}, {claims.absent}'
    backend: {type: store, namespace: ['{claims.org.id}'], shared: true, expose: true}";
    let (issuer, rig) = Issuer::start_with("claims: [plan, org.id, absent]", agents).await;
    let signer = Signer::rsa("one");
    issuer.publish(&[&signer]);
    let member = |name: &str, org: &str| {
        let claims = json!({ "sub": name, "groups": ["staff"], "plan": "pro", "org": { "id": org }, "phone": "555" });
        bearing(&rig, &signer.sign(&issuer.claims(claims)))
    };

    let ann = member("ann", "acme");
    let script =
        rig.mock.script([call("write_file", json!({ "file_path": "/plan.txt", "content": "ours" })), say("ok")]);
    ann.ask(&ann.thread().await, "private", &script).await;
    let told = rig.mock.requests(&script)[0]["messages"].to_string();
    assert!(told.contains("pro, acme, unknown, unknown"), "{told}");

    // A thread that has not run finds its files by the caller's claims.
    let files_of = async |who: Api| {
        let listed = who.get(&format!("/threads/{}/files?assistant_id=private", who.thread().await)).await.ok();
        listed.as_array().unwrap().len()
    };
    assert_eq!(files_of(member("bob", "acme")).await, 1);
    assert_eq!(files_of(member("eve", "rival")).await, 0);
}

#[tokio::test]
async fn a_token_must_name_its_tenant_if_the_config_says_where() {
    let ((issuer, rig), signer) = (Issuer::start("tenant_claim: org.id").await, Signer::rsa("one"));
    issuer.publish(&[&signer]);
    let holder = |org| bearing(&rig, &signer.sign(&issuer.claims(json!({ "org": { "id": org } }))));

    assert_eq!(holder(json!("acme")).get("/me").await.ok()["tenant"], "acme");
    assert_eq!(holder(json!(42)).get("/me").await.ok()["tenant"], "42");
    let thread = holder(json!("acme")).thread().await;
    holder(json!("globex")).get(&format!("/threads/{thread}")).await.refused(404);
    for org in [json!(null), json!(""), json!(["acme"]), json!(true), json!("acme\u{1f}")] {
        assert!(holder(org.clone()).get("/me").await.refused(401).contains("tenant"), "{org}");
    }
}
