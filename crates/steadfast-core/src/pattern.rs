//! Path patterns, in which `*` stands for any text and `{name}` for one segment.
//!
//! People also write them as their router does (`:id`, `<id>`, `{*rest}`), and then the meaning may be in
//! doubt. [`Pattern::narrow`] settles each doubt by matching less, and [`Pattern::wide`] by matching more.

use std::cmp::Reverse;

use percent_encoding::percent_decode_str;

/// One step of a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Token {
    Byte(u8),
    /// One or more digits.
    Digits,
    /// One or more bytes other than a slash.
    Segment,
    /// Any number of any bytes.
    Any,
}

impl Token {
    #[inline]
    pub(crate) fn accepts(self, byte: u8) -> bool {
        match self {
            Self::Byte(own) => own == byte,
            Self::Digits => byte.is_ascii_digit(),
            Self::Segment => byte != b'/',
            Self::Any => true,
        }
    }

    /// Whether it can take more than one byte.
    pub(crate) fn repeats(self) -> bool {
        !matches!(self, Self::Byte(_))
    }
}

/// A parsed pattern.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    pub(crate) tokens: Vec<Token>,
    /// It is compared with a path's [`normalized`] bytes, in place of its [`verbatim`] ones.
    pub(crate) is_normalized: bool,
}

impl Pattern {
    /// The usual reading, which is a config's: a constraint in braces is ignored, and `<id>` is text.
    pub(crate) fn new(text: &str) -> Self {
        let mut tokens = Vec::new();
        for (written, piece) in pieces(text) {
            match piece {
                _ if written.starts_with('<') => tokens.extend(written.bytes().map(Token::Byte)),
                Piece::Text => tokens.extend(written.bytes().map(Token::Byte)),
                Piece::Star => tokens.push(Token::Any),
                Piece::Rest => tokens.extend([Token::Segment, Token::Any]),
                Piece::Name | Piece::Number | Piece::Unknown => tokens.push(Token::Segment),
            }
        }
        Self { tokens, is_normalized: false }
    }

    /// Matches only paths that `text` surely means. `None` if it has a constraint that we can't check.
    pub(crate) fn narrow(text: &str) -> Option<Self> {
        let mut tokens = Vec::new();
        for (written, piece) in pieces(text) {
            match piece {
                Piece::Text => tokens.extend(written.bytes().map(Token::Byte)),
                Piece::Star => tokens.push(Token::Any),
                Piece::Rest => tokens.extend([Token::Segment, Token::Any]),
                Piece::Name => tokens.push(Token::Segment),
                Piece::Number => tokens.push(Token::Digits),
                Piece::Unknown => return None,
            }
        }
        Some(Self { tokens, is_normalized: false })
    }

    /// Matches every path that `text` may mean, however the path is spelled.
    pub(crate) fn wide(text: &str) -> Self {
        let mut tokens = Vec::new();
        let mut segments = split_outside_braces(text, |c| c == '/').filter(|s| is_significant(s)).peekable();
        while let Some(segment) = segments.next() {
            let pieces: Vec<_> = pieces(segment).collect();
            let is_foreign =
                |(written, piece): &(&str, Piece)| *piece == Piece::Text && is_foreign_syntax(written);
            if segment.starts_with(".*") || pieces.iter().any(is_foreign) {
                // We can't tell where such syntax ends, so it takes all the rest.
                tokens.push(Token::Any);
                break;
            }
            // Some routers name the rest of the path `*rest`.
            let is_named_rest = segment.strip_prefix('*').is_some_and(|name| {
                name.starts_with(|c: char| c.is_lowercase() || c == '_') && name.chars().all(is_in_name)
            });
            if is_named_rest || segment == "**" || segments.peek().is_none() && segment == "*" {
                tokens.push(Token::Any);
                continue;
            }
            for (written, piece) in &pieces {
                match piece {
                    Piece::Text => tokens.extend(decoded(written).map(Token::Byte)),
                    Piece::Name | Piece::Number => tokens.push(Token::Segment),
                    Piece::Star | Piece::Rest | Piece::Unknown => tokens.push(Token::Any),
                }
            }
            // A placeholder that may be empty takes its slash with it.
            if !matches!(pieces.last(), Some((_, Piece::Rest | Piece::Unknown))) {
                tokens.push(Token::Byte(b'/'));
            }
        }
        Self { tokens, is_normalized: true }
    }

