//! Descriptors belong to the whole process, so each of these tests has one to itself.

use std::sync::{Barrier, mpsc};
use std::{fs, thread};

use super::scenes::{CALLS, Wakers, scenes};
use crate::isolate::{each, in_own_process, paused, single_threaded};
use crate::subject::{Subject, assert_served, soon, subjects};
use crate::support::*;

fn open_descriptors() -> usize {
    // The first runtime opens a pipe for signals, which tokio keeps for good.
    drop(paused());
    fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn none_outlives_the_layer() {
    in_own_process("leftovers::descriptors::none_outlives_the_layer", || {
        each(scenes(), |(scene, subject)| {
            let before = open_descriptors();
            paused().block_on(scene.play(subject, CALLS, &Wakers::default()));
            assert_eq!(open_descriptors(), before);
        });
    });
}

#[test]
fn none_outlives_calls_to_a_real_server() {
    in_own_process("leftovers::descriptors::none_outlives_calls_to_a_real_server", || {
        let cases = subjects().filter(Subject::is_http).flat_map(|subject| WIRES.map(|wire| (subject, wire)));
        each(cases, |(subject, wire)| {
            let before = open_descriptors();
            single_threaded().block_on(async {
                let server = Server::start([soon(), Reply::lost(), Reply::stall()]).await;
                let client = subject.around(&hyper(wire));
                let post = || client.send(request(Method::POST, server.url("/")));
                assert_served(post().await);
                assert!(post().await.unwrap_err().is_ambiguous());
                tokio::select! {
                    answer = post() => panic!("the server stalls, yet the call gave {answer:?}"),
                    () = server.ledger().wait_until(|ledger| ledger.arrived() == 3) => {}
                }
            });
            assert_eq!(open_descriptors(), before);
        });
    });
}

#[test]
fn threads_that_share_a_layer_keep_none_of_their_dropped_runtimes() {
    const THREADS: usize = 20;

    let name = "leftovers::descriptors::threads_that_share_a_layer_keep_none_of_their_dropped_runtimes";
    in_own_process(name, || {
        each(subjects(), |subject| {
            let (client, before) = (subject.around(&mock(soon()).0), open_descriptors());
            let ((sender, answers), counted) = (mpsc::channel(), &Barrier::new(THREADS + 1));
            let (answers, after) = thread::scope(|scope| {
                for _ in 0..THREADS {
                    let (call, sender) = (client.send(get()), sender.clone());
                    scope.spawn(move || {
                        let status = paused().block_on(call).map(|response| response.status());
                        sender.send(status).unwrap();
                        counted.wait();
                    });
                }
                let found = (answers.iter().take(THREADS).collect::<Vec<_>>(), open_descriptors());
                counted.wait();
                found
            });
            assert!(answers.into_iter().all(|status| status.unwrap() == 200));
            assert_eq!(after, before);
        });
    });
}
