//! Makes one host match its desired state.
