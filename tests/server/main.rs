//! The real binary, as operators run it and as clients reach it.
//!
//! Fields and bodies are spelled out, so that a wrong wire name fails here.

#![allow(clippy::unwrap_used)]

mod harness;

mod codes;
mod frames;
mod grpc;
mod lifecycle;
mod requests;
mod roles;
