//! What one user's tool calls, hooks and searches of files can cost a node.
