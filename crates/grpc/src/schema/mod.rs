//! The messages and calls that Kerolox uses, under their names and numbers on the wire.
//!
//! They are written out here, so building needs no `protoc`. `cargo xtask schema` holds
//! [`describe`] against Apache's descriptors. A `oneof` is written as so many optional fields,
//! which is the same on the wire.

/// Declares messages and enumerations, and `LINES` that describe them.
macro_rules! schema {
    (
        $(enum $enumeration:ident { $($variant:ident = $value:literal,)* })*
        $(message $message:ident { $($field:ident: $type:ty = $number:tt [$($how:tt)*],)* })*
    ) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
            #[repr(i32)]
            pub enum $enumeration { $($variant = $value,)* }
        )*
        $(
            #[derive(Clone, PartialEq, prost::Message)]
            pub struct $message { $(#[prost($($how)*, tag = $number)] pub $field: $type,)* }
        )*
        pub(super) const LINES: &[&str] = &[
            $($(stringify!(value $enumeration $variant $value),)*)*
            $($(stringify!(field $message $field $number $($how)* as $type),)*)*
        ];
    };
}

mod calls;
mod parts;
mod time;

pub use calls::*;
pub use parts::*;
pub use time::{Duration, Timestamp};

/// A line for each enumeration value, field and call.
pub fn describe() -> impl Iterator<Item = &'static str> {
    [parts::LINES, time::LINES, calls::LINES, calls::METHODS].into_iter().flatten().copied()
}
