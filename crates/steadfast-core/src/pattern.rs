//! Path patterns, in which `*` stands for any text and `{name}` for one segment.

use std::cmp::Reverse;
use std::collections::HashSet;

/// A pattern with no leading slash, and with the names taken out of its placeholders.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pattern(Box<str>);

impl Pattern {
    pub(crate) fn new(text: &str) -> Self {
        let (mut rest, mut pattern) = (text.strip_prefix('/').unwrap_or(text), String::new());
        while let Some((before, after)) =
            rest.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?.1)))
        {
            pattern.extend([before, "{}"]);
            rest = after;
        }
        Self((pattern + rest).into())
    }

    pub(crate) fn matches(&self, path: &str) -> bool {
        glob(self.0.as_bytes(), path.strip_prefix('/').unwrap_or(path).as_bytes())
    }

    /// Higher for a pattern that spells more out.
    pub(crate) fn specificity(&self) -> (usize, usize, Reverse<usize>) {
        let (placeholders, stars) = (self.0.matches("{}").count(), self.0.matches('*').count());
        (self.0.len() - 2 * placeholders - stars, placeholders, Reverse(stars))
    }

    /// Whether some path could match both. It walks the two together, a byte of that path at a time.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        // `{` takes the first byte of a segment, and `}` repeats for the rest.
        let repeats = |token: Option<&u8>| matches!(token, Some(b'*' | b'}'));
        let (one, other) = (self.0.as_bytes(), other.0.as_bytes());
        let (mut seen, mut open) = (HashSet::new(), vec![(0, 0)]);
        while let Some((i, j)) = open.pop() {
            let (a, b) = (one.get(i), other.get(j));
            let agree = match (a, b) {
                (None, None) => return true,
                (None, _) | (_, None) => false,
                (Some(b'*'), _) | (_, Some(b'*')) => true,
                (Some(b'{' | b'}'), Some(byte)) | (Some(byte), Some(b'{' | b'}')) => *byte != b'/',
                _ => a == b,
            };
            let together = (i + usize::from(!repeats(a)), j + usize::from(!repeats(b)));
            let steps = [(repeats(a), (i + 1, j)), (repeats(b), (i, j + 1)), (agree, together)];
            open.extend(steps.into_iter().filter(|(can, to)| *can && seen.insert(*to)).map(|(_, to)| to));
        }
        false
    }
}

/// Only the latest `*` is ever revisited, which keeps a hostile path from taking exponential time.
fn glob(mut pattern: &[u8], mut text: &[u8]) -> bool {
    let mut star = None;
    loop {
        let segment = || text.iter().position(|&byte| byte == b'/').unwrap_or(text.len());
        let step = match pattern {
            [] if text.is_empty() => return true,
            [b'*', rest @ ..] => {
                star = Some((rest, text));
                Some((1, 0))
            }
            [b'{', ..] => {
                let close = pattern.iter().position(|&byte| byte == b'}');
                close.map(|close| (close + 1, segment())).filter(|(_, segment)| *segment > 0)
            }
            [first, ..] if text.first() == Some(first) => Some((1, 1)),
            _ => None,
        };
        (pattern, text) = match (step, star) {
            (Some((of_pattern, of_text)), _) => (&pattern[of_pattern..], &text[of_text..]),
            (None, Some((rest, [_, tail @ ..]))) => *star.insert((rest, tail)),
            (None, _) => return false,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every string of up to `most` of the `pieces`.
    fn all(pieces: &[&str], most: usize) -> Vec<String> {
        let shorter = if most == 0 { Vec::new() } else { all(pieces, most - 1) };
        let longer = shorter.iter().flat_map(|rest| pieces.iter().map(move |piece| format!("{piece}{rest}")));
        longer.chain([String::new()]).collect()
    }

    #[test]
    fn patterns_overlap_exactly_when_some_path_matches_both() {
        let paths = all(&["a", "b", "/"], 7);
        let patterns = all(&["a", "b/", "*", "{id}/"], 3).into_iter().map(|text| Pattern::new(&text));
        let matched = |pattern: &Pattern| -> Vec<bool> {
            paths.iter().map(|path| pattern.matches(&format!("/{path}"))).collect()
        };
        let patterns: Vec<_> = patterns.map(|pattern| (matched(&pattern), pattern)).collect();
        for (these, one) in &patterns {
            for (those, other) in &patterns {
                let shared = these.iter().zip(those).any(|(this, that)| *this && *that);
                // A longer pair may need a path that is not in the list.
                if shared || one.0.len() + other.0.len() <= 7 {
                    assert_eq!(one.overlaps(other), shared, "{one:?} and {other:?}");
                }
            }
        }
    }
}