    /// Takes time in proportion to the pattern's length times the path's, whatever they hold.
    pub(crate) fn matches(&self, path: &str) -> bool {
        // `matched[n]`: the first `n` tokens match the bytes so far.
        let mut matched = vec![true];
        for (n, token) in self.tokens.iter().enumerate() {
            matched.push(matched[n] && *token == Token::Any);
        }
        let step = |byte| {
            let mut before = std::mem::replace(&mut matched[0], false);
            for (n, token) in self.tokens.iter().enumerate() {
                let takes_it = token.accepts(byte) && (before || token.repeats() && matched[n + 1]);
                before = matched[n + 1];
                matched[n + 1] = takes_it || *token == Token::Any && matched[n];
            }
        };
        if self.is_normalized {
            normalized(path).for_each(step)
        } else {
            verbatim(path).for_each(step)
        }
        matched[self.tokens.len()]
    }

    /// Higher for a pattern that spells more out.
    pub(crate) fn specificity(&self) -> (usize, usize, Reverse<usize>) {
        let literal = self.tokens.iter().filter(|token| !token.repeats()).count();
        let stars = self.tokens.iter().filter(|token| **token == Token::Any).count();
        (literal, self.tokens.len() - literal - stars, Reverse(stars))
    }
}

/// A path as it is, less its leading slash.
pub(crate) fn verbatim(path: &str) -> impl Iterator<Item = u8> {
    path.strip_prefix('/').unwrap_or(path).bytes()
}

/// A path without the differences that some servers ignore: case, percent-encoding and spare slashes.
/// Each segment is followed by one slash.
pub(crate) fn normalized(path: &str) -> impl Iterator<Item = u8> {
    path.split('/')
        .filter(|segment| is_significant(segment))
        .flat_map(|segment| decoded(segment).chain(*b"/"))
}

/// If `path` has a `..` segment: the path that it comes to on a server which resolves those.
pub(crate) fn resolved(path: &str) -> Option<String> {
    let is_up = |segment: &str| segment.starts_with(['.', '%']) && decoded(segment).eq(*b"..");
    if !path.split('/').any(is_up) {
        return None;
    }
    let mut kept = Vec::new();
    for segment in path.split('/').filter(|segment| is_significant(segment)) {
        if is_up(segment) { _ = kept.pop() } else { kept.push(segment) }
    }
    Some(kept.join("/"))
}

fn is_significant(segment: &str) -> bool {
    !matches!(segment, "" | ".")
}

fn decoded(text: &str) -> impl Iterator<Item = u8> {
    // An encoded slash is part of its segment, so it must not read as a separator.
    percent_decode_str(text).map(|byte| if byte == b'/' { b'\\' } else { byte.to_ascii_lowercase() })
}

/// Whether text between placeholders looks like a regular expression, a template or a typing slip.
fn is_foreign_syntax(text: &str) -> bool {
    let is_invisible = |c: char| c.is_control() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}');
    let is_escape =
        |after: &str| after.get(..2).is_some_and(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit()));
    text.contains(|c| r#"{}<>()[]\^$|?+"'`…"#.contains(c) || is_invisible(c))
        || text == ".."
        || ["...", "-:", ".:", "_:", "@:"].iter().any(|syntax| text.contains(syntax))
        || !text.split('%').skip(1).all(is_escape)
}

/// Splits `text`, but never inside a placeholder, whose constraint may hold any character.
pub(crate) fn split_outside_braces(text: &str, at: impl Fn(char) -> bool) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    text.split(move |c| {
        match c {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && at(c)
    })
}

/// What a stretch of a pattern's text stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Piece {
    Text,
    Star,
    /// `{id}`, `<id>` or `:id`.
    Name,
    /// `{id:[0-9]+}` or `<int:id>`.
    Number,
    /// `{*rest}` or `<path:rest>`.
    Rest,
    /// Any other placeholder.
    Unknown,
}

