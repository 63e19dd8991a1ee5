//! Headers and URLs from the config, which may hold credentials.

use indexmap::IndexMap;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::{OptionFault, Secret};

/// Configured headers, marked so that no log shows their values.
pub(crate) fn header_map(headers: &IndexMap<String, Secret>) -> Result<HeaderMap, OptionFault> {
    headers.iter().map(|(name, value)| header(name, value.expose())).collect()
}

pub(crate) fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), OptionFault> {
    let fault = |message| OptionFault::new("", message).under(name).under("headers");
    let name = HeaderName::try_from(name).map_err(|_| fault("this is not a valid header name"))?;
    let mut value =
        HeaderValue::try_from(value).map_err(|_| fault("a header holds only printable ASCII, on one line"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

/// Parses an `http` or `https` URL. The error does not repeat it, since it may hold a credential.
pub(crate) fn web_url(text: &str) -> Result<url::Url, String> {
    let url = url::Url::parse(text).map_err(|fault| format!("this is not a URL: {fault}"))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err("the URL must start with http:// or https://".to_owned()),
    }
}

pub(crate) fn names_a_credential(name: &str) -> bool {
    let name = name.to_lowercase();
    ["auth", "key", "token", "secret", "cookie", "passw"].iter().any(|word| name.contains(word))
}

/// The values of the headers whose names suggest a credential.
pub(crate) fn credentials(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = headers.iter().filter(|(name, _)| names_a_credential(name.as_str()));
    // Of `Bearer TOKEN`, it is the token that gets repeated.
    values.filter_map(|(_, value)| value.to_str().ok()?.split_whitespace().last())
}
