//! Finding the settings for one request.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use steadfast_core::Origin;
use steadfast_core::kit::Lock;
use steadfast_core::protocol::Route;

use super::handle::ConfigHandle;
use super::merge::merge;
use super::plan::{Matched, Plan};
use crate::resilience::Settings;

/// Origins and routes multiply, so only this many of their combinations are remembered.
const MAX_MERGED: usize = 16_384;

/// A config over one layer's settings from code.
pub(crate) struct Lookup {
    handle: ConfigHandle,
    code: Settings,
    /// The settings of every request, if they are all the same and nobody can reload them.
    constant: Option<Arc<Settings>>,
    merged: Lock<Merged>,
}

/// What has been worked out under one plan.
struct Merged {
    plan: Arc<Plan>,
    settings: HashMap<Matched, Arc<Settings>>,
}

impl Lookup {
    pub(crate) fn new(handle: ConfigHandle, code: Settings) -> Self {
        let plan = handle.plan();
        let is_constant = !handle.is_reloadable() && !plan.has_overrides();
        let mut lookup = Self {
            handle,
            code,
            constant: None,
            merged: Lock::new(Merged { plan, settings: HashMap::new() }),
        };
        lookup.constant =
            is_constant.then(|| lookup.pick(&Route { origin: Origin::SERVICE, method: "", path: "" }));
        lookup
    }

    pub(crate) fn handle(&self) -> &ConfigHandle {
        &self.handle
    }

    pub(crate) fn pick(&self, route: &Route<'_>) -> Arc<Settings> {
        if let Some(constant) = &self.constant {
            return constant.clone();
        }
        let plan = self.handle.plan();
        let (matched, mut merged) = (plan.matches(route), self.merged.lock());
        if !Arc::ptr_eq(&merged.plan, &plan) || merged.settings.len() >= MAX_MERGED {
            *merged = Merged { plan: plan.clone(), settings: HashMap::new() };
        }
        let settings = merged.settings.entry(matched).or_insert_with_key(|matched| {
            let mut settings = merge(&self.code, &plan.chain(matched));
            if matched.is_unrepeatable {
                Arc::make_mut(&mut settings.retry).save.repeatable = Some(false);
            }
            Arc::new(settings)
        });
        settings.clone()
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lookup").finish_non_exhaustive()
    }
}
