//! Reaches hosts over SSH and coordinates them.
