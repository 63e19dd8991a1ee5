//! Sealing with the server's secret key: what is sealed can be neither read nor forged without it.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    error::Unspecified,
    hkdf::{HKDF_SHA256, Salt},
    rand,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Serialize, de::DeserializeOwned};

const MIN_KEY_CHARS: usize = 32;

/// The first key seals, and any of them opens, so that a key can be replaced.
pub(crate) struct Keyring(Vec<LessSafeKey>);

impl Keyring {
    /// From secrets with commas between them.
    pub fn parse(secrets: &str) -> Result<Self, String> {
        let keys = secrets.split(',').map(str::trim).map(|secret| match derive(secret.as_bytes()) {
            Ok(key) if secret.len() >= MIN_KEY_CHARS => Ok(key),
            _ => Err(format!("each key needs at least {MIN_KEY_CHARS} characters; `openssl rand -hex 32` makes one")),
        });
        keys.collect::<Result<_, _>>().map(Self)
    }

    /// With a key that ends with the process.
    pub fn random() -> Option<Self> {
        let mut secret = [0; MIN_KEY_CHARS];
        rand::fill(&mut secret).and_then(|()| derive(&secret)).ok().map(|key| Self(vec![key]))
    }

    /// Text that is fit for a URL, and that opens only for the same `purpose`.
    pub fn seal(&self, purpose: &str, value: &impl Serialize) -> Option<String> {
        let (mut nonce, mut text) = ([0; NONCE_LEN], serde_json::to_vec(value).ok()?);
        rand::fill(&mut nonce).ok()?;
        self.0
            .first()?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), &mut text)
            .ok()?;
        Some(BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &text].concat()))
    }

    pub fn open<T: DeserializeOwned>(&self, purpose: &str, sealed: &str) -> Option<T> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?;
        let (nonce, text) = bytes.split_first_chunk()?;
        self.0.iter().find_map(|key| {
            let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), text.to_vec());
            serde_json::from_slice(key.open_in_place(nonce, Aad::from(purpose), &mut text).ok()?).ok()
        })
    }
}

fn derive(secret: &[u8]) -> Result<LessSafeKey, Unspecified> {
    let material = Salt::new(HKDF_SHA256, b"harnessd").extract(secret);
    Ok(LessSafeKey::new(UnboundKey::from(material.expand(&[b"sealing v1"], &AES_256_GCM)?)))
}
