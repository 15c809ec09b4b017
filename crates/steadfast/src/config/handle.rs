//! Keeping layers in step with a config.

use std::fmt;
use std::sync::Arc;

use steadfast_core::kit::{Lease, Live, LiveWriter, Lock};
use steadfast_core::protocol::Route;
use steadfast_core::{InvalidSetting, Origin, Selector};

use super::Config;
use super::fixed::Fixed;
use super::overrides::{self, Chain, Table};
use super::parts::{Attempt, Breaker, Call, Part, Retry, Settings};
use crate::ResilienceLayer;

/// Replaces the config of the layer that [`reloadable`](ResilienceLayer::reloadable) gave with it, of
/// that layer's clones, and of the services made from them. It keeps none of those alive.
#[derive(Clone)]
pub struct ConfigHandle(Arc<Source>);

/// A layer's config, and the code's settings beneath it.
#[derive(Clone, Debug)]
pub(crate) struct Attached {
    pub(crate) handle: ConfigHandle,
    pub(super) code: Arc<Settings>,
}

impl Attached {
    /// Gives `layer` back the code's settings.
    pub(crate) fn lift_from<P>(&self, mut layer: ResilienceLayer<P>) -> ResilienceLayer<P> {
        Settings::clone(&self.code).put_in(&mut layer);
        layer
    }
}

#[derive(Default)]
struct Source {
    fixed: Fixed,
    /// It is the same for every request, and nobody can reload it.
    is_constant: bool,
    is_reloadable: bool,
    current: Lock<Current>,
}

#[derive(Default)]
struct Current {
    config: Config,
    plan: Plan,
    followers: Vec<Follower>,
}

/// A config that has been checked: for each part, its chains of tables.
#[derive(Clone, Default)]
struct Plan {
    call: Vec<Chain>,
    retry: Vec<Chain>,
    breaker: Vec<Chain>,
    attempt: Vec<Chain>,
}

impl Plan {
    fn new(config: &Config) -> Result<Self, InvalidSetting> {
        fn of<P: Part>(tables: &[Arc<Table>]) -> Result<Vec<Chain>, InvalidSetting> {
            let chains = overrides::chains(tables.iter().filter(|table| P::is_in(&table.section)))?;
            chains.iter().rev().try_for_each(P::check).map(|()| chains)
        }
        let tables = overrides::tables(&config.0)?;
        Ok(Self {
            call: of::<Call>(&tables)?,
            retry: of::<Retry>(&tables)?,
            breaker: of::<Breaker>(&tables)?,
            attempt: of::<Attempt>(&tables)?,
        })
    }
}

fn rules<P: Part>(chains: &[Chain], code: &Settings) -> impl Iterator<Item = (Selector, P::Settings)> {
    chains.iter().map(|chain| (chain.selector.clone(), P::resolve(code, chain)))
}

/// One layer's settings from code, and where to put what the config makes of them.
struct Follower {
    code: Arc<Settings>,
    call: LiveWriter<<Call as Part>::Settings>,
    retry: LiveWriter<<Retry as Part>::Settings>,
    breaker: LiveWriter<<Breaker as Part>::Settings>,
    attempt: LiveWriter<<Attempt as Part>::Settings>,
}

impl Follower {
    fn update(&self, plan: &Plan) {
        self.call.store(rules::<Call>(&plan.call, &self.code));
        self.retry.store(rules::<Retry>(&plan.retry, &self.code));
        self.breaker.store(rules::<Breaker>(&plan.breaker, &self.code));
        self.attempt.store(rules::<Attempt>(&plan.attempt, &self.code));
    }

    fn is_alive(&self) -> bool {
        self.call.is_read() || self.retry.is_read() || self.breaker.is_read() || self.attempt.is_read()
    }
}

impl ConfigHandle {
    pub(super) fn new(config: &Config) -> Result<Self, InvalidSetting> {
        let current = Current { config: config.clone(), plan: Plan::new(config)?, followers: Vec::new() };
        Ok(Self(Arc::new(Source {
            fixed: Fixed::new(&config.0)?,
            is_constant: config.0.origins.0.is_empty() && config.0.routes.0.is_empty(),
            is_reloadable: false,
            current: Lock::new(current),
        })))
    }

