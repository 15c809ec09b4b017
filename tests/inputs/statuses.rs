//! Statuses that do not mean "refused".

use crate::support::*;

/// How many attempts the call made, and whether it ended as ambiguous.
async fn outcome(script: impl Into<Script>, request: Text) -> (u32, bool) {
    let report = report(&mock(script).0.under(quick()).send(request).await);
    (report.attempts, report.ambiguous)
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_cut_off_may_have_run() {
    for status in [408, 444, 460, 499] {
        assert_eq!(outcome(Reply::status(status), post()).await, (1, true), "{status}");
        assert_eq!(outcome(Reply::status(status), request(Method::PUT, API)).await, (4, true), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn too_early_or_locked_to_a_keyed_request_reads_as_a_conflict_on_its_key() {
    for status in [409, 423, 425] {
        assert_eq!(outcome(Reply::status(status), keyed(post())).await, (1, true), "{status}");
        let behind_our_own = [Reply::lost(), Reply::status(status), Reply::ok()];
        assert_eq!(outcome(behind_our_own, keyed(post())).await, (3, false), "{status}");
    }
    assert_eq!(outcome(Reply::status(425), post()).await, (4, false));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_a_definite_failure() {
    for status in [409, 412, 423, 424, 428] {
        assert_eq!(outcome(Reply::status(status), post()).await, (1, false), "{status}");
    }
}

fn redirect(status: u16) -> Reply {
    Reply::status(status).header("location", "/elsewhere")
}

#[tokio::test(start_paused = true)]
async fn a_post_whose_redirect_is_not_followed_is_ambiguous() {
    for status in [301, 302, 307, 308] {
        assert_eq!(outcome(redirect(status), post()).await, (1, true), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn see_other_is_a_success() {
    assert_eq!(outcome(redirect(303), post()).await, (1, false));
    assert_eq!(outcome([Reply::lost(), redirect(303)], keyed(post())).await, (2, false));
}

const GRPC_WEB: [&str; 3] =
    ["application/grpc-web", "application/grpc-web+proto", "application/grpc-web-text"];

/// A call to a repeatable method, which gets `code` in the headers of a 200 after the replies in `before`.
async fn grpc_web(content_type: &str, before: &[Reply], code: u8) -> (u32, bool) {
    let reply = Reply::ok().header("content-type", content_type).header("grpc-status", code);
    let script: Vec<_> = before.iter().cloned().chain([reply]).collect();
    let call = request(Method::POST, format!("{API}/shop.Shop/Get"));
    outcome(script, marked(with_header(call, "content-type", content_type), Repeatable(true))).await
}

#[tokio::test(start_paused = true)]
async fn a_grpc_web_status_in_the_headers_reads_as_grpc_does() {
    for content_type in GRPC_WEB {
        assert_eq!(grpc_web(content_type, &[], 14).await, (4, true), "{content_type}");
        assert_eq!(grpc_web(content_type, &[], 5).await, (1, false), "{content_type}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_web_failure_erases_no_earlier_doubt() {
    for content_type in GRPC_WEB {
        assert_eq!(grpc_web(content_type, &[Reply::lost()], 14).await, (4, true), "{content_type}");
        assert_eq!(grpc_web(content_type, &[Reply::lost()], 5).await, (2, true), "{content_type}");
    }
}
