//! What an agent says of itself.

use serde_json::{Value, json};

use super::{BINDING, VERSION};
use crate::domain::Assistant;

/// `url` is that of its JSON-RPC route.
pub(crate) fn card(assistant: &Assistant, url: &str, needs_credential: bool) -> Value {
    let (name, agent) = (&assistant.settings.name, &assistant.settings.agent);
    let description = assistant.settings.description.clone().unwrap_or_else(|| format!("The agent `{agent}`."));
    let mut card = json!({
        "name": name,
        "description": description,
        "version": assistant.version.to_string(),
        "supportedInterfaces": [{ "url": url, "protocolBinding": BINDING, "protocolVersion": VERSION }],
        "capabilities": { "streaming": true, "pushNotifications": false },
        "defaultInputModes": ["text/plain", "application/json", "image/*", "application/pdf"],
        "defaultOutputModes": ["text/plain", "application/json", "*/*"],
        "skills": [{ "id": agent, "name": name, "description": description, "tags": [agent] }],
    });
    if needs_credential {
        let bearer = json!({ "scheme": "Bearer", "description": "An API key or a JWT." });
        card["securitySchemes"] = json!({ "bearer": { "httpAuthSecurityScheme": bearer } });
        card["securityRequirements"] = json!([{ "schemes": { "bearer": { "list": [] } } }]);
    }
    card
}