    /// One to give out, with `earlier`'s config. Layers that have `earlier` do not follow it, unless
    /// that was given out too.
    pub(super) fn reloadable(earlier: Option<Self>) -> Self {
        let earlier = earlier.map(|handle| handle.0).unwrap_or_default();
        if earlier.is_reloadable {
            return Self(earlier);
        }
        let Current { config, plan, .. } = &*earlier.current.lock();
        let current =
            Lock::new(Current { config: config.clone(), plan: plan.clone(), followers: Vec::new() });
        Self(Arc::new(Source {
            fixed: earlier.fixed.clone(),
            is_constant: false,
            is_reloadable: true,
            current,
        }))
    }

    /// Puts `config` in place of the last one. A key that it no longer has goes back to the code's
    /// value, or the default.
    ///
    /// Calls in flight keep their limit and their retry settings. Breakers, budgets and pauses keep
    /// their state. If the config is refused, nothing changes; that includes a change to `max_origins`,
    /// `retry.key_header` or `grpc.service_config`, which need a new layer.
    pub fn reload(&self, config: &Config) -> Result<(), InvalidSetting> {
        let (plan, mut current) = (Plan::new(config)?, self.0.current.lock());
        if let Some(key) = Fixed::key_that_differs(&config.0, &current.config.0) {
            return Err(InvalidSetting::new(key, "can't change while running"));
        }
        current.followers.retain(Follower::is_alive);
        current.followers.iter().for_each(|follower| follower.update(&plan));
        (current.config, current.plan) = (config.clone(), plan);
        Ok(())
    }

    /// Lays the config over `layer`'s present settings, now and at each reload. The rules that it
    /// followed before are left to its clones and services, whose own settings have not changed.
    pub(crate) fn lay_over<P: 'static>(self, layer: ResilienceLayer<P>) -> ResilienceLayer<P> {
        let mut layer = self.0.fixed.apply(layer);
        let code = Arc::new(Settings::of(&layer));
        if self.0.is_constant {
            // Calls then have nothing to look up, and cost what they do with no config.
            self.settings_for(&code, &Route { origin: Origin::SERVICE, method: "", path: "" })
                .put_in(&mut layer);
        } else {
            self.lead(&mut layer, code.clone());
        }
        ResilienceLayer { config: Some(Attached { handle: self, code }), ..layer }
    }

    fn lead<P>(&self, layer: &mut ResilienceLayer<P>, code: Arc<Settings>) {
        let (call, retry, breaker, attempt) =
            (Live::default(), Live::default(), Live::default(), Live::default());
        let follower = Follower {
            code,
            call: call.writer(),
            retry: retry.writer(),
            breaker: breaker.writer(),
            attempt: attempt.writer(),
        };
        layer.call.follow(Some(Lease::new(call)));
        layer.retry.follow(Some(Lease::new(retry)));
        layer.breaker.follow(Some(Lease::new(breaker)));
        layer.attempt.follow(Some(Lease::new(attempt)));
        let mut current = self.0.current.lock();
        follower.update(&current.plan);
        current.followers.retain(Follower::is_alive);
        current.followers.push(follower);
    }

    pub(super) fn settings_for(&self, code: &Settings, route: &Route<'_>) -> Settings {
        fn pick<P: Part>(chains: &[Chain], code: &Settings, route: &Route<'_>) -> Option<P::Settings> {
            chains.iter().find(|chain| chain.selector.matches(route)).map(|chain| P::resolve(code, chain))
        }
        let plan = &self.0.current.lock().plan;
        Settings {
            call: pick::<Call>(&plan.call, code, route).unwrap_or(code.call),
            retry: pick::<Retry>(&plan.retry, code, route).unwrap_or_else(|| code.retry.clone()),
            breaker: pick::<Breaker>(&plan.breaker, code, route).unwrap_or_else(|| code.breaker.clone()),
            attempt: pick::<Attempt>(&plan.attempt, code, route).unwrap_or(code.attempt),
        }
    }
}

impl fmt::Debug for ConfigHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigHandle").finish_non_exhaustive()
    }
}
