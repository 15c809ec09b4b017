//! Running in production: config, events and telemetry.

#[path = "../../examples/observability/admin.rs"]
mod admin;
#[path = "../../examples/observability/scene.rs"]
mod scene;

mod buffering;
mod config_errors;
mod config_format;
mod config_manual;
mod config_overrides;
mod config_reload;
mod events;
mod observability;
mod support;
mod telemetry;
mod telemetry_alone;