/// Cuts a pattern into pieces, each with its text.
fn pieces(text: &str) -> impl Iterator<Item = (&str, Piece)> {
    let text = text.strip_prefix('/').unwrap_or(text);
    let mut start = 0;
    std::iter::from_fn(move || {
        let mut offsets = text[start..].char_indices().map(|(offset, _)| start + offset);
        let (end, piece) = match offsets.find_map(|at| Some((at, wildcard(&text[..at], &text[at..])?))) {
            Some((at, (length, piece))) if at == start => (at + length, piece),
            Some((at, _)) => (at, Piece::Text),
            None => (text.len(), Piece::Text),
        };
        let written = &text[std::mem::replace(&mut start, end)..end];
        (!written.is_empty()).then_some((written, piece))
    })
}

/// The length and meaning of the wildcard that `text` starts with, if it starts with one.
fn wildcard(before: &str, text: &str) -> Option<(usize, Piece)> {
    let inner = match text.split_at_checked(1)? {
        ("*", _) => return Some((1, Piece::Star)),
        // Elsewhere a colon is text, as in `/v1/jobs:cancel`.
        (":", rest) if before.is_empty() || before.ends_with('/') => {
            let name = rest.split(|c| !is_in_name(c)).next()?.trim_end_matches('-');
            return (!name.is_empty()).then_some((1 + name.len(), Piece::Name));
        }
        ("{", _) => split_outside_braces(text, |c| c == '}').next().filter(|open| open.len() < text.len())?,
        ("<", _) => text.split_once('>').map(|(open, _)| open).filter(|open| !open.contains(['{', '*']))?,
        _ => return None,
    };
    Some((inner.len() + 1, placeholder(inner[1..].trim())))
}

/// What the text between a placeholder's brackets means.
fn placeholder(inner: &str) -> Piece {
    let is_name = |text: &str| text.chars().all(is_in_name);
    match inner.split_once(':').map(|(left, right)| (left.trim(), right.trim())) {
        Some(("int", name) | (name, "int" | "[0-9]+" | r"\d+")) if is_name(name) => Piece::Number,
        Some(("path", name) | (name, "path" | ".*" | ".+")) if is_name(name) => Piece::Rest,
        _ if is_name(inner) => Piece::Name,
        _ if is_name(inner.trim_start_matches('*').trim_end_matches("...")) => Piece::Rest,
        _ => Piece::Unknown,
    }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reading_settles_a_doubt_its_own_way() {
        // Whether the path matches the narrow, the usual and the wide reading.
        for (text, path, expected) in [
            ("/a/:id", "/a/7", [true, true, true]),
            ("/a/:id", "/a/7/b", [false, false, false]),
            ("/a/:from-:to", "/a/1-2", [false, false, true]),
            ("/a/<id>", "/a/7", [true, false, true]),
            ("/a/{id}.json", "/a/7.1.json", [true, true, true]),
            ("/a/{id:[0-9]+}", "/a/7", [true, true, true]),
            ("/a/{id:[0-9]+}", "/a/b", [false, true, true]),
            (r"/a/{id:\d{2}}/b", "/a/77/b", [false, true, true]),
            ("/a/{id:[^/]+}/b", "/a/7/c", [false, false, false]),
            ("/a/{id?}/b", "/a/b", [false, false, true]),
            ("/a/{*rest}", "/a/b/c", [true, true, true]),
            ("/a/{rest...}", "/a", [false, false, true]),
            ("/a/*rest", "/a/b/c", [false, false, true]),
            ("/a/**/b", "/a/b", [false, false, true]),
            ("/a/*/b", "/a/b", [false, false, false]),
            ("/a/.*", "/a/b", [false, false, true]),
            ("/a/{open", "/a/b/c", [false, false, true]),
            ("/a/%s", "/a/b", [false, false, true]),
            ("/a/", "/A", [false, false, true]),
            ("/é", "/%c3%A9", [false, false, true]),
            ("/a:cancel", "/a:cancel", [true, true, true]),
            ("/a:cancel", "/a:get", [false, false, false]),
            ("/{id}:cancel", "/a:get", [false, false, false]),
        ] {
            let readings = [Pattern::narrow(text), Some(Pattern::new(text)), Some(Pattern::wide(text))];
            let found = readings.map(|pattern| pattern.is_some_and(|pattern| pattern.matches(path)));
            assert_eq!(found, expected, "{text} and {path}");
        }
    }

    #[test]
    fn a_hostile_path_is_matched_quickly() {
        assert!(!Pattern::new(&("*a{x}".repeat(20) + "b")).matches(&"a".repeat(5000)));
    }
}
