//! A request head, written into reused buffers.
//!
//! Cloning a head costs two allocations and an atomic pair for the URI and for each header, and nearly
//! every copy is thrown away unused. Copying its bytes is cheaper and allocates nothing. It is parsed back only
//! for a retry.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};

use http::uri::Parts as UriParts;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, Version};

/// A thread keeps this many spare heads, none larger than [`MAX_SPARE_BYTES`].
const MAX_SPARE: usize = 128;
const MAX_SPARE_BYTES: usize = 8 * 1024;

thread_local! {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARE: RefCell<Vec<Box<Buffers>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
struct Buffers {
    method: Method,
    version: Version,
    extensions: Extensions,
    /// The URI's scheme, authority, and path with query, end to end.
    uri: String,
    scheme_end: usize,
    authority_end: usize,
    /// Every header's value, end to end.
    text: Vec<u8>,
    fields: Vec<Field>,
}

struct Field {
    name: HeaderName,
    end: usize,
    sensitive: bool,
}

/// See the [module page](self).
pub struct FlatHead(ManuallyDrop<Option<Box<Buffers>>>);

impl FlatHead {
    #[inline]
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        Self::from_parts(
            request.method(),
            request.version(),
            request.uri(),
            request.headers(),
            request.extensions(),
        )
    }

    fn from_parts(
        method: &Method,
        version: Version,
        uri: &Uri,
        headers: &HeaderMap,
        extensions: &Extensions,
    ) -> Self {
        let mut flat = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        if flat.method != *method {
            flat.method = method.clone();
        }
        flat.version = version;
        if !extensions.is_empty() {
            flat.extensions = extensions.clone();
        }
        flat.uri.push_str(uri.scheme_str().unwrap_or(""));
        flat.scheme_end = flat.uri.len();
        flat.uri.push_str(uri.authority().map_or("", |authority| authority.as_str()));
        flat.authority_end = flat.uri.len();
        if let Some(rest) = uri.path_and_query() {
            flat.uri.push_str(rest.as_str());
        }
        for (name, value) in headers {
            flat.text.extend_from_slice(value.as_bytes());
            flat.fields.push(Field {
                name: name.clone(),
                end: flat.text.len(),
                sensitive: value.is_sensitive(),
            });
        }
        Self(ManuallyDrop::new(Some(flat)))
    }

    #[inline]
    fn buffers(&self) -> &Buffers {
        self.0.as_ref().expect("only `drop` empties a head")
    }

    pub(crate) fn method(&self) -> &Method {
        &self.buffers().method
    }

    pub(crate) fn extensions(&self) -> &Extensions {
        &self.buffers().extensions
    }

    /// The scheme, the authority, and the path with its query. Each may be empty.
    pub(crate) fn uri_parts(&self) -> (&str, &str, &str) {
        let flat = self.buffers();
        let (start, rest) = flat.uri.split_at(flat.authority_end);
        let (scheme, authority) = start.split_at(flat.scheme_end);
        (scheme, authority, rest)
    }

    pub(crate) fn uri(&self) -> Option<Uri> {
        fn parse<T: std::str::FromStr>(text: &str) -> Option<Option<T>> {
            if text.is_empty() { Some(None) } else { text.parse().ok().map(Some) }
        }
        let (scheme, authority, rest) = self.uri_parts();
        let mut parts = UriParts::default();
        (parts.scheme, parts.authority) = (parse(scheme)?, parse(authority)?);
        // A query with no path before it goes out after a slash.
        parts.path_and_query = if rest.starts_with('?') { parse(&format!("/{rest}"))? } else { parse(rest)? };
        Uri::from_parts(parts).ok()
    }

    /// Each header's name and value, and whether it is sensitive.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&HeaderName, &[u8], bool)> {
        let (flat, mut start) = (self.buffers(), 0);
        flat.fields.iter().map(move |field| {
            (&field.name, &flat.text[mem::replace(&mut start, field.end)..field.end], field.sensitive)
        })
    }

    /// The request again, around `body`.
    pub(crate) fn rebuild<B>(&self, body: B) -> Option<Request<B>> {
        let (flat, mut request) = (self.buffers(), Request::new(body));
        (*request.method_mut(), *request.version_mut()) = (flat.method.clone(), flat.version);
        (*request.uri_mut(), *request.extensions_mut()) = (self.uri()?, flat.extensions.clone());
        request.headers_mut().try_reserve(flat.fields.len()).ok();
        for (name, value, sensitive) in self.headers() {
            let mut value = HeaderValue::from_bytes(value).ok()?;
            value.set_sensitive(sensitive);
            request.headers_mut().try_append(name, value).ok()?;
        }
        Some(request)
    }
}

impl Drop for FlatHead {
    fn drop(&mut self) {
        let Some(mut flat) = self.0.take() else { return };
        if flat.uri.capacity() + flat.text.capacity() + flat.fields.capacity() * size_of::<Field>()
            > MAX_SPARE_BYTES
        {
            return;
        }
        flat.uri.clear();
        flat.text.clear();
        flat.fields.clear();
        if !flat.extensions.is_empty() {
            flat.extensions = Extensions::new();
        }
        let _thread_is_ending = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MAX_SPARE {
                spare.push(flat);
            }
        });
    }
}

impl std::fmt::Debug for FlatHead {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FlatHead").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_comes_back_as_it_was() {
        let mut secret = HeaderValue::from_bytes(b"caf\xe9 \t").unwrap();
        secret.set_sensitive(true);
        let uris = [
            "https://u:p@A.example:8443/a%20b?q=[1]&r={é}",
            "http://a",
            "http://a?q",
            "/only/path?",
            "*",
            "a:443",
            "x+y://[::1]/",
        ];
        for (uri, method) in
            uris.into_iter().zip(["GET", "A-VERY-LONG-EXTENSION-METHOD", "POST"].into_iter().cycle())
        {
            let builder = Request::builder().method(method).uri(uri).version(Version::HTTP_2).extension(7_u8);
            let request = builder
                .header("b", "1")
                .header("a", &secret)
                .header("b", "")
                .header("b", "3")
                .body(())
                .unwrap();
            let back = FlatHead::of(&request).rebuild(()).unwrap();
            assert_eq!(
                (back.method(), back.uri(), back.version()),
                (request.method(), request.uri(), request.version())
            );
            assert_eq!(back.uri().to_string(), request.uri().to_string());
            assert!(back.headers().iter().eq(request.headers()) && back.headers()["a"].is_sensitive());
            assert_eq!(back.extensions().get(), Some(&7_u8));
        }
    }

    #[test]
    fn a_reused_buffer_carries_nothing_over() {
        drop(FlatHead::of(
            &Request::post("https://a/b").header("authorization", "x").extension(7_u8).body(()).unwrap(),
        ));
        let back = FlatHead::of(&Request::new(())).rebuild(()).unwrap();
        assert_eq!((back.method(), back.uri()), (&Method::GET, &Uri::default()));
        assert!(back.headers().is_empty() && back.extensions().is_empty());
    }
}
