//! Requests about shards and tasks.

use super::Access;
use crate::state::Text;
use crate::state::encoding::union;

union! {
    pub enum PlacementRequest {
        DeleteIndex(name: Text) = 1,
    }

    pub enum PlacementAnswer {
        Nothing = 1,
    }
}

impl PlacementRequest {
    pub fn needs(&self) -> Access {
        Access::Admin
    }

    /// Whether sending it twice does no harm.
    pub fn is_repeatable(&self) -> bool {
        false
    }
}
