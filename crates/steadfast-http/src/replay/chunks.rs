//! The bytes of a recorded body, kept so that their bookkeeping stays small beside them.

use std::mem;

use bytes::Bytes;

/// A frame below this size costs a good part of itself to list, and may keep a larger buffer alive.
const SMALL: usize = 1024;
/// This many frames are shared whatever their size, which spares most bodies any copying.
const FEW: usize = 16;

#[derive(Default)]
pub(super) struct Chunks {
    /// Each with the offset at which it ends.
    shared: Vec<(usize, Bytes)>,
    /// The small frames that followed, joined.
    tail: Vec<u8>,
}

impl Chunks {
    pub(super) fn len(&self) -> usize {
        self.shared.last().map_or(0, |(end, _)| *end) + self.tail.len()
    }

    pub(super) fn push(&mut self, data: &Bytes) {
        if data.len() < SMALL && self.shared.len() >= FEW {
            return self.tail.extend_from_slice(data);
        }
        let start = self.len();
        if !self.tail.is_empty() {
            self.shared.push((start, mem::take(&mut self.tail).into()));
        }
        self.shared.push((start + data.len(), data.clone()));
    }

    /// Some of the bytes from `offset` on, if there are any.
    pub(super) fn read_from(&self, offset: u64) -> Option<Bytes> {
        let offset = usize::try_from(offset).ok().filter(|offset| *offset < self.len())?;
        Some(match self.shared.get(self.shared.partition_point(|(end, _)| *end <= offset)) {
            Some((end, data)) => data.slice(data.len() - (end - offset)..),
            None => Bytes::copy_from_slice(&self.tail[self.tail.len() - (self.len() - offset)..]),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_from_any_offset_gives_the_rest() {
        let (mut chunks, mut whole) = (Chunks::default(), Vec::new());
        for size in [3; FEW + 4].into_iter().chain([SMALL, SMALL, 1, 2, SMALL, 5, 5]) {
            let data: Bytes = (whole.len()..).take(size).map(|at| (at % 251) as u8).collect();
            chunks.push(&data);
            whole.extend_from_slice(&data);
        }
        for start in 0..=whole.len() {
            let mut read = whole[..start].to_vec();
            while let Some(data) = chunks.read_from(read.len() as u64) {
                read.extend_from_slice(&data);
            }
            assert_eq!(read, whole, "from {start}");
        }
    }
}
