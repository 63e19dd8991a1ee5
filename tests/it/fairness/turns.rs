//! Owners' turns at runs and webhooks.
