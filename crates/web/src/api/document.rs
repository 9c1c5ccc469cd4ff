//! The OpenAPI document.

use std::borrow::Cow;
use std::marker::PhantomData;

use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};
use sluice_cli::json::PARSER;

use super::Route;
use crate::call::TOKEN_HEADER;
use crate::failure::Failed;

/// One of Slurm's documents, which the commands write without a type.
pub trait Sampled {
    const NAME: &str;
    fn sample() -> Value;
}

/// The shape that the code gives to sample records.
pub struct Like<S>(PhantomData<S>);

impl<S: Sampled> JsonSchema for Like<S> {
    fn schema_name() -> Cow<'static, str> {
        S::NAME.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        shape_of(&[&S::sample()]).try_into().unwrap_or_default()
    }
}

/// The narrowest schema that all of these fit.
fn shape_of(samples: &[&Value]) -> Value {
    let kind = |value: &&Value| match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) => {
            if number.is_f64() {
                "number"
            } else {
                "integer"
            }
        }
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let kinds = Vec::from_iter(std::collections::BTreeSet::from_iter(samples.iter().map(kind)));
    let mut schema = match kinds.as_slice() {
        [] | ["null"] => return json!({}),
        [only] => json!({ "type": only }),
        several => json!({ "type": several }),
    };
    if kinds.contains(&"array") {
        schema["items"] =
            shape_of(&Vec::from_iter(samples.iter().filter_map(|own| own.as_array()).flatten()));
    }
    for name in samples.iter().filter_map(|own| own.as_object()).flat_map(Map::keys) {
        schema["properties"][name] =
            shape_of(&Vec::from_iter(samples.iter().filter_map(|own| own.get(name))));
    }
    schema
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let content = |kind: &str, schema: Schema| json!({ kind: { "schema": schema } });
    let words = route
        .path
        .split(['/', '-'])
        .filter(|word| !["", "{version}", "v1"].contains(word))
        .map(|word| word.trim_matches(['{', '}']));
    let cluster = json!({ "name": "cluster", "in": "query", "schema": { "type": "string" }, "description": "Another of the clusters that share dbd" });
    let (input, mut parameters) = ((route.input)(schemas), vec![cluster]);
    let fields = input.get("properties").and_then(Value::as_object).filter(|_| route.method != Method::POST);
    for (name, field) in fields.into_iter().flatten() {
        let is_required =
            input.get("required").and_then(Value::as_array).is_some_and(|names| names.contains(&json!(name)));
        let place = if route.path.contains(&format!("{{{name}}}")) { "path" } else { "query" };
        let mut field = field.clone();
        // A parameter is left out, and never null.
        field
            .get("type")
            .and_then(|kinds| kinds.get(0))
            .cloned()
            .into_iter()
            .for_each(|kind| field["type"] = kind);
        parameters.push(json!({ "name": name, "in": place, "required": is_required, "schema": field }));
    }
    let mut operation = json!({
        "operationId": format!("{}_{}", route.method.as_str().to_lowercase(), Vec::from_iter(words).join("_")),
        "summary": route.summary,
        "tags": [route.path.split('/').nth(1)],
        "parameters": parameters,
        "responses": {
            "200": { "description": "Done", "content": content(route.reply.0, route.reply.1(schemas)) },
            "default": { "description": "Refused, or failed", "content": content("application/json", schemas.subschema_for::<Failed>()) },
        },
    });
    if route.method == Method::POST {
        operation["requestBody"] = json!({ "required": true, "content": content("application/json", input) });
    }
    operation
}

pub fn openapi() -> Value {
    let mut schemas = SchemaSettings::draft2020_12()
        .with(|own| own.definitions_path = "/components/schemas".into())
        .into_generator();
    let mut paths = json!({});
    for route in super::routes() {
        paths[route.path.replace("{version}", PARSER)][route.method.as_str().to_lowercase()] =
            operation(&route, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Sluice", "version": sluice_model::VERSION, "description": "slurmrestd's routes, and under /sluice those that Slurm lacks. Times are Unix seconds." },
        "paths": paths,
        "security": [{ "token": [] }, { "bearer": [] }],
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {
                "token": { "type": "apiKey", "in": "header", "name": TOKEN_HEADER },
                "bearer": { "type": "http", "scheme": "bearer" },
            },
        },
    })
}

/// Declares the marker types of sampled documents.
macro_rules! sampled {
    ($($name:ident: $sample:ident),* $(,)?) => {$(
        struct $name;

        impl super::document::Sampled for $name {
            const NAME: &str = stringify!($name);
            fn sample() -> serde_json::Value {
                sluice_cli::json::samples::$sample()
            }
        }
    )*};
}
pub(super) use sampled;
