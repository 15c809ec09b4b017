//! The error for a setting that can't work.

use std::fmt;

/// A setting was refused. The message names it and says what it must be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidSetting {
    setting: String,
    problem: String,
}

impl InvalidSetting {
    /// `problem` completes a sentence that starts with the setting's name: "must be above zero".
    pub fn new(setting: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { setting: setting.into(), problem: problem.into() }
    }

    /// `Ok` if `holds`, and otherwise the error that [`new`](Self::new) makes.
    pub fn unless(holds: bool, setting: &str, problem: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(setting, problem)) }
    }

    /// The same error for a setting found under `parent`: `base_delay` becomes `retry.base_delay`.
    #[must_use]
    pub fn under(self, parent: impl fmt::Display) -> Self {
        Self { setting: format!("{parent}.{}", self.setting), ..self }
    }

    /// The name of the setting.
    pub fn setting(&self) -> &str {
        &self.setting
    }
}

impl fmt::Display for InvalidSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.setting, self.problem)
    }
}

impl std::error::Error for InvalidSetting {}
