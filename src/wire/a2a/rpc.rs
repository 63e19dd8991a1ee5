//! The JSON-RPC envelope, the methods and the errors.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::Object;

/// A JSON-RPC request of the A2A protocol.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "A2aRequest")]
pub(crate) struct RpcRequest {
    #[serde(default)]
    #[expect(dead_code, reason = "a refusal needs it before the rest has been read")]
    id: Value,
    #[schemars(example = &"SendMessage")]
    pub method: String,
    #[serde(default)]
    pub params: Object,
}

/// The methods that this server has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Method {
    SendMessage,
    SendStreamingMessage,
    GetTask,
    CancelTask,
    SubscribeToTask,
}

impl RpcRequest {
    pub fn method(&self) -> Result<Method, RpcError> {
        let name = &self.method;
        serde_json::from_value(json!(name)).map_err(|_| match &**name {
            "ListTasks" => RpcError::unsupported("tasks are not listed here; keep their ids"),
            "GetExtendedAgentCard" => RpcError::unsupported("there is no extended card"),
            _ if name.contains("PushNotification") => RpcError::no_push_notifications(),
            _ if name.starts_with("message/") || name.starts_with("tasks/") => RpcError::unsupported_version("0.3"),
            _ => RpcError::new(-32601, format!("there is no method `{name}`")),
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RpcError {
    code: i32,
    pub message: String,
}

impl RpcError {
    const TASK_NOT_FOUND: i32 = -32001;

    fn new(code: i32, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn invalid_request(message: impl ToString) -> Self {
        Self::new(-32600, message)
    }

    pub fn invalid_params(message: impl ToString) -> Self {
        Self::new(-32602, message)
    }

    pub fn task_not_found() -> Self {
        Self::new(Self::TASK_NOT_FOUND, "there is no such task")
    }

    pub fn not_cancelable(reason: impl std::fmt::Display) -> Self {
        Self::new(-32002, format!("the task cannot be cancelled: {reason}"))
    }

    pub fn no_push_notifications() -> Self {
        Self::new(-32003, "there are no push notifications; poll with GetTask, or use SubscribeToTask")
    }

    pub fn unsupported(message: impl ToString) -> Self {
        Self::new(-32004, message)
    }

    pub fn unsupported_version(version: &str) -> Self {
        Self::new(-32009, format!("this server speaks A2A {}, and not {version}", super::VERSION))
    }

    pub fn is_task_not_found(&self) -> bool {
        self.code == Self::TASK_NOT_FOUND
    }
}

pub(crate) fn success<T: Serialize>(id: &Value, result: T) -> impl Serialize + use<T> {
    #[derive(Serialize)]
    struct Success<T> {
        jsonrpc: &'static str,
        id: Value,
        result: T,
    }

    Success { jsonrpc: "2.0", id: id.clone(), result }
}

pub(crate) fn failure(id: &Value, error: &RpcError) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": error })
}
