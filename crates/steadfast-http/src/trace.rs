//! Knowing whether a redirect was followed below us, since that voids any proof of "not sent".

/// Left on a failed response by a service of ours that follows redirects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "hyper"), allow(dead_code))]
pub(crate) enum Trace {
    Direct,
    Redirected,
}

#[cfg(feature = "reqwest")]
pub(crate) use traced::Marked;
#[cfg(feature = "hyper")]
pub use traced::Traced;
#[cfg(feature = "hyper")]
pub(crate) use traced::note_redirect;

#[cfg(feature = "hyper")]
mod traced {
    use std::cell::Cell;
    use std::future::Future;
    use std::pin::Pin;
    use std::task::{Context, Poll, ready};

    use http::{Extensions, Response};
    use pin_project_lite::pin_project;
    use steadfast_core::protocol::{Facts, Verdict};
    use steadfast_core::{BoxError, Error, Report};

    use super::Trace;
    use crate::facts::HttpFacts;

    thread_local! {
        /// Redirect policies run inside the poll of the future that follows them, so a count that
        /// moved during a poll belongs to that future.
        static REDIRECTS: Cell<u64> = const { Cell::new(0) };
    }

    /// For a redirect policy to call when it is asked about a redirect.
    pub(crate) fn note_redirect() {
        REDIRECTS.set(REDIRECTS.get().wrapping_add(1));
    }

    /// A response that can carry a [`Trace`].
    pub trait Marked {
        /// Its extensions, if it is a failure.
        fn if_failed(&mut self) -> Option<&mut Extensions>;
    }

    impl<B> Marked for Response<B> {
        fn if_failed(&mut self) -> Option<&mut Extensions> {
            (self.status().as_u16() >= 400).then(|| self.extensions_mut())
        }
    }

    pin_project! {
        /// A response future that remembers whether a redirect was followed.
        #[derive(Debug)]
        pub struct Traced<F> {
            #[pin]
            future: F,
            facts: HttpFacts,
            redirected: bool,
        }
    }

    impl<F> Traced<F> {
        pub(crate) fn new(future: F, facts: HttpFacts) -> Self {
            Self { future, facts: HttpFacts { opaque: false, ..facts }, redirected: false }
        }
    }

    impl<F: Future<Output = Result<R, E>>, R: Marked, E: Into<BoxError>> Future for Traced<F> {
        type Output = Result<R, Error>;

        fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
            let this = self.project();
            let before = REDIRECTS.get();
            let poll = this.future.poll(cx);
            *this.redirected |= REDIRECTS.get() != before;
            Poll::Ready(match ready!(poll) {
                Ok(mut response) => {
                    if let Some(extensions) = response.if_failed() {
                        extensions.insert(if *this.redirected { Trace::Redirected } else { Trace::Direct });
                        // A retry layer below us has reported on the follow-up alone.
                        if let Some(report) = extensions.get_mut::<Report>() {
                            report.ambiguous |= *this.redirected;
                        }
                    }
                    Ok(response)
                }
                Err(error) if *this.redirected => Err(this.facts.error(error).revised(Verdict::doubt)),
                Err(error) => Err(this.facts.error(error)),
            })
        }
    }
}
