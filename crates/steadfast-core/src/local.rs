//! Thread-locals on the healthy path.

use std::thread::LocalKey;

/// `LocalKey`'s own `with`, `get` and `set` are often left as function calls; this is not.
pub(crate) trait Local<T> {
    /// Only for a value with no destructor, which is there for as long as its thread is.
    fn reach<R>(&'static self, read: impl FnOnce(&T) -> R) -> R;
}

impl<T> Local<T> for LocalKey<T> {
    #[inline(always)]
    fn reach<R>(&'static self, read: impl FnOnce(&T) -> R) -> R {
        self.try_with(read).expect("a thread-local with no destructor is always there")
    }
}
