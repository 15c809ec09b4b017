//! What a client's error proves.
//!
//! Only the outermost transport error is believed, and only through wrappers that we know. Deeper in
//! the chain, "connection refused" may belong to another call: one that feeds our request body, or
//! one that a foreign service made after ours had run.

use std::error::Error as StdError;
use std::{io, iter};

use hyper_util::client::legacy::{self, connect::HttpConnector};
use steadfast_core::ErrorKind;
use steadfast_core::protocol::{Advice, Delivery, Health, Unsent, Verdict};
use tokio::runtime::{Handle, RuntimeFlavor};

type Reading = (ErrorKind, Verdict);
type Cause<'a> = &'a (dyn StdError + 'static);
type TcpConnectError = <HttpConnector as tower::Service<http::Uri>>::Error;

const BROKEN: Reading = (ErrorKind::Transport, Verdict::BROKEN);
const UNREACHABLE: Reading = (ErrorKind::Connect, Verdict::UNREACHABLE);
const UNSENDABLE: Reading = (ErrorKind::Unsendable, Verdict::UNSENDABLE);
const BODY_FAILED: Reading =
    (ErrorKind::RequestBody, Verdict::new(Delivery::Ambiguous, Health::Neutral, Advice::Final));

fn stopped((kind, mut verdict): Reading, unsent: Unsent) -> Reading {
    verdict.unsent = Some(unsent);
    (kind, verdict)
}

/// `None` for an error that no known client made. `bodyless`: the request had no body. `direct`: reqwest
/// is known to have followed no redirect.
pub(crate) fn read(error: Cause<'_>, bodyless: bool, _direct: bool) -> Option<Reading> {
    let read = |cause| read(cause, bodyless, _direct);
    if let Some(client) = error.downcast_ref::<legacy::Error>() {
        return Some(match client.source() {
            Some(cause) if client.is_connect() => stopped(connect(cause), Unsent::NoConnection),
            Some(cause) => read(cause).unwrap_or(BROKEN),
            // Only a bad URI, method or version is refused with no cause, before any connection.
            None => stopped(UNSENDABLE, Unsent::NoConnection),
        });
    }
    if let Some(hyper) = error.downcast_ref::<hyper::Error>() {
        return Some(connection(hyper, bodyless));
    }
    if let Some(h2) = error.downcast_ref::<h2::Error>() {
        return Some(stream(h2, bodyless));
    }
    #[cfg(feature = "tonic")]
    if error.is::<tonic::transport::Error>() {
        let known =
            chain(error).skip(1).find_map(|cause| match cause.downcast_ref::<tonic::ConnectError>() {
                Some(failed) => Some(stopped(connect(&*failed.0), Unsent::NoConnectionInWorker)),
                None if cause.is::<tonic::TimeoutExpired>() => Some(timed_out()),
                // Only an endpoint with no scheme or host is refused with no cause.
                None if cause.is::<tonic::transport::Error>() && cause.source().is_none() => Some(UNSENDABLE),
                None => read(cause),
            });
        return Some(known.unwrap_or(BROKEN));
    }
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref::<reqwest::Error>() {
        // The request's own URL is already parsed, so this one came in a redirect. reqwest can refuse
        // it without asking the policy that counts redirects for us.
        type BadUrl = <reqwest::Url as std::str::FromStr>::Err;
        let bad_location = error.source().is_some_and(|cause| cause.is::<BadUrl>());
        let (kind, mut verdict) = match error.source().and_then(read) {
            _ if error.is_redirect() || bad_location => (ErrorKind::Other, BODY_FAILED.1),
            _ if error.is_builder() => UNSENDABLE,
            Some(reading) => reading,
            None if error.is_timeout() => timed_out(),
            None => BROKEN,
        };
        if !_direct || bad_location {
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
fn chain(error: Cause<'_>) -> impl Iterator<Item = Cause<'_>> {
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

fn connection(error: &hyper::Error, bodyless: bool) -> Reading {
    if error.is_user() {
        // hyper also blames the user when a connection's task ends with a request in hand. Only the
        // text tells that from a body's own error, but an absent body has none to give.
        if bodyless && error.source().is_some() { BROKEN } else { BODY_FAILED }
    } else if error.is_canceled() {
        // Only the text tells a request that never joined the connection's queue from one that was waiting
        // for an HTTP/2 stream, whose head h2 may have sent.
        let was_never_queued =
            error.source().is_some_and(|why| why.to_string() == "connection was not ready");
        if was_never_queued { stopped(UNREACHABLE, Unsent::NoConnection) } else { BROKEN }
    } else {
        error.source().and_then(|cause| cause.downcast_ref()).map_or(BROKEN, |h2| stream(h2, bodyless))
    }
}

fn stream(error: &h2::Error, bodyless: bool) -> Reading {
    match (error.is_remote(), error.is_reset()) {
        (true, true) if error.reason() == Some(h2::Reason::REFUSED_STREAM) => {
            stopped(UNREACHABLE, Unsent::TurnedAway)
        }
        (true, false) if error.is_go_away() => go_away(bodyless),
        // hyper resets the stream itself when the request body fails.
        (false, true) if !error.is_library() => BODY_FAILED,
        _ => BROKEN,
    }
}

/// h2 gives a GOAWAY to the streams above its last id, which did not run. But hyper also gives it to any
/// request whose head it has just queued, if another thread reads the GOAWAY before hyper starts on the
/// body, and that head is still sent. So it is proof once the body is begun. A body in memory does not
/// show when that is, and counts as begun only where there is no other thread.
fn go_away(bodyless: bool) -> Reading {
    let one_thread =
        Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::CurrentThread);
    if one_thread && !bodyless {
        stopped(UNREACHABLE, Unsent::TurnedAway)
    } else {
        stopped(BROKEN, Unsent::Draining)
    }
}

/// reqwest prints the whole URL, query included, in its errors.
#[cfg(feature = "reqwest")]
pub(crate) fn without_url(error: steadfast_core::BoxError) -> steadfast_core::BoxError {
    error.downcast::<reqwest::Error>().map_or_else(|other| other, |error| Box::new(error.without_url()))
}

/// Our error, inside the one that reqwest gives for a response body.
#[cfg(feature = "reqwest")]
pub fn steadfast_cause(error: &reqwest::Error) -> Option<&steadfast_core::Error> {
    // Under any other kind, it would be the error of the download that fed the request's body.
    let first = error.source().filter(|_| error.is_decode() || error.is_body());
    iter::successors(first, |cause| (*cause).source()).find_map(|cause| cause.downcast_ref())
}
