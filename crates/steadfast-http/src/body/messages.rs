//! Telling where gRPC messages end, so that a stream may go quiet only between them.

/// A place in a stream of messages, each with a flag byte and a four-byte length before it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Messages {
    /// The length so far while in the prefix; after it, the bytes still to come.
    owed: u32,
    prefix_seen: u8,
    spoke: bool,
}

impl Messages {
    const PREFIX: u8 = 5;

    pub(super) fn advance(&mut self, mut data: &[u8]) {
        while let [byte, rest @ ..] = data {
            if self.prefix_seen < Self::PREFIX {
                // The flag byte is shifted out by the four that follow it.
                (self.owed, self.prefix_seen, data) =
                    (self.owed << 8 | u32::from(*byte), self.prefix_seen + 1, rest);
            } else {
                let taken = data.len().min(self.owed as usize);
                (self.owed, data) = (self.owed - taken as u32, &data[taken..]);
            }
            if self.prefix_seen == Self::PREFIX && self.owed == 0 {
                (self.prefix_seen, self.spoke) = (0, true);
            }
        }
    }

    /// Whether a whole message has come, and no other has begun.
    pub(super) fn is_between(self) -> bool {
        self.spoke && self.prefix_seen == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boundaries_are_found_however_the_bytes_are_split() {
        let stream = [&[1, 0, 0, 1, 2][..], &[7; 258], &[0; 5], &[0, 0, 0, 0, 1, 9]].concat();
        for step in 1..=stream.len() {
            let (mut messages, mut seen) = (Messages::default(), 0);
            assert!(!messages.is_between());
            for chunk in stream.chunks(step) {
                messages.advance(chunk);
                seen += chunk.len();
                assert_eq!(
                    messages.is_between(),
                    [263, 268, 274].contains(&seen),
                    "{seen} in steps of {step}"
                );
            }
        }
    }
}
