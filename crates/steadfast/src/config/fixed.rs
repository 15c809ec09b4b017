//! The keys that hold for a whole layer, and for its whole life.

use std::any::Any;

use http::HeaderName;
use steadfast_core::InvalidSetting;

use super::schema::Section;
use crate::ResilienceLayer;

#[derive(Clone, Debug, Default)]
pub(super) struct Fixed {
    max_origins: Option<usize>,
    key_header: Option<HeaderName>,
    #[cfg(feature = "tonic")]
    service_config: Option<crate::grpc::ServiceConfig>,
}

impl Fixed {
    pub(super) fn new(config: &Section) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless(config.max_origins != Some(0), "max_origins", "must be at least 1")?;
        let key_header = config.retry.key_header.as_deref().map(|name| name.trim().parse()).transpose();
        Ok(Self {
            max_origins: config.max_origins,
            key_header: key_header
                .map_err(|_| InvalidSetting::new("retry.key_header", "must be a header name"))?,
            #[cfg(feature = "tonic")]
            service_config: (config.grpc.service_config.as_ref())
                .map(|json| crate::grpc::ServiceConfig::from_json(&json.0))
                .transpose()
                .map_err(|error| error.under("grpc.service_config"))?,
        })
    }

    /// The first of these keys on which two tables disagree.
    pub(super) fn key_that_differs(one: &Section, other: &Section) -> Option<&'static str> {
        let keys = [
            ("max_origins", one.max_origins != other.max_origins),
            ("retry.key_header", one.retry.key_header != other.retry.key_header),
            ("grpc.service_config", one.grpc != other.grpc),
        ];
        keys.into_iter().find_map(|(key, differs)| differs.then_some(key))
    }

    pub(super) fn apply<P: 'static>(&self, mut layer: ResilienceLayer<P>) -> ResilienceLayer<P> {
        if let Some(max) = self.max_origins {
            (layer.retry, layer.breaker) = (layer.retry.max_origins(max), layer.breaker.max_origins(max));
        }
        // The rest mean nothing to another protocol.
        let Some(ResilienceLayer { retry, .. }) =
            (&mut layer as &mut dyn Any).downcast_mut::<ResilienceLayer>()
        else {
            return layer;
        };
        if let Some(name) = &self.key_header {
            *retry = retry.clone().key_header(name.clone());
        }
        #[cfg(feature = "tonic")]
        if let Some(config) = &self.service_config {
            *retry = retry.clone().service_config(config.clone());
        }
        layer
    }
}
