//! A better compiler error for a client's layer on a server whose services may not fail.

use std::convert::Infallible;

use super::Error;

/// Nothing implements this. It only carries the message.
#[diagnostic::on_unimplemented(
    message = "this steadfast layer can fail, and a service here may not",
    label = "fails with `steadfast::Error`",
    note = "on an axum `Router`, use `steadfast::ServerLayer`, which answers instead of failing"
)]
pub trait CannotFail {
    fn absurd(self) -> Infallible;
}

// The bound never holds. Without the lifetime, rustc would say so here and not where it is needed.
#[doc(hidden)]
impl From<Error> for Infallible
where
    for<'a> &'a Error: CannotFail,
{
    fn from(error: Error) -> Self {
        error.absurd()
    }
}
