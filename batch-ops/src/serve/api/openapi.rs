//! The API's description. The tests hold real answers against it.

use super::LARGEST_PAGE;
use serde_json::{Map, Value, json};

fn schema(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

/// A property whose name ends in `?` may be left out.
fn object(properties: Value) -> Value {
    let all = properties.as_object().cloned().unwrap_or_default();
    let required: Vec<_> = all.keys().filter(|name| !name.ends_with('?')).collect();
    let typed =
        |value: &Value| if value.is_object() { value.clone() } else { json!({"type": value}) };
    let properties: Map<_, _> = all
        .iter()
        .map(|(name, value)| (name.trim_end_matches('?').to_owned(), typed(value)))
        .collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn content(about: &str, schema: Value) -> Value {
    json!({"description": about, "content": {"application/json": {"schema": schema}}})
}

fn parameter(place: &str, name: &str, about: &str, schema: Value) -> Value {
    json!({"in": place, "name": name, "description": about, "required": place == "path", "schema": schema})
}

fn get(summary: &str, parameters: &[&Value], answer: Value) -> Value {
    json!({"get": {"summary": summary, "parameters": parameters, "responses": {"200": answer, "default": content("A refusal", schema("Error"))}}})
}

fn post(summary: &str, parameters: &[&Value], body: Option<Value>, status: &str) -> Value {
    let responses = json!({status: content("The execution", schema("Execution")), "default": content("A refusal", schema("Error"))});
    let mut operation =
        json!({"summary": summary, "parameters": parameters, "responses": responses});
    body.into_iter()
        .for_each(|body| operation["requestBody"] = content("It may be left out", object(body)));
    json!({"post": operation})
}

fn paths() -> Value {
    let text = || json!({"type": "string"});
    let name = &parameter("path", "name", "The job", text());
    let id =
        &parameter("path", "id", "The execution", json!({"type": "integer", "format": "int64"}));
    let page = &parameter(
        "query",
        "page",
        "Counts from 0",
        json!({"type": "integer", "minimum": 0, "maximum": u32::MAX}),
    );
    let size = &parameter(
        "query",
        "size",
        "The most on a page",
        json!({"type": "integer", "minimum": 1, "maximum": LARGEST_PAGE}),
    );
    let after = &parameter(
        "query",
        "after",
        "The `next` of the page before",
        json!({"type": "string", "pattern": "^[0-9]{1,9}-[0-9]{1,18}$"}),
    );
    let (step, phase) = (
        &parameter("query", "step", "Only this step's", text()),
        &parameter("query", "phase", "Only this phase's", schema("Phase")),
    );
    let (class, search) = (
        &parameter("query", "class", "Only this class", text()),
        &parameter("query", "search", "In the record or message", text()),
    );
    let set = json!({"type": "array", "items": text(), "description": "Each as --set takes it: STEP.OPTION=VALUE"});

    let executions = object(
        json!({"content": list(schema("Execution")), "page": "integer", "size": "integer", "total": "integer"}),
    );
    let rejects = object(json!({"content": list(schema("Reject")), "next": ["string", "null"]}));
    let status = |word| content("The state", object(json!({"status": {"const": word}})));
    json!({
        "/jobs": get("The jobs, with their last and next runs", &[], content("The jobs", list(schema("Job")))),
        "/jobs/{name}/executions": get("A job's executions, the newest first", &[name, page, size], content("A page", executions)),
        "/jobs/{name}/launch": post("Starts an instance, or resumes it", &[name], Some(json!({"parameters?": "object", "again?": "boolean", "set?": set})), "202"),
        "/jobs/{name}/stop/{id}": post("Stops an execution after its current chunk", &[name, id], None, "202"),
        "/jobs/{name}/restart/{id}": post("Resumes an execution's instance", &[name, id], Some(json!({"set?": set})), "202"),
        "/jobs/{name}/abandon/{id}": post("Gives an execution's instance up", &[name, id], Some(json!({"reason?": ["string", "null"]})), "200"),
        "/executions/{id}": get("An execution with its steps", &[id], content("The execution", schema("Execution"))),
        "/executions/{id}/rejects": get(
            "What its instance has skipped. A page may be short or empty; the last has no `next`",
            &[id, step, phase, class, search, after, size],
            content("A page", rejects),
        ),
        "/executions/{id}/rejects.csv": get("The same, for a spreadsheet", &[id, step, phase, class, search], json!({"description": "All of them", "content": {"text/csv": {}}})),
        "/schedules": get("The schedules", &[], content("The schedules", list(schema("Schedule")))),
        "/token": get("What the token may do", &[], content("Its role", object(json!({"role": {"enum": ["operator", "reader"]}})))),
        "/health": {"get": {"summary": "Whether the repository answers", "security": [], "responses": {"200": status("UP"), "503": status("DOWN")}}},
    })
}

fn schemas() -> Value {
    let (time, later) = (
        json!({"type": "string", "format": "date-time"}),
        json!({"type": ["string", "null"], "format": "date-time"}),
    );
    let mut step = json!({
        "name": "string", "partition_of?": "string", "status": schema("Status"), "exit_status?": "string", "failure?": "string",
        "execution_id": "integer", "started": time, "ended": later, "share_read?": "number", "records_before": "integer",
        "seconds": object(json!({"read": "number", "process": "number", "write": "number", "commit": "number"})),
        "rejects?": list(object(json!({"phase": schema("Phase"), "class": "string", "count": "integer"}))),
    });
    for counter in [
        "read",
        "written",
        "filtered",
        "read_skips",
        "process_skips",
        "write_skips",
        "retries",
        "commits",
        "rollbacks",
    ] {
        step[counter] = json!("integer");
    }
    let parameter = json!({"name": "string", "type": "string", "required": "boolean", "identifying": "boolean", "many": "boolean", "help": "string", "default": {}});
    json!({
        "Error": object(json!({"error": "string"})),
        "Status": {"enum": ["STARTED", "STOPPING", "STOPPED", "FAILED", "COMPLETED", "ABANDONED"]},
        "Phase": {"enum": ["read", "process", "write"]},
        "Step": object(step),
        "Execution": object(json!({
            "job": "string", "instance_id": "integer", "execution_id": "integer", "status": schema("Status"), "exit_status": "string",
            "parameters": "object", "started": time, "ended": later, "heartbeat": time, "process": "string", "schedule?": "string",
            "failure?": "string", "overrides?": list(json!({"type": "string"})), "resumed_by?": "integer", "steps?": list(schema("Step")),
        })),
        "Job": object(json!({
            "name": "string", "about": "string", "parameters": list(object(parameter)),
            "last_execution": {"anyOf": [schema("Execution"), {"type": "null"}]}, "next_run": later,
        })),
        "Reject": object(json!({
            "step": "string", "phase": schema("Phase"), "class": "string", "message": "string", "record": "string",
            "line": ["integer", "null"], "number": "integer", "source": "string", "resolved": "boolean",
        })),
        "Schedule": object(json!({
            "name": "string", "job": "string", "cron": ["string", "null"], "zone": "string", "parameters": "array",
            "missed": {"enum": ["once", "all", "drop"]}, "overlap": "boolean", "at_start": "boolean", "next_run": later,
        })),
    })
}

pub fn document() -> Value {
    json!({
        "openapi": "3.1.0",
        "info": {"title": "batch", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": "."}],
        "security": [{"token": []}],
        "paths": paths(),
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": schemas()},
    })
}
