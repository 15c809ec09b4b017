//! Reading `idempotency_level` from a descriptor set, since tonic's generated code drops it.

use std::collections::HashSet;

use prost::Message;
use prost_types::FileDescriptorSet;
use prost_types::method_options::IdempotencyLevel;
use steadfast_core::InvalidSetting;

/// The gRPC methods whose `idempotency_level` is `IDEMPOTENT` or `NO_SIDE_EFFECTS`.
#[derive(Clone, Debug, Default)]
pub struct IdempotentMethods(HashSet<String>);

impl IdempotentMethods {
    /// Finds them in an encoded `FileDescriptorSet`, as `protoc --descriptor_set_out` or
    /// tonic-prost-build's `file_descriptor_set_path` writes it.
    pub fn from_descriptor_set(encoded: &[u8]) -> Result<Self, InvalidSetting> {
        let set = FileDescriptorSet::decode(encoded).map_err(|error| {
            InvalidSetting::new("descriptor_set", format!("is not an encoded FileDescriptorSet: {error}"))
        })?;
        let mut names = HashSet::new();
        for file in &set.file {
            let dot = if file.package().is_empty() { "" } else { "." };
            for service in &file.service {
                for method in &service.method {
                    let level = method.options.as_ref().map(|options| options.idempotency_level());
                    if matches!(level, Some(IdempotencyLevel::Idempotent | IdempotencyLevel::NoSideEffects)) {
                        names.insert(format!("{}{dot}{}/{}", file.package(), service.name(), method.name()));
                    }
                }
            }
        }
        Ok(Self(names))
    }

    pub(crate) fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub(crate) fn contains(&self, path: &str) -> bool {
        !self.0.is_empty() && super::wire::method_name(path).is_some_and(|name| self.0.contains(name))
    }
}
