//! Ending a thread or a program. A panic in a thread-local's destructor aborts the process, so these run
//! in one of their own.

use std::cell::RefCell;

use crate::isolate::{each, in_own_process, paused};
use crate::subject::{Subject, assert_served, soon, subjects, throttled};
use crate::support::*;

const RECOVERED: usize = 4;

/// Has every host answer 429 with a hint, and then a few of them succeed.
fn throttled_by_many_hosts(subject: Subject, hosts: usize) -> Client {
    let (inner, ledger) =
        mock(Script::from_head(move |request| if request.index < hosts { throttled(600) } else { soon() }));
    let client = subject.around(&inner);
    let call = |host| client.send(request(Method::GET, format!("http://host-{host}.test/")));
    paused().block_on(async {
        for host in 0..hosts {
            assert_eq!(call(host).await.unwrap().status(), 429);
        }
        sleep(secs(700)).await;
        for host in 0..RECOVERED {
            assert_served(call(host).await);
        }
    });
    assert_eq!(ledger.arrived(), hosts + RECOVERED);
    client
}

/// A table of hosts is hardest to drop if it lost entries part-way through growing. The size at which it
/// grows depends on its random hashes, so this tries several, a little short of 256 places and of 512.
fn runs() -> impl Iterator<Item = (Subject, usize)> {
    let subjects = subjects().filter(Subject::is_http).filter(Subject::has_retry);
    let sizes = || [250].into_iter().chain((485..=505).step_by(5));
    subjects.flat_map(move |subject| sizes().map(move |hosts| (subject, hosts)))
}

#[test]
fn a_program_exits_cleanly_after_many_hosts_paused_it() {
    in_own_process("exit::a_program_exits_cleanly_after_many_hosts_paused_it", || {
        each(runs(), |(subject, hosts)| drop(throttled_by_many_hosts(subject, hosts)));
    });
}

#[test]
fn a_client_can_be_kept_in_a_thread_local() {
    thread_local!(static CLIENT: RefCell<Option<Client>> = const { RefCell::new(None) });

    in_own_process("exit::a_client_can_be_kept_in_a_thread_local", || {
        each(runs(), |(subject, hosts)| {
            // Used first, so destroyed last: after any thread-local that the calls bring into being.
            CLIENT.set(None);
            CLIENT.set(Some(throttled_by_many_hosts(subject, hosts)));
        });
    });
}
