//! Settings from a file, and changing them while running.
//!
//! A config is read (`schema`, `values`), and split into tables that are checked (`check`) and indexed
//! (`plan`). The tables that match a request are laid over what the code set (`merge`), and `lookup`
//! remembers the result until `handle` is given a new config.

use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use steadfast_core::InvalidSetting;

use crate::resilience::{ResilienceLayer, Settings};

mod check;
mod fixed;
mod handle;
mod lookup;
mod merge;
mod plan;
mod schema;
mod tables;
mod values;

pub use handle::ConfigHandle;
pub(crate) use lookup::Lookup;

/// Settings for a [`ResilienceLayer`], read from any format that serde reads.
///
/// ```
/// let config: steadfast::Config = toml::from_str(r#"
///     [retry]
///     max_retries = 2
///     base_delay = "100ms"
///
///     [origins."https://reports.example.com".timeout]
///     call = "2 min"
///     attempt = "off"
///
///     [routes."POST /search".retry]
///     repeatable = true
/// "#)?;
/// let layer = steadfast::ResilienceLayer::from_config(&config)?;
/// # Ok::<(), steadfast::BoxError>(())
/// ```
///
/// A key that is left out keeps the value that the code gave it, or its default. Reading refuses an
/// unknown key or a malformed value, and applying refuses values that can't work; both name the key.
/// The manual's configuration page lists every key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config(schema::Section);

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Some formats, JSON among them, do not say which key an error is about.
        serde_path_to_error::deserialize(deserializer).map(Self).map_err(|error| {
            let key = values::dotted(error.path());
            let error = error.into_inner();
            if key.is_empty() { error } else { D::Error::custom(format_args!("`{key}`: {error}")) }
        })
    }
}

impl ResilienceLayer {
    /// The default layer with `config` on top: see [`with_config`](Self::with_config).
    pub fn from_config(config: &Config) -> Result<Self, InvalidSetting> {
        Self::default().with_config(config)
    }
}

impl<P: 'static> ResilienceLayer<P> {
    /// Puts `config` on top of what the code sets, before or after this call: a key in the config
    /// wins. It takes the place of any earlier config, and of that one's handle; only `max_origins`,
    /// `retry.key_header` and `grpc.service_config` stay until they are set again.
    pub fn with_config(self, config: &Config) -> Result<Self, InvalidSetting> {
        Ok(self.following(ConfigHandle::new(config)?))
    }

    /// Gives a handle that replaces this layer's config while it runs.
    ///
    /// ```
    /// # use steadfast::{Config, ResilienceLayer};
    /// let (layer, handle) = ResilienceLayer::from_config(&Config::default())?.reloadable();
    ///
    /// handle.reload(&toml::from_str("retry.max_retries = 1")?)?;
    /// # Ok::<(), steadfast::BoxError>(())
    /// ```
    #[must_use]
    pub fn reloadable(self) -> (Self, ConfigHandle) {
        let handle = ConfigHandle::reloadable(self.parts.config.as_ref().map(|config| config.handle()));
        (self.following(handle.clone()), handle)
    }

    fn following(self, handle: ConfigHandle) -> Self {
        self.edit(|parts| parts.config = Some(Arc::new(Lookup::new(handle, parts.code_settings()))))
    }

    /// What the config makes of the code's settings for one request, for the project's own tests.
    #[doc(hidden)]
    pub fn settings_for(&self, origin: &str, method: &str, path: &str) -> Settings {
        let route = steadfast_core::protocol::Route { origin: crate::Origin::parse(origin), method, path };
        self.parts.pick(&route).map_or_else(|| self.parts.code_settings(), Arc::unwrap_or_clone)
    }
}
