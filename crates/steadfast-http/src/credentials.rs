//! The headers that say who a request is from.

use http::HeaderMap;
use steadfast_core::protocol::Tenant;

/// The headers that tell one tenant from another. A signature, which differs for each request, must not.
const IDENTITIES: [&str; 8] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "x-auth-token",
    "private-token",
];

/// The tenant of a request with these headers, whose URL has this `authority`.
pub(crate) fn tenant(authority: &str, headers: &HeaderMap) -> Tenant {
    let userinfo = authority.rsplit_once('@').map(|(userinfo, _)| ("", userinfo.as_bytes()));
    let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    Tenant::of(headers.filter(|(name, _)| IDENTITIES.contains(name)).chain(userinfo))
}

/// Whether a header of this name may hold a credential. APIs make up their own, so it goes by the words
/// that they use. An idempotency key is none, and must reach whichever server runs the request.
pub(crate) fn may_be_secret(name: &str) -> bool {
    const WORDS: [&str; 10] =
        ["auth", "cookie", "credential", "jwt", "key", "passw", "secret", "session", "signature", "token"];
    WORDS.iter().any(|word| name.contains(word)) && !name.contains("idempoten")
}

/// Removes what was meant for another origin: credentials, values marked as sensitive, and `Host`.
/// The idempotency `key` stays, or a retry would run twice there.
#[cfg(feature = "hyper")]
pub(crate) fn strip(headers: &mut HeaderMap, key: Option<crate::marks::KeyHeader>) {
    let private = headers.iter().filter(|(name, value)| value.is_sensitive() || may_be_secret(name.as_str()));
    let mut names: Vec<_> = private.map(|(name, _)| name.clone()).collect();
    names.retain(|name| key.as_ref().is_none_or(|key| key.0 != *name));
    for name in names.iter().chain([&http::header::HOST]) {
        headers.remove(name);
    }
}
