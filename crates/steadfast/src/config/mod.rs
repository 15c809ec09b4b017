//! Settings from a file, and changing them while running.
//!
//! A config is read (`schema`, `values`), its overrides are combined (`overrides`), and each
//! combination is laid over what the code set (`parts`). `handle` does the last step again whenever
//! the config or the code's settings change.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use steadfast_core::InvalidSetting;

use crate::ResilienceLayer;

mod fixed;
mod handle;
mod overrides;
mod parts;
mod schema;
mod values;

pub(crate) use handle::Attached;
pub use handle::ConfigHandle;
use parts::Settings;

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
        Ok(ConfigHandle::new(config)?.lay_over(self.unsettled()))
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
        let handle = ConfigHandle::reloadable(self.config.clone().map(|config| config.handle));
        (handle.clone().lay_over(self.unsettled()), handle)
    }

    /// What the config makes of the code's settings for one request.
    #[doc(hidden)]
    pub fn settings_for(&self, origin: &str, method: &str, path: &str) -> Settings {
        let route = steadfast_core::protocol::Route { origin: crate::Origin::parse(origin), method, path };
        let configured = self.config.as_ref().map(|config| config.handle.settings_for(&config.code, &route));
        configured.unwrap_or_else(|| Settings::of(self))
    }
}
