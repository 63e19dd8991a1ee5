//! The headers of a provider that has `templates`, which each run fills in for itself.

use reqwest::header::HeaderMap;

use super::failure::Failure;
use crate::{
    base::{Secret, header},
    domain::{RunInfo, Template},
};

/// Each header's name, with its template.
#[derive(Default)]
pub(super) struct RunHeaders(pub Vec<(String, Template)>);

#[derive(Default)]
pub(super) struct Filled {
    pub headers: HeaderMap,
    /// What went into them, to take out of whatever the provider says back.
    pub values: Vec<Secret>,
}

impl RunHeaders {
    /// A run that lacks a value sends nothing, so it never spends the server's own key in its place.
    pub fn fill(&self, run: Option<&RunInfo>) -> Result<Filled, Failure> {
        let mut filled = Filled::default();
        for (name, template) in &self.0 {
            let refused =
                |why| Failure::refused(format!("was not called, since its header `{name}` cannot be made: {why}"));
            let run = run.ok_or_else(|| refused("there is no run".to_owned()))?;
            let value = template.fill_for(run).map_err(|why| refused(why.to_string()))?;
            let (name, value) = header(name, value.trim()).map_err(|fault| refused(fault.message))?;
            filled.headers.insert(name, value);
            filled.values.extend(template.variables().filter_map(|name| Some(run.variable(name)?.trim().into())));
        }
        Ok(filled)
    }
}
