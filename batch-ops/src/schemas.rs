//! JSON schemas for the types of `batch-core`, which does not depend on `schemars`.

use batch_core::{Phase, Status::*};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

pub fn object(properties: Value) -> Schema {
    let required: Vec<_> = properties.as_object().iter().flat_map(|all| all.keys()).collect();
    json_schema!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

/// Derives a struct's schema from its serialized default value.
pub fn of<T: Default + serde::Serialize>(_: &mut SchemaGenerator) -> Schema {
    object(schemars::schema_for_value!(T::default()).remove("properties").unwrap_or_default())
}

pub fn status(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"enum": [Started, Stopping, Stopped, Failed, Completed, Abandoned]})
}

pub fn phase(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"enum": [Phase::Read, Phase::Process, Phase::Write]})
}

pub fn reasons(types: &mut SchemaGenerator) -> Schema {
    let fields =
        json!({"phase": phase(types), "class": {"type": "string"}, "count": {"type": "integer"}});
    json_schema!({"type": "array", "items": object(fields)})
}
