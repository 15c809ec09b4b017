//! Keeping layers in step with a config.

use std::fmt;
use std::sync::Arc;

use steadfast_core::kit::{Lease, Live, LiveWriter, Lock};
use steadfast_core::protocol::Route;
use steadfast_core::{InvalidSetting, Selector};

use super::Config;
use super::fixed::Fixed;
use super::overrides::{self, Chain, Table};
use super::parts::{Attempt, Breaker, Call, Part, Retry, Settings};
use crate::ResilienceLayer;

/// Replaces the config of a running [`ResilienceLayer`], of its clones, and of the services made from
/// them. Get one from [`reloadable`](ResilienceLayer::reloadable). It keeps none of those alive.
#[derive(Clone)]
pub struct ConfigHandle(Arc<Source>);

#[derive(Default)]
struct Source {
    fixed: Fixed,
    current: Lock<Current>,
}

#[derive(Default)]
struct Current {
    config: Config,
    plan: Plan,
    followers: Vec<Follower>,
}

/// A config that has been checked: for each part, its chains of tables.
#[derive(Default)]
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
    code: Settings,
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
        Ok(Self(Arc::new(Source { fixed: Fixed::new(&config.0)?, current: Lock::new(current) })))
    }

    pub(super) fn empty() -> Self {
        Self(Arc::default())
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
    pub(crate) fn attach<P: 'static>(&self, layer: ResilienceLayer<P>) -> ResilienceLayer<P> {
        let mut layer = self.0.fixed.apply(layer);
        let (call, retry, breaker, attempt) =
            (Live::default(), Live::default(), Live::default(), Live::default());
        let follower = Follower {
            code: Settings::of(&layer),
            call: call.writer(),
            retry: retry.writer(),
            breaker: breaker.writer(),
            attempt: attempt.writer(),
        };
        layer.call.follow(Lease::new(call));
        layer.retry.follow(Lease::new(retry));
        layer.breaker.follow(Lease::new(breaker));
        layer.attempt.follow(Lease::new(attempt));
        let mut current = self.0.current.lock();
        follower.update(&current.plan);
        current.followers.retain(Follower::is_alive);
        current.followers.push(follower);
        layer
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
