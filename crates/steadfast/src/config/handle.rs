//! Keeping layers in step with a config.

use std::fmt;
use std::sync::Arc;

use steadfast_core::InvalidSetting;
use steadfast_core::kit::Lock;

use super::Config;
use super::fixed::Fixed;
use super::plan::Plan;
use crate::ResilienceLayer;

/// Replaces the config of the layer that [`reloadable`](ResilienceLayer::reloadable) gave with it, of
/// that layer's clones, and of the services made from them. It keeps none of those alive.
#[derive(Clone)]
pub struct ConfigHandle(Arc<Source>);

#[derive(Default)]
struct Source {
    fixed: Fixed,
    /// It has been given out.
    is_reloadable: bool,
    plan: Lock<Arc<Plan>>,
}

impl ConfigHandle {
    pub(super) fn new(config: &Config) -> Result<Self, InvalidSetting> {
        let plan = Lock::new(Arc::new(Plan::new(&config.0)?));
        Ok(Self(Arc::new(Source { fixed: Fixed::new(&config.0)?, is_reloadable: false, plan })))
    }

    /// One to give out, with `earlier`'s config. Layers that have `earlier` do not follow it, unless
    /// that was given out too.
    pub(super) fn reloadable(earlier: Option<&Self>) -> Self {
        let earlier = earlier.map(|handle| handle.0.clone()).unwrap_or_default();
        if earlier.is_reloadable {
            return Self(earlier);
        }
        let plan = Lock::new(earlier.plan.lock().clone());
        Self(Arc::new(Source { fixed: earlier.fixed.clone(), is_reloadable: true, plan }))
    }

    /// Puts `config` in place of the last one. A key that it no longer has goes back to the code's
    /// value, or the default.
    ///
    /// Calls in flight keep their limit and their retry settings. Breakers, budgets and pauses keep
    /// their state. If the config is refused, nothing changes; that includes a change to `max_origins`,
    /// `retry.key_header` or `grpc.service_config`, which need a new layer.
    pub fn reload(&self, config: &Config) -> Result<(), InvalidSetting> {
        let plan = Arc::new(Plan::new(&config.0)?);
        if let Some(key) = Fixed::key_that_differs(&config.0, self.plan().top()) {
            return Err(InvalidSetting::new(key, "can't change while running"));
        }
        // The old plan is freed after the lock, which every call takes.
        let _old = std::mem::replace(&mut *self.0.plan.lock(), plan);
        Ok(())
    }

    pub(super) fn plan(&self) -> Arc<Plan> {
        self.0.plan.lock().clone()
    }

    pub(super) fn is_reloadable(&self) -> bool {
        self.0.is_reloadable
    }

    pub(crate) fn apply_fixed_keys<P: 'static>(&self, layer: ResilienceLayer<P>) -> ResilienceLayer<P> {
        self.0.fixed.apply(layer)
    }
}

impl fmt::Debug for ConfigHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigHandle").finish_non_exhaustive()
    }
}
