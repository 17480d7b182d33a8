//! Internal to Kerolox: not a public API.
