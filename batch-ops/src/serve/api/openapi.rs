//! The OpenAPI document, with schemas derived from the types that the handlers use. `bench/serve.py fuzz` checks real
//! responses against the document.

use super::{ExecutionJson, ListedJob, ListedSchedule, Page, Role, operations::*, rejects};
use crate::{commands::RejectFilter, report::RejectJson, schemas::object};
use schemars::{JsonSchema, Schema, schema_for};
use serde_json::{Value, json};

fn content(about: &str, schema: Schema) -> Value {
    json!({"description": about, "content": {"application/json": {"schema": schema}}})
}

fn in_path(name: &str, about: &str, schema: Schema) -> Value {
    json!({"in": "path", "name": name, "description": about, "required": true, "schema": schema})
}

/// Describes the fields of `T` as query parameters. Each field is an `Option`, but `null` is removed from its type,
/// since a URL can only leave a parameter out.
fn query<T: JsonSchema>() -> Vec<Value> {
    let mut fields = schema_for!(T).remove("properties").unwrap_or_default();
    let parameter = |(name, schema): (&String, &mut Value)| {
        schema["type"] = schema["type"].get(0).cloned().unwrap_or("string".into());
        json!({"in": "query", "name": name, "schema": schema})
    };
    fields.as_object_mut().into_iter().flatten().map(parameter).collect()
}

fn operation(summary: &str, parameters: &[&[Value]], status: &str, answer: &Value) -> Value {
    let refusal = content("A refusal", object(json!({"error": {"type": "string"}})));
    json!({"summary": summary, "parameters": parameters.concat(), "responses": {status: answer, "default": refusal}})
}

pub fn document() -> Value {
    let mut settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
    settings.definitions_path = "/components/schemas".into();
    let mut types = settings.into_generator();
    let execution = types.subschema_for::<ExecutionJson>();
    let (number, run) = (json!({"type": "integer"}), &content("The execution", execution.clone()));
    let executions = json!({"content": {"type": "array", "items": execution}, "page": number, "size": number, "total": number});
    let rejects = json!({"content": types.subschema_for::<Vec<RejectJson>>(), "next": {"type": ["string", "null"]}});

    let name = &[in_path("name", "The job", types.subschema_for::<String>())];
    let id = &[in_path("id", "The execution", types.subschema_for::<i64>())];
    let filter = &query::<RejectFilter>();
    let get = |summary, parameters: &[&[Value]], answer| json!({"get": operation(summary, parameters, "200", &answer)});
    let post = |summary, parameters: &[&[Value]], status, body: Schema| {
        let mut post = operation(summary, parameters, status, run);
        post["requestBody"] = content("It may be left out", body);
        json!({"post": post})
    };
    let status = |word| content("The state", object(json!({"status": {"const": word}})));
    let paths = json!({
        "/jobs": get("The jobs, with their last and next runs", &[], content("The jobs", types.subschema_for::<Vec<ListedJob>>())),
        "/jobs/{name}/executions": get("A job's executions, the newest first", &[name, &query::<Page>()], content("A page", object(executions))),
        "/jobs/{name}/launch": post("Starts an instance, or resumes it", &[name], "202", schema_for!(LaunchBody)),
        "/jobs/{name}/stop/{id}": {"post": operation("Stops an execution after its current chunk", &[name, id], "202", run)},
        "/jobs/{name}/restart/{id}": post("Resumes an execution's instance", &[name, id], "202", schema_for!(RestartBody)),
        "/jobs/{name}/abandon/{id}": post("Gives an execution's instance up", &[name, id], "200", schema_for!(AbandonBody)),
        "/executions/{id}": get("An execution with its steps", &[id], run.clone()),
        "/executions/{id}/rejects": get(
            "What its instance has skipped. A page may be short or empty; the last has no `next`",
            &[id, filter, &query::<rejects::Page>()],
            content("A page", object(rejects)),
        ),
        "/executions/{id}/rejects.csv": get("The same, for a spreadsheet", &[id, filter], json!({"description": "All of them", "content": {"text/csv": {}}})),
        "/schedules": get("The schedules", &[], content("The schedules", types.subschema_for::<Vec<ListedSchedule>>())),
        "/token": get("What the token may do", &[], content("Its role", object(json!({"role": types.subschema_for::<Role>()})))),
        "/health": {"get": {"summary": "Whether the repository answers", "security": [], "responses": {"200": status("UP"), "503": status("DOWN")}}},
    });
    json!({
        "openapi": "3.1.0",
        "info": {"title": "batch", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": "."}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": types.take_definitions(true)},
    })
}
