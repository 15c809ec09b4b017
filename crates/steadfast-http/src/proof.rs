//! What a client's error proves.
//!
//! Only the outermost transport error is believed, and only through wrappers that we know. Deeper in
//! the chain, "connection refused" may belong to another call: one that feeds our request body, or
//! one that a foreign service made after ours had run.

use std::error::Error as StdError;
use std::{io, iter};

use hyper_util::client::legacy::{self, connect::HttpConnector};
use steadfast_core::ErrorKind;
use steadfast_core::protocol::{Advice, Delivery, Health, Verdict};

use crate::facts::{HttpFacts, Reading};

type Cause<'a> = &'a (dyn StdError + 'static);
type TcpConnectError = <HttpConnector as tower::Service<http::Uri>>::Error;

const BROKEN: Reading = (ErrorKind::Transport, Verdict::BROKEN);
const UNREACHABLE: Reading = (ErrorKind::Connect, Verdict::UNREACHABLE);
const UNSENDABLE: Reading = (ErrorKind::Unsendable, Verdict::UNSENDABLE);
const BODY_FAILED: Reading =
    (ErrorKind::RequestBody, Verdict::new(Delivery::Ambiguous, Health::Neutral, Advice::Final));

/// `None` for an error that no known client made.
pub(crate) fn read(error: Cause<'_>, facts: HttpFacts) -> Option<Reading> {
    if let Some(client) = error.downcast_ref::<legacy::Error>() {
        return Some(match client.source() {
            Some(cause) if client.is_connect() => connect(cause),
            Some(cause) => read(cause, facts).unwrap_or(BROKEN),
            // Only a bad URI, method or version is refused with no cause, before any connection.
            None => UNSENDABLE,
        });
    }
    if let Some(hyper) = error.downcast_ref::<hyper::Error>() {
        return Some(connection(hyper, facts));
    }
    if let Some(h2) = error.downcast_ref::<h2::Error>() {
        return Some(stream(h2, facts));
    }
    #[cfg(feature = "tonic")]
    if error.is::<tonic::transport::Error>() {
        let known =
            chain(error).skip(1).find_map(|cause| match cause.downcast_ref::<tonic::ConnectError>() {
                Some(failed) => Some(connect(&*failed.0)),
                None if cause.is::<tonic::TimeoutExpired>() => Some(timed_out()),
                // Only an endpoint with no scheme or host is refused with no cause.
                None if cause.is::<tonic::transport::Error>() && cause.source().is_none() => Some(UNSENDABLE),
                None => read(cause, facts),
            });
        return Some(known.unwrap_or(BROKEN));
    }
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref::<reqwest::Error>() {
        // The request's own URL is already parsed, so this one came in a redirect. reqwest can refuse
        // it without asking the policy that leaves our trace.
        type BadUrl = <reqwest::Url as std::str::FromStr>::Err;
        let bad_location = error.source().is_some_and(|cause| cause.is::<BadUrl>());
        let (kind, mut verdict) = match error.source().and_then(|cause| read(cause, facts)) {
            _ if error.is_redirect() || bad_location => (ErrorKind::Other, BODY_FAILED.1),
            _ if error.is_builder() => UNSENDABLE,
            Some(reading) => reading,
            None if error.is_timeout() => timed_out(),
            None => BROKEN,
        };
        if facts.opaque || bad_location {
            verdict.doubt();
        }
        return Some((kind, verdict));
    }
    None
}

#[cfg(any(feature = "tonic", feature = "reqwest"))]
fn timed_out() -> Reading {
    let mut verdict = Verdict::BROKEN;
    verdict.out_of_time = true;
    (ErrorKind::Timeout, verdict)
}

/// The causes of `error`, itself first. `io::Error::source` would skip the error that it wraps.
pub(crate) fn chain(error: Cause<'_>) -> impl Iterator<Item = Cause<'_>> {
    iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|wrapped| wrapped as Cause<'_>),
        None => (*error).source(),
    })
}

/// Nothing was sent. The only question is whether trying again could help.
fn connect(cause: Cause<'_>) -> Reading {
    let permanent = chain(cause).any(|error| {
        // The TCP connector refuses a URL with no cause.
        error.downcast_ref().is_some_and(is_lasting_tls_fault)
            || error.is::<TcpConnectError>() && error.source().is_none()
    });
    if permanent { UNSENDABLE } else { UNREACHABLE }
}

/// All of rustls's errors come as `InvalidData`. Most mean that the two sides do not suit each other:
/// a certificate, a version, or a port that does not speak TLS.
fn is_lasting_tls_fault(error: &io::Error) -> bool {
    #[cfg(feature = "rustls")]
    if let Some(tls) = error.get_ref().and_then(|cause| cause.downcast_ref()) {
        use rustls::AlertDescription::{BadRecordMac, CloseNotify, InternalError, UserCanceled};
        use rustls::Error::{AlertReceived, DecryptError};
        return !matches!(
            tls,
            DecryptError | AlertReceived(InternalError | BadRecordMac | CloseNotify | UserCanceled)
        );
    }
    error.kind() == io::ErrorKind::InvalidData
}

fn connection(error: &hyper::Error, facts: HttpFacts) -> Reading {
    if error.is_user() {
        // hyper also blames the user when a connection's task ends with a request in hand. Only the
        // text tells that from a body's own error, but an absent body has none to give.
        if facts.bodyless && error.source().is_some() { BROKEN } else { BODY_FAILED }
    } else if error.is_canceled() {
        unless_bodyless(UNREACHABLE, facts)
    } else {
        error.source().and_then(|cause| cause.downcast_ref()).map_or(BROKEN, |h2| stream(h2, facts))
    }
}

fn stream(error: &h2::Error, facts: HttpFacts) -> Reading {
    let mut turned_away = UNREACHABLE;
    turned_away.1.turned_away = true;
    match (error.is_remote(), error.is_reset()) {
        (true, true) if error.reason() == Some(h2::Reason::REFUSED_STREAM) => turned_away,
        // h2 gives a remote GOAWAY only to the streams above its last id.
        (true, false) if error.is_go_away() => unless_bodyless(turned_away, facts),
        // hyper resets the stream itself when the request body fails.
        (false, true) if !error.is_library() => BODY_FAILED,
        _ => BROKEN,
    }
}

/// A request waiting for an HTTP/2 stream slot can leave just before the connection fails, and still
/// get one of these errors. Only its head can have left, which is all of a request with no body.
fn unless_bodyless(proof: Reading, facts: HttpFacts) -> Reading {
    if facts.bodyless { BROKEN } else { proof }
}
