//! What may be done with a topic, or with a whole broker.

use std::ops::BitAnd;

use serde::{Deserialize, Serialize};

/// RocketMQ's `perm` bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Permission(pub u8);

impl Permission {
    /// New topics may be modelled on this one.
    pub const INHERIT: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const READ: Self = Self(4);
    pub const READ_WRITE: Self = Self(6);
    pub const ALL: Self = Self(7);

    pub fn allows(self, wanted: Self) -> bool {
        self & wanted == wanted
    }

    pub fn with(self, more: Self) -> Self {
        Self(self.0 | more.0)
    }

    pub fn without(self, less: Self) -> Self {
        Self(self.0 & !less.0)
    }
}

impl BitAnd for Permission {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
