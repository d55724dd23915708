//! Archives the volumes of an accessory, and restores them.
