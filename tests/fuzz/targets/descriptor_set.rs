//! A method is retried exactly if its descriptor declares it idempotent.
#![no_main]

use std::collections::BTreeMap;

use http::HeaderMap;
use prost::Message;
use prost_types::{FileDescriptorProto, FileDescriptorSet, MethodDescriptorProto, ServiceDescriptorProto};
use steadfast::ResilienceLayer;
use steadfast::grpc::IdempotentMethods;
use steadfast_fuzz::grpc_failure;

/// A set with one method, `a.B/C`, that has `fields` merged into it.
fn around(fields: &[u8]) -> Option<Vec<u8>> {
    let mut method = MethodDescriptorProto { name: Some("C".into()), ..Default::default() };
    method.merge(fields).ok()?;
    let service =
        vec![ServiceDescriptorProto { name: Some("B".into()), method: vec![method], options: None }];
    let file = vec![FileDescriptorProto { package: Some("a".into()), service, ..Default::default() }];
    Some(FileDescriptorSet { file }.encode_to_vec())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let encoded = data.strip_prefix(b" ").and_then(around).unwrap_or_else(|| data.to_vec());
    let Ok(methods) = IdempotentMethods::from_descriptor_set(&encoded) else { return };
    let is_name =
        |name: &str| (1..50).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let mut declared = BTreeMap::from([("/a.B/C".to_owned(), false)]);
    for file in FileDescriptorSet::decode(&*encoded).unwrap().file {
        let package = file.package.filter(|package| !package.is_empty());
        for service in file.service.iter().filter(|_| package.as_deref().is_none_or(is_name)) {
            for method in
                service.method.iter().filter(|method| is_name(service.name()) && is_name(method.name()))
            {
                let prefix = package.as_ref().map_or(String::new(), |package| format!("{package}."));
                let level = method.options.as_ref().and_then(|options| options.idempotency_level);
                *declared.entry(format!("/{prefix}{}/{}", service.name(), method.name())).or_default() |=
                    matches!(level, Some(1 | 2));
            }
        }
    }
    for (path, idempotent) in declared.into_iter().take(3) {
        let layer = ResilienceLayer::default().idempotent_methods(methods.clone());
        assert_eq!(
            grpc_failure(&layer, &path, 14, HeaderMap::new()).attempts.len() > 1,
            idempotent,
            "{path}"
        );
    }
});
