//! Configures the Avro library to enforce our limits, and to accept the schemas that registries and
//! other writers accept.

use std::sync::Once;

use apache_avro::{
    AvroResult,
    util::{max_allocation_bytes, max_decode_recursion_depth},
    validator::{
        self, EnumSymbolNameValidator, RecordFieldNameValidator, SchemaNameValidator,
        SchemaNamespaceValidator,
    },
};
use serde_json::Value as Json;

use super::{MAX_DECODED_BYTES, MAX_DEPTH};

/// The attribute to which a field's default is moved, so that the library does not check it.
pub(super) const DEFAULT_ATTRIBUTE: &str = "amqp.default";

/// Sets the library's process-wide options. If a program that embeds the router has set them
/// already, its values stay.
pub(super) fn configure() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        max_allocation_bytes(MAX_DECODED_BYTES);
        max_decode_recursion_depth(MAX_DEPTH);
        drop(validator::set_schema_name_validator(Box::new(AnyName)));
        drop(validator::set_schema_namespace_validator(Box::new(AnyName)));
        drop(validator::set_enum_symbol_name_validator(Box::new(AnyName)));
        drop(validator::set_record_field_name_validator(Box::new(AnyName)));
    });
}

/// Accepts every name. Debezium, for example, makes namespaces such as `my-server.shop`, which the
/// specification forbids.
struct AnyName;

impl SchemaNameValidator for AnyName {
    /// Returns the index at which the name begins, after its namespace.
    fn validate(&self, full_name: &str) -> AvroResult<usize> {
        Ok(full_name.rfind('.').map_or(0, |dot| dot + 1))
    }
}

macro_rules! takes_any_name {
    ($($validator:ident),+) => {$(
        impl $validator for AnyName {
            fn validate(&self, _: &str) -> AvroResult<()> {
                Ok(())
            }
        }
    )+};
}

takes_any_name!(SchemaNamespaceValidator, EnumSymbolNameValidator, RecordFieldNameValidator);

/// Removes the parts of a schema that the library checks more strictly than writers do, and that do
/// not affect the encoding.
pub(super) fn relax(schema: &mut Json) {
    match schema {
        Json::Array(all) => all.iter_mut().for_each(relax),
        Json::Object(members) => {
            let fields = members.get_mut("fields").and_then(Json::as_array_mut);
            for field in fields.into_iter().flatten().filter_map(Json::as_object_mut) {
                if let Some(default) = field.remove("default") {
                    field.insert(DEFAULT_ATTRIBUTE.to_owned(), default);
                }
            }
            // Writers do not check that a string or bytes of logical type `uuid` holds a UUID.
            let is_fixed = members.get("type").is_some_and(|it| it == "fixed");
            members.retain(|name, value| match name.as_str() {
                "doc" | "aliases" | "default" => false,
                "logicalType" => value.as_str().is_some_and(|it| it != "uuid" || is_fixed),
                _ => true,
            });
            if members.contains_key("fields") && members.get("type").is_some_and(|it| it == "error")
            {
                members.insert("type".to_owned(), "record".into());
            }
            for name in ["type", "fields", "items", "values"] {
                members.get_mut(name).into_iter().for_each(relax);
            }
        }
        _ => {}
    }
}
