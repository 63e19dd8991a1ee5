//! Tools that an MCP server offers.

mod options;

pub(crate) use options::McpServerOptions;
