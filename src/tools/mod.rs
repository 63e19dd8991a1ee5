//! Tools that the config declares: HTTP, command and MCP.
