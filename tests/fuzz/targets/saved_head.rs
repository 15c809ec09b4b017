//! A retry has the head of the first attempt, whatever was in it.
#![no_main]

use std::cell::RefCell;
use std::future::ready;

use http::{Request, Response, Uri, Version};
use steadfast::{Error, RetryLayer};
use steadfast_fuzz::{headers, lines, run};
use tower::{Layer, ServiceExt, service_fn};

/// The lines are the URI, the method, and then names and values in turn.
fn request(data: &[u8]) -> Option<Request<String>> {
    let (flags, data) = data.split_first()?;
    let mut lines = lines(data);
    let uri =
        [["", "/", "http://", "https://u:p@a"][usize::from(flags % 4)].as_bytes(), lines.next()?].concat();
    let head = Request::builder().uri(uri).method(lines.next().unwrap_or(b"POST"));
    let mut request = head
        .version([Version::HTTP_11, Version::HTTP_2][usize::from(flags >> 7)])
        .body(String::new())
        .ok()?;
    let pairs = std::iter::from_fn(|| Some((str::from_utf8(lines.next()?).ok()?, lines.next()?)));
    *request.headers_mut() = headers(pairs);
    request.headers_mut().values_mut().for_each(|value| value.set_sensitive(value.len() % 2 == 1));
    Some(request)
}

fn parts(uri: &Uri) -> [Option<&str>; 4] {
    [uri.scheme_str(), uri.authority().map(|authority| authority.as_str()), Some(uri.path()), uri.query()]
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(request) = request(data) else { return };
    let seen = RefCell::new(Vec::new());
    let refusing = service_fn(|request: Request<String>| {
        seen.borrow_mut().push(request.into_parts().0);
        ready(Err::<Response<String>, _>(Error::not_sent("refused")))
    });
    run(RetryLayer::default().layer(refusing).oneshot(request)).unwrap_err();

    let mut seen = seen.into_inner();
    assert_eq!(seen.len(), 4);
    seen.iter_mut().for_each(|head| drop(head.headers.remove("grpc-previous-rpc-attempts")));
    for (first, retry) in seen.iter().zip(&seen[1..]) {
        assert_eq!(
            (&retry.method, retry.version, parts(&retry.uri)),
            (&first.method, first.version, parts(&first.uri))
        );
        assert_eq!(retry.headers, first.headers);
        for name in first.headers.keys() {
            let flags = [first, retry]
                .map(|head| head.headers.get_all(name).iter().map(|value| value.is_sensitive()));
            assert!(flags.map(Vec::from_iter).windows(2).all(|pair| pair[0] == pair[1]));
        }
    }
});
