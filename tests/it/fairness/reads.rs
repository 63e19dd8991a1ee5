//! What one user's reads of large threads and long lists can cost a node.
