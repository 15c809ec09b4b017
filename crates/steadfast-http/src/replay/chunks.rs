//! The bytes of a recorded body, kept so that they take little more room than their length.
//!
//! A small frame is often a slice of a large buffer, which it keeps alive, and nothing tells how large. So
//! small frames are copied, unless one is the whole body. Large ones are shared.

use std::mem;

use bytes::Bytes;

/// Frames below this size are copied, into blocks of this size.
const BLOCK: usize = 32 * 1024;

#[derive(Default)]
pub(super) struct Chunks {
    /// The first frame, until there is a second.
    only: Bytes,
    /// Large frames and full blocks, each with the offset at which it ends.
    shared: Vec<(usize, Bytes)>,
    /// The block that is being filled.
    tail: Vec<u8>,
}

impl Chunks {
    pub(super) fn len(&self) -> usize {
        self.only.len() + self.shared_len() + self.tail.len()
    }

    fn shared_len(&self) -> usize {
        self.shared.last().map_or(0, |(end, _)| *end)
    }

    /// No room is made for more than `limit` bytes in all.
    pub(super) fn push(&mut self, data: &Bytes, limit: usize) {
        if !self.only.is_empty() {
            let first = mem::take(&mut self.only);
            self.append(&first, limit);
        } else if self.len() == 0 {
            self.only = data.clone();
            return;
        }
        self.append(data, limit);
    }

    fn append(&mut self, data: &Bytes, limit: usize) {
        if data.len() >= BLOCK {
            self.close_tail();
            return self.share(data.clone());
        }
        let (fits, rest) = data.split_at(data.len().min(BLOCK - self.tail.len()));
        self.copy(fits, limit);
        if !rest.is_empty() {
            self.close_tail();
            self.copy(rest, limit);
        }
    }

    fn copy(&mut self, data: &[u8], limit: usize) {
        let needed = self.tail.len() + data.len();
        if needed > self.tail.capacity() {
            // Most bodies are short, so the first block starts small.
            let wanted = if self.shared.is_empty() { (needed * 4).min(BLOCK) } else { BLOCK };
            let room = wanted.min(limit.saturating_sub(self.shared_len())).max(needed);
            self.tail.reserve_exact(room - self.tail.len());
        }
        self.tail.extend_from_slice(data);
    }

    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            let block = mem::take(&mut self.tail).into_boxed_slice();
            self.share(block.into());
        }
    }

    fn share(&mut self, data: Bytes) {
        self.shared.push((self.shared_len() + data.len(), data));
    }

    /// Some of the bytes from `offset` on, if there are any.
    pub(super) fn read_from(&self, offset: u64) -> Option<Bytes> {
        let offset = usize::try_from(offset).ok().filter(|offset| *offset < self.len())?;
        Some(match self.shared.get(self.shared.partition_point(|(end, _)| *end <= offset)) {
            Some((end, data)) => data.slice(data.len() - (end - offset)..),
            None if self.tail.is_empty() => self.only.slice(offset..),
            None => Bytes::copy_from_slice(&self.tail[offset - self.shared_len()..]),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_from_any_offset_gives_the_rest() {
        for first in [7, BLOCK] {
            let (mut chunks, mut whole) = (Chunks::default(), Vec::new());
            for size in [first, 3, 1, BLOCK - 1, 2, BLOCK, BLOCK + 1, BLOCK - 5, 5, 1, 9] {
                let data: Bytes = (whole.len()..).take(size).map(|at| (at % 251) as u8).collect();
                chunks.push(&data, usize::MAX);
                whole.extend_from_slice(&data);
                let (len, ends) = (whole.len(), chunks.shared.iter().map(|(end, _)| *end));
                for start in ends.chain([1, len]).flat_map(|end| [end - 1, end, len.min(end + 1)]) {
                    let mut read = whole[..start].to_vec();
                    while let Some(data) = chunks.read_from(read.len() as u64) {
                        read.extend_from_slice(&data);
                    }
                    assert!(read == whole, "from {start} of {len}");
                }
            }
        }
    }

    #[test]
    fn small_frames_keep_no_buffer_alive_and_take_no_room_past_the_limit() {
        let (mut chunks, buffer) = (Chunks::default(), Bytes::from(vec![0; 65_536]));
        chunks.push(&buffer.slice(..4000), 40_000);
        assert!(!buffer.is_unique(), "a body's one frame is shared");
        for _ in 1..10 {
            chunks.push(&buffer.slice(..4000), 40_000);
            assert!(buffer.is_unique() && chunks.shared_len() + chunks.tail.capacity() <= 40_000);
        }
    }
}
