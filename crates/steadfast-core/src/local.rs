//! Thread-local cells on the healthy path.

use std::cell::Cell;
use std::thread::LocalKey;

/// `LocalKey`'s own `get` and `set` are often left as function calls; these become one instruction.
pub(crate) trait Local<T> {
    fn swap(&'static self, value: T) -> T;
    fn load(&'static self) -> T;

    #[inline(always)]
    fn store(&'static self, value: T) {
        self.swap(value);
    }
}

const NO_DESTRUCTOR: &str = "a `Copy` value has no destructor, so its thread-local is always there";

impl<T: Copy> Local<T> for LocalKey<Cell<T>> {
    #[inline(always)]
    fn swap(&'static self, value: T) -> T {
        self.try_with(|cell| cell.replace(value)).expect(NO_DESTRUCTOR)
    }

    #[inline(always)]
    fn load(&'static self) -> T {
        self.try_with(Cell::get).expect(NO_DESTRUCTOR)
    }
}
