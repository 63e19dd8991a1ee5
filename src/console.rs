//! The web console's files. They are plain modules with no build step, so the source is what ships.
//!
//! A debug build reads them from disk, so a reload shows a change. `api/` makes the requests, `ui/` has controls that
//! know nothing of agents, `app/` has the frame and the session, and most other folders are one page each.
//!
//! In `tests/browser`, `npm run format` and `npm run lint` check the source, and `node picture.js` takes the README's
//! picture. To upgrade a file in `vendor/`, change its version in `package.json` there, copy it from `node_modules`,
//! and update `vendor/manifest.json`.

use std::{borrow::Cow, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use rust_embed::Embed;
use sha2::{Digest, Sha256};

pub(crate) const PAGE: &str = "index.html";

#[derive(Embed)]
#[folder = "src/console"]
struct Files;

pub(crate) struct File {
    pub bytes: Cow<'static, [u8]>,
    pub media_type: String,
    /// Changes whenever the bytes do.
    pub version: String,
}

pub(crate) fn file(path: &str) -> Option<File> {
    let file = Files::get(path)?;
    let version = BASE64_STANDARD.encode(file.metadata.sha256_hash());
    Some(File { media_type: file.metadata.mimetype().to_owned(), version, bytes: file.data })
}

/// The content security policy. The one inline script that it admits is the page's import map.
pub(crate) fn policy() -> &'static str {
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        let page = file(PAGE).map(|page| String::from_utf8_lossy(&page.bytes).into_owned()).unwrap_or_default();
        let import_map = page.split(r#"<script type="importmap">"#).nth(1).and_then(|it| it.split("</script>").next());
        // A browser hashes the text as it parsed it, whichever line endings the checkout has.
        let hash = BASE64_STANDARD.encode(Sha256::digest(import_map.unwrap_or_default().replace("\r\n", "\n")));
        format!(
            "default-src 'self'; script-src 'self' 'sha256-{hash}'; img-src 'self' data:; object-src 'none'; \
             base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
        )
    });
    &POLICY
}
