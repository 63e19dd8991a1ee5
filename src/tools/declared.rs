//! A tool that the config declares and the server calls.

use std::borrow::Cow;

use async_trait::async_trait;

use super::{command::Program, http::Request, intake::Intake, python::Function, saving::Destination};
use crate::{
    agent::{Runtime, TokenReply, Tool, ToolEffect, ToolError, ToolOutput},
    base::Object,
    domain::Values,
    files::{Host, SaveTo},
    model::ToolSpec,
};

/// The argument that a request or a program with a callback is given beside the model's.
pub(super) const CALLBACK_URL: &str = "callback_url";

pub(super) struct Declared {
    pub spec: ToolSpec,
    pub effect: ToolEffect,
    pub serial: bool,
    pub connection: Option<String>,
    pub action: Action,
    pub save_to: Option<SaveTo>,
}

pub(super) enum Action {
    Http(Request),
    Command(Program),
    Python(Function),
}

#[async_trait]
impl Tool for Declared {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn effect(&self) -> ToolEffect {
        self.effect
    }

    fn is_serial(&self) -> bool {
        self.serial
    }

    fn connection(&self) -> Option<&str> {
        self.connection.as_deref()
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let destination = Destination::new(self.save_to.as_ref(), args, runtime).await?;
        let mut with_callback = Cow::Borrowed(args);
        if let Some(url) = runtime.callback_url() {
            with_callback.to_mut().insert(CALLBACK_URL.to_owned(), url.into());
        }
        let (values, key) = (Values { args: &with_callback, run: runtime.run() }, runtime.idempotency_key());
        let intake = Intake::new(runtime);
        match &self.action {
            Action::Http(request) => {
                let send = |token| request.send(values, key, token, &intake, &destination);
                match &self.connection {
                    Some(connection) => runtime.with_token(connection, |token| send(Some(token))).await,
                    None => send(None).await.map(TokenReply::output),
                }
            }
            Action::Python(function) => function.call(args, runtime, &destination).await,
            Action::Command(program) => program.run(values, key, &intake, &destination).await,
        }
    }
}
