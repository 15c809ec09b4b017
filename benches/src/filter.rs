//! Picking rows from the command line.

/// The words on the command line. With none, every row runs.
#[derive(Debug)]
pub struct Filter(Vec<String>);

impl Filter {
    /// Reads the arguments, leaving out flags such as the one that cargo adds.
    pub fn from_args() -> Self {
        Self(std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect())
    }

    /// Whether `name` contains one of the words.
    pub fn admits(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|word| name.contains(word))
    }
}
