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
pub(crate) use traced::{note_redirect, note_wait};

#[cfg(feature = "hyper")]
mod traced {
    use std::cell::Cell;
    use std::future::Future;
    use std::pin::Pin;
    use std::task::{Context, Poll, ready};

    use http::{Extensions, Response, StatusCode};
    use pin_project_lite::pin_project;
    use steadfast_core::kit::{Moment, Span};
    use steadfast_core::protocol::{Facts, Verdict};
    use steadfast_core::{BoxError, Error, Report};

    use super::Trace;
    use crate::facts::HttpFacts;

    thread_local! {
        /// Redirect policies run inside the poll of the future that follows them, so a count that
        /// moved during a poll belongs to that future.
        static REDIRECTS: Cell<u64> = const { Cell::new(0) };
        /// The wait in the report on a redirect, which is dropped with it when it is followed.
        static NOT_BEFORE: Cell<Moment> = const { Cell::new(Moment::PAST) };
    }

    /// For a redirect policy to call when it is asked about a redirect.
    pub(crate) fn note_redirect() {
        REDIRECTS.set(REDIRECTS.get().wrapping_add(1));
    }

    /// For a layer that ends its call with a redirect, when another of its attempts was told to wait.
    pub(crate) fn note_wait(wait: Span) {
        NOT_BEFORE.set(NOT_BEFORE.get().max(Moment::now() + wait));
    }

    /// A response that can carry a [`Trace`].
    pub trait Marked {
        /// Its status and its extensions.
        fn parts(&mut self) -> (StatusCode, &mut Extensions);
    }

    impl<B> Marked for Response<B> {
        fn parts(&mut self) -> (StatusCode, &mut Extensions) {
            (self.status(), self.extensions_mut())
        }
    }

    pin_project! {
        /// A response future that remembers whether a redirect was followed.
        pub struct Traced<F> {
            #[pin]
            future: F,
            facts: HttpFacts,
            redirected: bool,
            not_before: Moment,
        }
    }

    /// Leaves out the inner future, since reqwest's prints its URL.
    impl<F> std::fmt::Debug for Traced<F> {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.debug_struct("Traced").field("redirected", &self.redirected).finish_non_exhaustive()
        }
    }

    impl<F> Traced<F> {
        pub(crate) fn new(future: F, facts: HttpFacts) -> Self {
            Self {
                future,
                facts: HttpFacts { opaque: false, ..facts },
                redirected: false,
                not_before: Moment::PAST,
            }
        }
    }

    impl<F: Future<Output = Result<R, E>>, R: Marked, E: Into<BoxError>> Future for Traced<F> {
        type Output = Result<R, Error>;

        fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
            let this = self.project();
            let (before, beside) = (REDIRECTS.get(), NOT_BEFORE.replace(Moment::PAST));
            let poll = this.future.poll(cx);
            let redirected = *this.redirected || REDIRECTS.get() != before;
            (*this.redirected, *this.not_before) = (redirected, NOT_BEFORE.get().max(*this.not_before));
            NOT_BEFORE.set(beside.max(*this.not_before));

            let result = ready!(poll);
            let owed =
                (*this.not_before != Moment::PAST).then(|| (*this.not_before - Moment::now()).duration());
            let owed = owed.filter(|owed| !owed.is_zero());
            Poll::Ready(match result {
                Ok(mut response) => {
                    let (status, extensions) = response.parts();
                    let failed = status.as_u16() >= 400;
                    if failed {
                        extensions.insert(if redirected { Trace::Redirected } else { Trace::Direct });
                    } else if owed.is_some() {
                        extensions.get_or_insert(Report::of(&Verdict::SUCCESS));
                    }
                    // A retry layer below us has reported on the follow-up alone.
                    if let Some(report) = extensions.get_mut::<Report>() {
                        report.ambiguous |= failed && redirected;
                        report.retry_after = report.retry_after.max(owed);
                    }
                    Ok(response)
                }
                Err(error) if redirected => {
                    let mut error = this.facts.error(error).revised(Verdict::doubt);
                    error.report_mut().retry_after = error.retry_after().max(owed);
                    Err(error)
                }
                Err(error) => Err(this.facts.error(error)),
            })
        }
    }
}
