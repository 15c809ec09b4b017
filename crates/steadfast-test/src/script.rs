//! Which reply each request gets.

use std::{fmt, sync::Arc};

use crate::{Received, Reply};

/// Picks the [`Reply`] for each request.
///
/// A single reply, an array or a `Vec` converts into a [`sequence`](Self::sequence).
///
/// ```
/// use steadfast_test::{Reply, Script};
///
/// let recovers = Script::from([Reply::status(503), Reply::ok()]);
/// let by_path = Script::from_fn(|request| match request.uri.path() {
///     "/echo" => Reply::ok().body(request.body.clone()),
///     _ => Reply::status(404),
/// });
/// ```
#[derive(Clone)]
pub struct Script(pub(crate) Rule);

pub(crate) type Choose = Arc<dyn Fn(&Received) -> Reply + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Rule {
    /// Never empty.
    Sequence(Arc<[Reply]>),
    OnHead(Choose),
    OnRequest(Choose),
}

impl Script {
    /// Gives out the replies in order of arrival, and repeats the last for ever.
    ///
    /// # Panics
    ///
    /// If there are no replies.
    #[track_caller]
    pub fn sequence(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies: Arc<[Reply]> = replies.into_iter().collect();
        assert!(!replies.is_empty(), "a script needs at least one reply");
        Self(Rule::Sequence(replies))
    }

    /// Reads each request to its end, then asks the closure.
    ///
    /// For replies that must not wait for the body, such as [`Reply::grpc_echo`], and for uploads too large
    /// to hold in memory, use [`from_head`](Self::from_head).
    pub fn from_fn(choose: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Self {
        Self(Rule::OnRequest(Arc::new(choose)))
    }

    /// Asks the closure as soon as each request's head arrives. It sees an empty body.
    pub fn from_head(choose: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Self {
        Self(Rule::OnHead(Arc::new(choose)))
    }
}

impl From<Reply> for Script {
    fn from(reply: Reply) -> Self {
        Self::sequence([reply])
    }
}

impl<const N: usize> From<[Reply; N]> for Script {
    fn from(replies: [Reply; N]) -> Self {
        Self::sequence(replies)
    }
}

impl From<Vec<Reply>> for Script {
    fn from(replies: Vec<Reply>) -> Self {
        Self::sequence(replies)
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Rule::Sequence(replies) => f.debug_tuple("Script").field(replies).finish(),
            Rule::OnHead(_) | Rule::OnRequest(_) => f.debug_tuple("Script").finish_non_exhaustive(),
        }
    }
}
